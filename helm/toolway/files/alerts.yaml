groups:
  - name: toolway
    rules:
      - alert: ToolwayWriteOutcomeUnknown
        # The second half sees a write that came before a new Pod's first scrape.
        expr: |
          sum by (namespace, job, source) (
            increase(toolway_unknown_writes_total[15m]) > 0
            or (toolway_unknown_writes_total > 0 unless last_over_time(toolway_unknown_writes_total[1h] offset 15m))
          )
        labels: {severity: critical}
        annotations:
          summary: A write to {{ $labels.source }} may or may not have happened.
          description: Find it with `toolway log --outcome unknown`, and check it in the service.
      - alert: ToolwayNoTools
        expr: max by (namespace, job) (toolway_catalog_tools) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway offers no tools.
          description: /v1/health gives the state of each source.
      - alert: ToolwayServerErrors
        expr: |
          sum by (namespace, job) (rate(toolway_http_responses_total{route!~"/healthz|/readyz|/metrics|/v1/health", status=~"5.."}[5m]))
          / sum by (namespace, job) (rate(toolway_http_responses_total{route!~"/healthz|/readyz|/metrics|/v1/health"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests get a server error.
          description: Look at the store, the models and the gateway's log.
      - alert: ToolwayChatsFailing
        expr: |
          sum by (namespace, job, agent) (rate(toolway_chat_requests_total{outcome=~"model_unavailable|timeout|interrupted|internal|fallback"}[5m]))
          / sum by (namespace, job, agent) (rate(toolway_chat_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the chats of {{ $labels.agent }} fail or get a fallback answer.
          description: The log's `chat` lines give each outcome with its trace.
      - alert: ToolwayToolCallsFailing
        # A 4xx is the service's answer to one request, and no sign of an outage.
        expr: |
          sum by (namespace, job, source) (rate(toolway_tool_calls_total{outcome=~"failed|unknown", status!~"4.."}[5m]))
          / sum by (namespace, job, source) (rate(toolway_tool_calls_total{outcome=~"done|failed|unknown"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of calls to {{ $labels.source }} fail.
          description: Find them with `toolway log --outcome failed`.
      - alert: ToolwayServiceBreakerOpen
        expr: max by (namespace, job, source) (toolway_service_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.source }} are paused.
          description: It or one of its tools failed five times in a row, and no call has succeeded since.
      - alert: ToolwayModelBreakerOpen
        expr: max by (namespace, job, model) (toolway_model_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model {{ $labels.model }} is being passed over.
          description: The log's `model call failed` lines give the cause.
      - alert: ToolwaySlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (namespace, job, model, le) (rate(toolway_model_first_token_seconds_bucket[5m]))) > 15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The model {{ $labels.model }} takes over 15 s to begin one turn in 20.
          description: Look at its load, its failed attempts and the size of its context.
      - alert: ToolwayInvalidCalls
        expr: |
          sum by (namespace, job, agent) (rate(toolway_parser_errors_total{agent!=""}[15m]))
          / sum by (namespace, job, agent) (rate(toolway_tool_calls_total{agent!=""}[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 25% of the calls of {{ $labels.agent }} are invalid.
          description: Its model, its prompt or a tool's schema may have changed.
      - alert: ToolwaySourceDown
        expr: min by (namespace, job, source) (toolway_source_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The document of {{ $labels.source }} cannot be read, or does not fit its settings.
          description: Its last good tools stay. /v1/health gives the cause.
      - alert: ToolwaySettingsRefused
        expr: min by (namespace, job) (toolway_settings_usable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The settings file was refused, and the old settings stay.
          description: /v1/health lists the faults.
      - alert: ToolwayNearlyFull
        expr: max by (namespace, job) (toolway_active_runs / toolway_active_runs_limit) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica has over 90% of the runs that it may have.
          description: Add replicas, or raise `limits.active_runs`.
      - alert: ToolwayShedding
        expr: sum by (namespace, job) (rate(toolway_shed_requests_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway keeps turning new work away for lack of room.
          description: Add replicas or CPU, or give the tenant that floods it a rate limit.
      - alert: ToolwaySidecarRefusing
        # Left out: requests that pass, and the everyday answers of --dedupe and --enforce.
        expr: |
          sum by (namespace, job, verdict) (
            rate(toolway_sidecar_verdicts_total{verdict!~"verified|anonymous|in_flight|invalid_request"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A sidecar keeps refusing requests as {{ $labels.verdict }}.
          description: Check its audience, its clock and its way to the gateway's keys, then who is calling. If it is overloaded, give it more CPU.
