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
      - alert: ToolwayEventLoopLate
        expr: max by (namespace, job) (avg_over_time(toolway_loop_delay_seconds[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica's event loop is over 50 ms late, so new work waits.
          description: Add replicas or workers, or raise a CPU limit that throttles it.
      - alert: ToolwayWorkersDying
        expr: sum by (namespace, job) (increase(toolway_worker_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker died and was replaced.
          description: The log line `a worker ended` gives its exit status.
      - alert: ToolwayWorkerSilent
        expr: max by (namespace, job) (toolway_silent_workers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker is stuck, or its replacement cannot start.
          description: Look for `a new worker could not start` in the log.
      - alert: ToolwayStoreRefusingWrites
        expr: min by (namespace, job) (toolway_store_writable) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The store takes no writes, so no chat and no write can begin.
          description: /readyz says whether it is full, read-only or away.
      - alert: ToolwayDiskNearlyFull
        expr: min by (namespace, job) (toolway_store_disk_free_bytes / toolway_store_disk_size_bytes) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Under 10% of SQLite's disk is free.
          description: Enlarge the volume, or set `retention`, `archive` or `files`.
      - alert: ToolwayFileStorageFailing
        expr: sum by (namespace, job, operation) (increase(toolway_file_storage_faults_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The gateway failed to {{ $labels.operation }} a file.
          description: The log gives the storage's own error. Check its credentials, its address and its room.
      - alert: ToolwayArchiveFailing
        expr: max by (namespace, job) (toolway_archive_failing) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Archiving fails, so the store keeps growing.
          description: Nothing is lost. /v1/health gives the cause.
      - alert: ToolwayWebhooksLate
        expr: max by (namespace, job, receiver) (toolway_webhook_delay_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A webhook for the receiver webhooks.{{ $labels.receiver }} has waited over 10 minutes.
          description: Approvers may not know that calls wait. /v1/health gives the cause. After seven days a webhook is dropped.
      - alert: ToolwayTenantBudgetSpent
        # One user's spent budget is an everyday matter, and is only on the dashboard.
        expr: sum by (namespace, job) (increase(toolway_budget_refusals_total{budget="tenant"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A tenant has spent its budget, and all its users' messages are refused.
          description: Find it with /v1/usage?by=tenant.
      - alert: ToolwayCostSurge
        # Against the gateway's own past, since no fixed amount suits every currency and size.
        expr: |
          sum by (namespace, job) (rate(toolway_model_cost_total[1h]))
          > 2 * (max_over_time(sum by (namespace, job) (rate(toolway_model_cost_total[1h]))[1w:30m] offset 3h) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Models cost over twice as much as in the dearest hour of the past week.
          description: Find who spends it with /v1/usage?by=user, and set `budgets`.
      - alert: ToolwayPlanPartlyDone
        expr: sum by (namespace, job) (increase(toolway_plans_total{outcome="partly_done"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A plan stopped part of the way through, and some of its writes stand.
          description: Find the step that failed with `toolway log --outcome failed`.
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
