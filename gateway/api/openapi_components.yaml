# The `components` of openapi.yaml.
securitySchemes:
  bearer: {type: http, scheme: bearer, description: "An API key, an OIDC access token or a browser token."}
parameters:
  agent: {name: agent, in: path, required: true, schema: &text {type: string}, example: default}
  id: {name: id, in: path, required: true, description: The conversation's id., schema: *text}
  planId: {name: planId, in: path, required: true, schema: *text}
  after: {name: after, in: query, description: The last event that the client has., schema: {type: integer, minimum: 0}}
  markdown: {name: markdown, in: query, description: Add `markdown` events., schema: {type: boolean}}
  live: {name: live, in: query, description: Answer with a stream of events that stays open., schema: {type: boolean}}
  userId: {name: userId, in: query, schema: {type: string, minLength: 1, maxLength: 256}}
  idempotencyKey: {name: Idempotency-Key, in: header, description: A repeat gets the first answer., schema: *text}
responses:
  Events: {description: Server-sent events., content: {text/event-stream: {}}}
  Status: {description: The state., content: {application/json: {schema: {type: object, required: [status]}}}}
  Held:
    description: The call or plan waits for approval or for its requester to sign in, or its outcome is open.
    content:
      application/json:
        schema:
          anyOf:
            - type: object
              required: [callId]
              properties: {callId: *text, planId: *text, approvalUrl: *text, expiresAt: &moment {type: string, format: date-time}, confirm: *text, request: &object {type: object}}
            - {$ref: "#/components/schemas/Plan"}
            - &open {$ref: "#/components/schemas/OutcomeUnknown"}
  Open:
    description: The store failed, and the request may yet be carried out. Ask at `statusUrl`; do not send it again.
    content: {application/json: {schema: *open}}
  Problem:
    description: An RFC 9457 problem document.
    content:
      application/problem+json:
        schema:
          type: object
          required: [type, title, status, detail, code]
          properties: {type: *text, title: *text, status: &whole {type: integer}, detail: *text, code: *text}
  OpenAIError:
    description: An error in OpenAI's format.
    content:
      application/json:
        schema: {type: object, required: [error], properties: {error: {type: object, required: [message, type, code]}}}
schemas:
  LogRow:
    type: object
    required: [call, at, kind, tenant, user, tool, outcome]
    properties:
      call: {type: string, description: The row's id. For a call it is the call's.}
      at: {type: string, format: date-time}
      kind: {enum: [call, write, decision, removal]}
      tenant: {type: string}
      user: {type: string}
      door: {type: string}
      trace: {type: string}
      tool: {type: string}
      outcome: {type: string}
      inputSha256: {type: string}
      credential: {type: [string, "null"]}
      key: {type: [string, "null"]}
      agent: {type: [string, "null"]}
      parent: {type: [string, "null"]}
      plan: {type: [string, "null"]}
      input: {type: [string, "null"]}
      output: {type: [string, "null"]}
      repairs: {type: [string, "null"]}
      error: {type: [string, "null"]}
      fingerprint: {type: [string, "null"]}
      approver: {type: [string, "null"]}
      decidedVia: {type: [string, "null"]}
      reason: {type: [string, "null"]}
      removed: {type: [string, "null"]}
      hash: {type: [string, "null"]}
      outputCut: {type: boolean}
      status: {type: [integer, "null"]}
      durationMs: {type: number}
      seq: {type: [integer, "null"], description: An audit record's number in its tenant's chain.}
  CommonError:
    type: object
    required: [times, fingerprint, tool, outcome, lastAt]
    properties:
      times: {type: integer}
      fingerprint: {type: string}
      tool: {type: string}
      outcome: {type: string}
      status: {type: [integer, "null"]}
      error: {type: [string, "null"]}
      lastAt: {type: string, format: date-time}
  Used:
    type: object
    required: [inputTokens, cachedInputTokens, outputTokens, cost, calls, estimatedCalls, unpricedCalls]
    properties:
      key: {type: string}
      tenant: {type: string}
      group: {type: boolean, description: The key stands for the guests or the erased users.}
      day: {type: string, format: date}
      inputTokens: {type: integer}
      cachedInputTokens: {type: integer}
      outputTokens: {type: integer}
      cost: {type: number}
      calls: {type: integer}
      estimatedCalls: {type: integer}
      unpricedCalls: {type: integer}
  BudgetAmount:
    type: object
    required: [used, limit]
    properties: {used: {type: number}, limit: {type: number}}
  UsageReport:
    type: object
    required: [usage, more, since, total, days, budgets]
    properties:
      usage: {type: array, items: {$ref: "#/components/schemas/Used"}}
      more: {type: boolean}
      since: {type: string, format: date-time}
      total: {$ref: "#/components/schemas/Used"}
      days: {type: array, items: {$ref: "#/components/schemas/Used"}}
      budgets:
        type: array
        items:
          type: object
          required: [of, key, spent, renewsAt]
          properties:
            of: {enum: [user, tenant]}
            key: {type: string}
            tenant: {type: string}
            group: {type: boolean}
            spent: {type: boolean}
            renewsAt: {type: string, format: date-time}
            tokens: {$ref: "#/components/schemas/BudgetAmount"}
            cost: {$ref: "#/components/schemas/BudgetAmount"}
  UserId: {type: [string, "null"], minLength: 1, maxLength: 256, description: Counts only from a key with `act_for_users`.}
  State: {enum: [idle, planning, thinking, awaiting_approval, calling, answering, failed]}
  OutcomeUnknown:
    type: object
    required: [code, detail, conversationId, statusUrl]
    properties: {code: {const: outcome_unknown}, detail: *text, conversationId: *text, callId: *text, statusUrl: *text}
  File:
    type: object
    required: [id, name, type, size]
    properties: {id: *text, name: *text, type: *text, size: *whole, url: *text}
  ChatRequest:
    examples:
      - {userMessage: Hello}
    type: object
    required: [userMessage]
    additionalProperties: false
    properties:
      userMessage: {type: string, description: It may be empty beside `files`.}
      files: {type: [array, "null"], maxItems: 20, items: *text, description: The ids of uploads.}
      context: {description: "What the user is looking at, for the model: up to 4,000 characters as JSON."}
      reason: &reason {type: [string, "null"], maxLength: 2000, description: "Shown to an approver, as the requester's words."}
      conversationId: {type: [string, "null"], minLength: 1, maxLength: 128}
      userId: &userId {$ref: "#/components/schemas/UserId"}
  ChatReply:
    type: object
    required: [conversationId, agentMessage, requiresConfirmation, pendingToolCalls, toolCalls, traceId]
    properties:
      conversationId: *text
      agentMessage: *text
      answer: {description: "The value that the agent's `answer_schema` validated, if it has one and has answered."}
      requiresConfirmation: &flag {type: boolean}
      pendingToolCalls: &pending {type: array, items: {$ref: "#/components/schemas/HeldCall"}}
      toolCalls: &calls {type: array, items: &call {$ref: "#/components/schemas/Call"}}
      withdrawnToolCalls: *calls
      plans:
        type: array
        items:
          type: object
          properties:
            planId: *text
            outcome: &planOutcome {enum: [done, failed, undone, unknown, null]}
            standing: {type: object, description: The numbers of its steps by how they stand.}
      files: &files {type: array, items: {$ref: "#/components/schemas/File"}}
      notices: &texts {type: array, items: *text}
      stopReason: *text
      promptVersion: {type: [string, "null"]}
      fallback:
        type: [object, "null"]
        properties: {kind: {enum: [rules, recent_answer, reply]}, ageSeconds: {type: [integer, "null"]}}
      usage:
        type: object
        properties: {inputTokens: *whole, cachedInputTokens: *whole, outputTokens: *whole, estimated: *flag}
      traceId: *text
  Result:
    type: object
    required: [outcome, status, body, callId]
    properties:
      <<: &ended
        outcome: {enum: [done, accepted, failed, unknown, invalid, refused, denied, withdrawn, expired, pending]}
        status: {type: [integer, "null"]}
        body: {description: What the service answered.}
        error: *text
        headers: *object
        warnings: *texts
        cut: *flag
        cached: *flag
        undoable: *flag
        leftOut: *flag
        files: *files
        repairs: *texts
        polls: *whole
        receipt: {description: The body that accepted a job which has since ended.}
      callId: *text
      statusUrl: *text
  Call:
    type: object
    required: [id, name, arguments]
    properties:
      {<<: *ended, id: *text, name: *text, arguments: *object, approvedBy: *text, deniedBy: *text, decisionReason: *text,
       durationMs: *whole,
       calls: *calls, callCount: *whole, planId: *text, step: *whole, effect: {const: write},
       undoes: *text, accepted: {type: object, properties: *ended}}
  HeldCall:
    allOf: [*call]
    required: [confirm, request, expiresAt]
    properties:
      confirm: *text
      request: *object
      expiresAt: *moment
      approverRoles: *texts
      secondPerson: *flag
      requestedAt: {type: [string, "null"], format: date-time}
      rule: &maybeText {type: [string, "null"]}
      reasons: {type: array, items: {type: object, properties: {by: {enum: [requester, agent]}, text: *text}}}
      origins:
        type: array
        items: {type: object, properties: {pointer: *text, source: {enum: [user, page, result, step, agent]}, tool: *maybeText}}
      mayApprove: *flag
      atomic: *flag
      undo: {type: [object, "null"], properties: {name: *text, request: *object}}
  Approval:
    allOf: [{$ref: "#/components/schemas/HeldCall"}]
    required: [callId, approval, requestedBy]
    properties: {callId: *text, approval: *text, requestedBy: *text, agent: *maybeText, conversationId: *text,
      updatedAt: *maybeText}
  PlanRequest:
    examples:
      - {steps: [{tool: create_order, arguments: {item: Lamp}}, {tool: ship, arguments: {id: {$step: 0, pointer: /id}}}]}
    type: object
    required: [steps]
    additionalProperties: false
    properties:
      steps:
        type: array
        minItems: 1
        maxItems: 1000
        items: {type: object, required: [tool], additionalProperties: false, properties: {tool: *text, arguments: *object}}
      atomic: *flag
      reason: *reason
      userId: *userId
  Plan:
    type: object
    required: [planId, atomic, state, steps]
    properties:
      planId: *text
      atomic: *flag
      state: {enum: [waiting, running, ended]}
      outcome: *planOutcome
      summary: *text
      steps:
        type: array
        items:
          type: object
          description: A call or a held call, and how it stands. Once its undo is made, `undo` is that call.
          required: [step, tool, callId, standing]
          properties:
            {step: *whole, tool: *text, callId: *text, standing: {enum: [open, done, undone, failed, in_doubt, not_sent]}}
      approvalUrl: *text
      expiresAt: *moment
      pendingToolCalls: *pending
  Conversation:
    type: object
    required: [id, agent, state, messages, pendingToolCalls, lastEventId]
    properties:
      id: *text
      agent: *maybeText
      state: {$ref: "#/components/schemas/State"}
      messages:
        type: array
        items:
          type: object
          required: [role, content]
          properties:
            {role: {enum: [user, assistant, error, notice]}, content: *text, reasoning: *text, toolCalls: *calls, traceId: *text,
             files: *files}
      pendingToolCalls: *pending
      lastEventId: *text
  Tool:
    type: object
    required: [name, description, method, path, inputSchema]
    properties:
      {name: *text, description: *text, method: *text, path: *text, service: *text, effect: {enum: [read, write]}, inputSchema: *object,
        fullSchema: {type: object, description: Only where one tool is read. `inputSchema` is the compact one that models see.},
        secret: {type: array, items: {type: string}, description: "The names of the fields that the setting `secret` marks."},
        bodyTakesFile: {type: boolean, description: "Only where one tool is read. Whether `body` may be `file:ID`."}}
  OpenAIRequest:
    examples:
      - {model: default, messages: [{role: user, content: Hello}]}
    type: object
    required: [model, messages]
    properties:
      model: {type: string, description: An agent's name., examples: [default]}
      messages:
        type: array
        minItems: 1
        items:
          type: object
          required: [role]
          properties:
            role: {enum: [user, assistant, system, developer, tool, function]}
            content: {type: [string, array, "null"], items: &part {type: object, required: [type], properties: {type: *text, text: *text}}}
      stream: *flag
      stream_options: {type: object, properties: {include_usage: *flag}}
      user: *text
      response_format:
        type: object
        required: [type]
        properties: {type: {enum: [text, json_object, json_schema]}, json_schema: {type: object, required: [schema]}}
  AiSdkRequest:
    examples:
      - {id: chat-1, messages: [{id: m1, role: user, parts: [{type: text, text: Hello}]}], trigger: submit-message}
    type: object
    required: [id, messages]
    properties:
      id: *text
      messages:
        type: array
        items:
          type: object
          required: [id, role, parts]
          properties: {id: *text, role: {enum: [user, assistant, system]}, parts: {type: array, items: *part}}
      trigger: {enum: [submit-message, regenerate-message]}
      messageId: *maybeText
      userId: *userId
  AgUiRequest:
    examples:
      - {threadId: thread-1, runId: run-1, messages: [{id: m1, role: user, content: Hello}]}
    type: object
    required: [threadId, runId, messages]
    properties:
      threadId: *text
      runId: *text
      messages:
        type: array
        items:
          type: object
          required: [id, role]
          properties: {id: *text, role: {enum: [user, assistant, system, developer, tool, reasoning, activity]}, content: {}}
      resume:
        type: array
        items:
          type: object
          required: [interruptId, status]
          properties: {interruptId: *text, status: {enum: [resolved, cancelled]}, payload: {}}
      userId: *userId
  McpMessage:
    type: object
    required: [jsonrpc]
    properties: {jsonrpc: {const: "2.0"}, id: {type: [string, integer]}, method: *text, params: *object}
