# Served as /openapi.json, with the version, the server and openapi_components.yaml filled in.
openapi: 3.1.0
info:
  title: Toolway
  description: Lets a language model use the HTTP services that you already run.
security: [{bearer: []}]
paths:
  /v1/agents/{agent}/chat:
    post:
      operationId: chat
      summary: Send a message to an agent
      parameters: [&agent {$ref: "#/components/parameters/agent"}, &key {$ref: "#/components/parameters/idempotencyKey"},
        &after {$ref: "#/components/parameters/after"}, &markdown {$ref: "#/components/parameters/markdown"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}}
      responses:
        "200":
          description: The reply, or its events if the request accepts `text/event-stream`.
          content:
            application/json: {schema: &reply {$ref: "#/components/schemas/ChatReply"}}
            text/event-stream: {}
        "202": {$ref: "#/components/responses/Open"}
        default: &problem {$ref: "#/components/responses/Problem"}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List the held calls that the caller can see
      description: >-
        Pending calls come in the order in which they expire. Decided calls come by `updatedAt`, the latest first.
        With `live`, the reply is a stream that sends an `approvals` event at once and after each change. The event's
        `pending` is a page of up to 1,000 calls, and its `decided` is a page of the latest 50.
      parameters:
        - &live {$ref: "#/components/parameters/live"}
        - {name: status, in: query, schema: {enum: [pending, decided], default: pending}}
        - {name: limit, in: query, description: "The most calls on a page, up to 1,000.", schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
        - {name: after, in: query, description: The `next` of the page before., schema: {type: string}}
        - &user {$ref: "#/components/parameters/userId"}
      responses:
        "200":
          description: One page. It has `next` if there is another.
          content:
            application/json:
              schema:
                type: object
                required: [approvals]
                properties:
                  approvals: &approvals {type: array, items: &approval {$ref: "#/components/schemas/Approval"}}
                  undos:
                    type: array
                    description: The calls that undo steps of the atomic plans on this page. `undoes` is the step's call id.
                    items: {type: object, required: [id, name, undoes, step, outcome]}
                  next: {type: string}
            text/event-stream: {}
        default: *problem
  /v1/approvals/{callId}:
    parameters: [{name: callId, in: path, required: true, description: A call's id or its `planId`., schema: {type: string}}, *user]
    get:
      operationId: getApproval
      summary: Get a held call, or those of a plan
      responses:
        "200":
          description: The calls as they now stand.
          content:
            application/json:
              schema: {anyOf: [*approval, {type: object, required: [planId, approvals], properties: {approvals: *approvals}}]}
        default: *problem
    post:
      operationId: decide
      summary: Approve or deny a held call, or those of a plan
      description: >-
        To approve, an API key needs `approve` in its settings. A call that no longer waits gives 409 with the code
        `already_decided`, and `approval` says how it ended. A call whose time ran out gives 410 with the code `expired`.
      parameters: [*after, *markdown]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [approved]
              additionalProperties: false
              properties:
                approved: {type: boolean}
                reason: {type: [string, "null"], maxLength: 2000}
                except: &ids {type: array, maxItems: 1000, items: {type: string}, description: The steps to go on without.}
                only: {type: [array, "null"], minItems: 1, maxItems: 1000, items: {type: string}, description: The others wait on.}
                userId: &userId {$ref: "#/components/schemas/UserId"}
      responses:
        "200":
          description: What the held request would have answered.
          content:
            application/json: {schema: {anyOf: [*reply, &result {$ref: "#/components/schemas/Result"}, &plan {$ref: "#/components/schemas/Plan"}]}}
            text/event-stream: {}
        "202": &held {$ref: "#/components/responses/Held"}
        default: *problem
  /v1/plans:
    post:
      operationId: submitPlan
      summary: Make several calls in order, under one approval
      parameters: [*key]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/PlanRequest"}}}}
      responses: &planAnswers
        "200":
          description: The plan has ended, well or not. With `text/event-stream`, its events.
          content: {application/json: {schema: *plan}, text/event-stream: {}}
        "202": *held
        default: *problem
  /v1/plans/{planId}:
    get:
      operationId: getPlan
      summary: Get one of the caller's plans
      parameters: [&planId {$ref: "#/components/parameters/planId"}, *user]
      responses: &planAsItStands
        "200": {description: The plan as it now stands., content: {application/json: {schema: *plan}}}
        default: *problem
  /v1/plans/{planId}/cancel:
    post:
      operationId: cancelPlan
      summary: Withdraw a plan, or stop it after its current step
      parameters: [*planId, *user]
      responses: *planAsItStands
  /v1/plans/{planId}/resume:
    post:
      operationId: resumePlan
      summary: Make a new plan of the steps that a plan did not do
      parameters: [*planId, *user]
      requestBody:
        content: {application/json: {schema: {type: object, additionalProperties: false, properties: {except: *ids}}}}
      responses: *planAnswers
  /v1/calls/{callId}/undo:
    post:
      operationId: undoCall
      summary: Make the `undo` call of one of the caller's writes
      parameters: [{name: callId, in: path, required: true, schema: {type: string}}, *user]
      responses:
        "200": {description: "The undo has ended, well or not.", content: {application/json: {schema: *result}}}
        "202": *held
        default: *problem
  /v1/conversations:
    get:
      operationId: listConversations
      summary: List the caller's conversations, newest first
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 200, default: 50}}
        - {name: before, in: query, schema: &moment {type: string, format: date-time}}
        - name: q
          in: query
          description: Words that must each be in the title, the id or one of the user's messages, in any letter case.
          schema: {type: string, maxLength: 200}
        - *user
      responses:
        "200":
          description: One page. For the next, send its last `updatedAt` as `before`.
          content:
            application/json:
              schema:
                type: object
                required: [conversations]
                properties:
                  searchedUntil:
                    type: string
                    format: date-time
                    description: A search reads 2,000 conversations at most. To go on, send this as `before`.
                  conversations:
                    type: array
                    items:
                      type: object
                      required: [id, userId, agent, title, state, updatedAt]
                      properties:
                        id: &text {type: string}
                        userId: *text
                        agent: {type: [string, "null"]}
                        title: *text
                        state: {$ref: "#/components/schemas/State"}
                        updatedAt: *moment
                        excerpt: {type: string, description: "With `q`, a piece of a later message that matched."}
        default: *problem
  /v1/conversations/{id}:
    parameters: [&id {$ref: "#/components/parameters/id"}, *user]
    get:
      operationId: getConversation
      summary: Get a conversation
      responses:
        "200":
          description: Its state and messages.
          content: {application/json: {schema: {$ref: "#/components/schemas/Conversation"}}}
        default: *problem
    delete:
      operationId: deleteConversation
      summary: Cancel a conversation and delete its content
      responses: {"204": {description: It is gone.}, default: *problem}
  /v1/files:
    post:
      operationId: uploadFile
      summary: Upload a file, to attach it to a message or to give it to a tool as `file:ID`
      parameters: [*user]
      requestBody:
        required: true
        content:
          multipart/form-data: {schema: {type: object, required: [file], properties: {file: {type: string, format: binary}}}}
      responses:
        "201": {description: It is stored., content: {application/json: {schema: {$ref: "#/components/schemas/File"}}}}
        default: *problem
  /v1/files/{id}:
    parameters: [{name: id, in: path, required: true, description: The file's id., schema: *text}, *user]
    get:
      operationId: downloadFile
      summary: Download one of the caller's files
      description: >-
        Anyone but the file's owner gets 404. The content always comes with `Content-Disposition: attachment` and
        `X-Content-Type-Options: nosniff`, so a browser never shows it as a page.
      responses: {"200": {description: "The content, as an attachment.", content: {"*/*": {}}}, default: *problem}
    delete:
      operationId: deleteFile
      summary: Delete one of the caller's files
      description: Anyone but the file's owner gets 404.
      responses: {"204": {description: It is gone.}, default: *problem}
  /v1/memory:
    get:
      operationId: listMemory
      summary: List what is remembered of the caller
      parameters: [*user]
      responses:
        "200":
          description: The facts, the oldest first, and how many there may be.
          content:
            application/json:
              schema:
                type: object
                required: [memory, limit]
                properties:
                  limit: {type: integer}
                  memory:
                    type: array
                    items: {type: object, required: [id, text, createdAt], properties: {id: *text, text: *text, createdAt: *text}}
        default: *problem
  /v1/memory/{id}:
    delete:
      operationId: deleteFact
      summary: Delete one of the facts about the caller
      parameters: [{name: id, in: path, required: true, description: The fact's id., schema: *text}, *user]
      responses: {"204": {description: It is gone.}, default: *problem}
  /v1/conversations/{id}/events:
    get:
      operationId: followConversation
      summary: Follow a conversation until it is at rest
      parameters: [*id, *user, *live, *markdown,
        {name: Last-Event-ID, in: header, schema: {type: string, pattern: '^\d{1,9}(\.\d{1,9})?$'}}]
      responses: {"200": &events {$ref: "#/components/responses/Events"}, default: *problem}
  /v1/conversations/{id}/cancel:
    post:
      operationId: cancelConversation
      summary: Stop the run and withdraw held calls
      parameters: [*id, *user]
      responses:
        "200": {description: The reply as far as it came., content: {application/json: {schema: *reply}}}
        default: *problem
  /v1/conversations/{id}/feedback:
    post:
      operationId: giveFeedback
      summary: Rate the latest answer, or the one with this trace id
      parameters: [*id, *user]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [rating]
              additionalProperties: false
              properties: {rating: {enum: [good, bad]}, comment: {type: string, maxLength: 2000}, traceId: {type: string}}
      responses: {"204": {description: It is stored.}, default: *problem}
  /v1/feedback:
    get:
      operationId: compareVersions
      parameters:
        - {name: tenant, in: query, description: By default the caller's., schema: {type: string, maxLength: 256}}
        - &totalsSince {name: since, in: query, description: A duration or a date or moment., schema: {type: string, examples: [7d]}}
      summary: Give operators the ratings and the totals of each prompt version
      responses:
        "200":
          description: The rated versions, the totals of all, and the latest comments.
          content: {application/json: {schema: {type: object, required: [versions, totals, comments]}}}
        default: *problem
  /v1/shadows:
    get:
      operationId: listShadows
      summary: Give operators the totals of each agent beside its shadow's
      parameters: [&shadowTenant {name: tenant, in: query, schema: {type: string, minLength: 1, maxLength: 256}}, *totalsSince]
      responses:
        "200":
          description: One entry for each agent and candidate.
          content:
            application/json:
              schema:
                type: object
                required: [shadows]
                properties:
                  shadows:
                    type: array
                    items: {type: object, required: [agent, candidate, share, compared, agreed, real, shadow, ratings, dropped]}
        default: *problem
  /v1/shadows/comparisons:
    get:
      operationId: listComparisons
      summary: Show operators real answers beside their shadows', newest first
      parameters:
        - *shadowTenant
        - *totalsSince
        - {name: only, in: query, schema: {enum: [all, disagreed, unrated], default: all}}
        - {name: after, in: query, description: The `next` of the page before., schema: {type: string, pattern: "^[0-9]{1,40}$"}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 20}}
      responses:
        "200":
          description: One page. It has `next` if there is another.
          content:
            application/json:
              schema:
                type: object
                required: [comparisons]
                properties:
                  comparisons:
                    type: array
                    items: {type: object, required: [id, at, tenant, traceId, message, agrees, rating, real, shadow]}
                  next: {type: string}
        default: *problem
  /v1/shadows/comparisons/{comparison_id}/rating:
    post:
      operationId: rateComparison
      summary: Let operators say which of the two answers is better
      parameters: [{name: comparison_id, in: path, required: true, schema: {type: string}}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [rating], additionalProperties: false, properties: {rating: {enum: [real, shadow, same]}}}
      responses: {"204": {description: It is stored.}, default: *problem}
  /v1/feedback/bad:
    get:
      operationId: listRatedBad
      summary: Give operators the conversations in which an answer was rated bad, newest first
      parameters:
        - &caseTenant {name: tenant, in: query, description: By default the caller's., schema: {type: string, minLength: 1, maxLength: 256}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 50}}
      responses:
        "200":
          description: Each has `id`, `userId`, `agent`, `promptVersion`, `comment` and `ratedAt`.
          content: {application/json: {schema: {type: object, required: [conversations]}}}
        default: *problem
  /v1/conversations/{id}/case:
    get:
      operationId: getCase
      summary: Give operators a conversation that they may read, or that was rated bad, as a case for `toolway eval`
      parameters: [*id, *caseTenant, {name: userId, in: query, description: Whose it is., schema: {type: string, minLength: 1, maxLength: 256}}]
      responses:
        "200": {description: "The case, masked and without secrets.", content: {application/yaml: {}}}
        default: *problem
  /v1/log:
    get:
      operationId: listLog
      summary: Let operators read the execution log and the audit records of their tenants, newest first
      parameters:
        - &logTenant {name: tenant, in: query, schema: &logName {type: string, minLength: 1, maxLength: 256}}
        - &logUser {name: user, in: query, schema: *logName}
        - &logApprover {name: approver, in: query, schema: *logName}
        - &logAgent {name: agent, in: query, schema: *logName}
        - &logTool {name: tool, in: query, schema: *logName}
        - &logOutcome {name: outcome, in: query, schema: *logName}
        - &logTrace {name: trace, in: query, schema: *logName}
        - &logFingerprint {name: fingerprint, in: query, schema: *logName}
        - &logKind {name: kind, in: query, schema: {enum: [all, calls, audit, write, decision, removal], default: all}}
        - &logSince {name: since, in: query, description: 'How long ago, such as `2h`, or an ISO 8601 time.', schema: {type: string}}
        - &logUntil {name: until, in: query, description: As `since`., schema: {type: string}}
        - &logLimit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 50}}
        - {name: after, in: query, description: The `next` of the page before., schema: {type: string}}
      responses:
        "200":
          description: One page. It has `next` if there is another.
          content:
            application/json:
              schema:
                type: object
                required: [rows]
                properties: {rows: {type: array, items: {$ref: "#/components/schemas/LogRow"}}, next: {type: string}}
        default: *problem
  /v1/log/errors:
    get:
      operationId: listCommonErrors
      summary: Let operators see the most common of the latest failures
      parameters: [*logTenant, *logUser, *logApprover, *logAgent, *logTool, *logOutcome, *logTrace, *logFingerprint,
        *logKind, *logSince, *logUntil, *logLimit,
        {name: among, in: query, description: How many of the latest failures to count.,
          schema: {type: integer, minimum: 1, maximum: 100000, default: 1000}}]
      responses:
        "200":
          description: Like failures, counted together. With `more`, there may be earlier ones than those counted.
          content:
            application/json:
              schema:
                type: object
                required: [errors, counted, more]
                properties:
                  errors: {type: array, items: {$ref: "#/components/schemas/CommonError"}}
                  counted: {type: integer}
                  more: {type: boolean}
        default: *problem
  /v1/log/export:
    get:
      operationId: exportLog
      summary: Let operators download the log, oldest first
      parameters: [*logTenant, *logUser, *logApprover, *logAgent, *logTool, *logOutcome, *logTrace, *logFingerprint,
        *logKind, *logSince, *logUntil,
        {name: format, in: query, schema: {enum: [jsonl, csv], default: jsonl}},
        {name: limit, in: query, description: Only the latest so many., schema: {type: integer, minimum: 1, maximum: 1000000000}}]
      responses:
        "200":
          description: The rows, streamed. A failure on the way breaks the connection.
          content: {application/x-ndjson: {}, text/csv: {}}
        default: *problem
  /v1/usage:
    get:
      operationId: getUsage
      summary: Add up the tokens and cost of the caller, or of an operator's tenants, and show their budgets
      parameters:
        - {name: by, in: query, schema: {enum: [user, tenant, agent, model], default: user}}
        - {name: since, in: query, description: A duration or a date or moment., schema: {type: string, examples: [7d]}}
        - {name: tenant, in: query, schema: {type: string}}
        - {name: user, in: query, schema: {type: string}}
        - {name: purpose, in: query, schema: {type: string, default: answer}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100000, default: 1000}}
        - *user
      responses:
        "200":
          description: The usage, dearest first.
          content: {application/json: {schema: {$ref: "#/components/schemas/UsageReport"}}}
        default: *problem
  /v1/rollouts:
    get:
      operationId: listRollouts
      summary: Show operators each replacement tool's success and time beside the old tool's
      parameters:
        - {name: tenant, in: query, schema: {type: string}}
        - {name: since, in: query, description: A duration or a date or moment., schema: {type: string, default: 7d}}
      responses:
        "200":
          description: The rollouts in force.
          content:
            application/json:
              schema:
                type: object
                required: [rollouts]
                properties:
                  rollouts:
                    type: array
                    items:
                      type: object
                      required: [service, share, old, new, tenants]
                      properties:
                        service: {type: string}
                        share: {type: number}
                        old: &toolFigures
                          type: object
                          properties:
                            tool: {type: string}
                            calls: {type: integer}
                            outcomes: {type: object, additionalProperties: {type: integer}}
                            success: {type: [number, "null"]}
                            medianMs: {type: [number, "null"]}
                            p95Ms: {type: [number, "null"]}
                        new: *toolFigures
                        onlyLatest: {type: [integer, "null"], description: Set if only so many of a tool's calls were read.}
                        tenants:
                          type: object
                          additionalProperties: {type: object, properties: {old: *toolFigures, new: *toolFigures}}
        default: *problem
  /v1/erasures:
    post:
      operationId: eraseUser
      summary: Let operators erase a user, or see what would go
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [user]
              additionalProperties: false
              properties:
                user: {type: string, minLength: 1, maxLength: 256}
                tenant: {type: string, minLength: 1, maxLength: 256, description: By default the caller's.}
                dryRun: {type: boolean, default: false}
      responses:
        "200":
          description: What was found. Unless this was a dry run, none of it is left.
          content:
            application/json:
              schema:
                type: object
                required: [user, tenant, erased, found]
                properties:
                  user: {type: string}
                  tenant: {type: string}
                  erased: {type: boolean}
                  found: {type: object, additionalProperties: {type: integer}}
                  vacuumed: {type: boolean, description: Whether the database's files were rewritten.}
        default: *problem
  /v1/cache:
    delete:
      operationId: clearCache
      summary: Let operators clear the cached reads of one service or all
      parameters: [{name: service, in: query, schema: {type: string}}]
      responses: {"204": {description: They are cleared.}, default: *problem}
  /v1/tools:
    get:
      operationId: listTools
      summary: List the caller's tools, best match first
      parameters:
        - {name: q, in: query, description: Words to search for. The start of a word is enough., schema: *text}
        - {name: limit, in: query, description: "By default 20 with `q`, and all the tools without it.", schema: {type: integer, minimum: 1}}
        - *user
      responses:
        "200":
          description: The tools.
          content:
            application/json:
              schema:
                type: object
                required: [tools]
                properties: {tools: {type: array, items: {$ref: "#/components/schemas/Tool"}}}
        default: *problem
  /v1/tools/{name}:
    get:
      operationId: getTool
      summary: Read one tool, with the schema that validates its calls
      parameters: [{name: name, in: path, required: true, schema: *text}, *user]
      responses:
        "200": {description: The tool., content: {application/json: {schema: {$ref: "#/components/schemas/Tool"}}}}
        default: *problem
    post:
      operationId: callTool
      summary: Call a tool without a model
      description: The setting `auth.direct_call_roles` says who may.
      parameters: [{name: name, in: path, required: true, schema: *text}, *key, *user,
        {name: reason, in: query, description: For an approver., schema: *text}]
      requestBody:
        description: The tool's arguments.
        required: true
        content: &anyObject {application/json: {schema: &object {type: object}}}
      responses:
        "200": {description: "The call has ended, well or not.", content: {application/json: {schema: *result}}}
        "202": *held
        default: *problem
  /v1/tokens:
    post:
      operationId: mintToken
      summary: Get a browser token for one user and one agent
      description: This needs an API key with `act_for_users`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                agent: {type: string, default: default}
                userId: *userId
                tenant: {type: string, minLength: 1, maxLength: 256, description: One that the key lists. By default its own.}
                roles: &texts {type: array, items: *text}
                claims: *object
                approve: {type: boolean, description: Whether it may approve other users' calls.}
                expiresIn: {type: integer, minimum: 1, maximum: 3600, default: 900}
      responses:
        "200":
          description: The token.
          content:
            application/json:
              schema:
                type: object
                required: [token, expiresAt, userId, tenant, agent]
                properties: {token: *text, expiresAt: *moment, userId: *text, tenant: *text, agent: *text}
        default: *problem
  /v1/me:
    get:
      operationId: getCaller
      summary: Say who the caller is
      parameters: [*user]
      responses:
        "200":
          description: The caller, and what they may use.
          content:
            application/json:
              schema:
                type: object
                required: [user, tenant, roles, kind, operator, directCalls, agents]
                properties:
                  user: *text
                  tenant: *text
                  roles: *texts
                  kind: {enum: [local, key, oidc, browser]}
                  operator: &flag {type: boolean}
                  directCalls: *flag
                  agents: {type: array, items: {type: object, properties: {name: *text, examples: *texts, userMemory: *flag}}}
        default: *problem
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      summary: Chat in OpenAI's format
      parameters:
        - {name: X-Chat-Id, in: header, description: Tells a new chat from a request sent again., schema: *text}
        - *key
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/OpenAIRequest"}}}}
      responses:
        "200":
          description: A chat completion, or its chunks if `stream` is true.
          content:
            application/json: {schema: {type: object, required: [id, object, created, model, choices, usage]}}
            text/event-stream: {}
        default: &openAIError {$ref: "#/components/responses/OpenAIError"}
  /v1/models:
    get:
      operationId: listModels
      summary: List the caller's agents as OpenAI models
      responses:
        "200":
          description: The agents.
          content:
            application/json:
              schema:
                type: object
                required: [object, data]
                properties: {data: {type: array, items: &model {type: object, required: [id, object, created, owned_by]}}}
        default: *openAIError
  /v1/models/{agent}:
    get:
      operationId: getModel
      summary: Get an agent as an OpenAI model
      parameters: [*agent]
      responses: {"200": {description: The agent., content: {application/json: {schema: *model}}}, default: *openAIError}
  /v1/agents/{agent}/ai-sdk:
    post:
      operationId: chatWithAiSdk
      summary: Chat in the Vercel AI SDK's format
      parameters: [*agent]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/AiSdkRequest"}}}}
      responses: {"200": *events, default: *problem}
  /v1/agents/{agent}/ai-sdk/{id}:
    get:
      operationId: getAiSdkHistory
      summary: Get a conversation as the AI SDK's messages
      parameters: [*agent, *id, *user]
      responses:
        "200": {description: The chat., content: {application/json: {schema: {type: object, required: [id, messages]}}}}
        default: *problem
  /v1/agents/{agent}/ai-sdk/{id}/stream:
    get:
      operationId: resumeAiSdkStream
      summary: Follow a running answer in the AI SDK's format
      parameters: [*agent, *id, *user]
      responses: {"200": *events, "204": {description: Nothing is running.}, default: *problem}
  /v1/agents/{agent}/ag-ui:
    post:
      operationId: runWithAgUi
      summary: Chat in AG-UI's format
      parameters: [*agent]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/AgUiRequest"}}}}
      responses: {"200": *events, default: *problem}
  /v1/agents/{agent}/ag-ui/{id}:
    get:
      operationId: getAgUiHistory
      summary: Get a conversation as AG-UI's messages
      parameters: [*agent, *id, *user]
      responses:
        "200":
          description: The thread.
          content: {application/json: {schema: {type: object, required: [threadId, messages, interrupts]}}}
        default: *problem
  /mcp:
    post:
      operationId: sendMcpMessage
      summary: Send a message of the Model Context Protocol
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/McpMessage"}}}}
      responses:
        "200": {description: The result., content: {application/json: {schema: *object}, text/event-stream: {}}}
        "202": {description: A notification or a response was taken.}
        default: &mcpError {description: An error as MCP words it.}
    get:
      operationId: listenToMcp
      summary: Listen to an MCP session of a 2025 revision
      parameters: [&session {name: Mcp-Session-Id, in: header, schema: *text}]
      responses: {"200": *events, default: *mcpError}
    delete:
      operationId: endMcpSession
      summary: End an MCP session of a 2025 revision
      parameters: [*session]
      responses: {"200": {description: It has ended.}, default: *mcpError}
  /.well-known/oauth-protected-resource:
    get: &metadata
      operationId: getResourceMetadata
      summary: Say where an MCP client's user signs in
      security: []
      responses:
        "200":
          description: RFC 9728 metadata. Only when OIDC is set.
          content: {application/json: {schema: {type: object, required: [resource, authorization_servers]}}}
        default: *problem
  /.well-known/oauth-protected-resource/mcp:
    get: {<<: *metadata, operationId: getMcpResourceMetadata}
  /.well-known/jwks.json:
    get:
      operationId: getKeys
      summary: Get the public keys for X-Agent-Context
      security: []
      responses:
        "200": {description: A JWK set., content: {application/json: {schema: {type: object, required: [keys]}}}}
        default: *problem
  /healthz:
    get:
      operationId: isAlive
      summary: Say that the process runs
      security: []
      responses: {"200": &status {$ref: "#/components/responses/Status"}, default: *problem}
  /readyz:
    get:
      operationId: isReady
      summary: Say whether the store takes writes and every source has been tried
      security: []
      responses: {"200": *status, "503": *status, default: *problem}
  /v1/health:
    get:
      operationId: getHealth
      summary: Give operators the state of the store, the models and each service
      responses: {"200": *status, "503": *status, default: *problem}
  /metrics:
    get:
      operationId: getMetrics
      summary: Get Prometheus metrics
      description: If the setting `metrics_token` is set, it is demanded as a bearer token.
      security: []
      responses: {"200": {description: The metrics., content: {text/plain: {}}}, default: *problem}
  /openapi.json:
    get:
      operationId: getDescription
      summary: Get this document
      security: []
      responses: {"200": {description: This document., content: *anyObject}, default: *problem}
  /:
    get:
      operationId: getConsole
      summary: Get the console
      security: []
      responses: {"200": {description: Its page., content: {text/html: {}}}, default: *problem}
  /widget.js:
    get:
      operationId: getWidget
      summary: Get the script that defines the element toolway-chat
      security: []
      responses: {"200": {description: The script., content: {text/javascript: {}}}}
  /console/sign-in:
    get:
      operationId: getSignIn
      summary: Say how the console signs in
      security: []
      responses:
        "200":
          description: Whether a credential is required, and the OIDC client if there is one.
          content: {application/json: {schema: {type: object, required: [required, oidc]}}}
        default: *problem
  /console/{file}:
    get:
      operationId: getConsoleFile
      summary: Get a script, style sheet or image of the console
      security: []
      parameters: [{name: file, in: path, required: true, schema: *text, example: app.js}]
      responses:
        "200": {description: The file., content: {text/javascript: {}, text/css: {}, image/svg+xml: {}}}
        "304": {description: It has not changed.}
        default: *problem
