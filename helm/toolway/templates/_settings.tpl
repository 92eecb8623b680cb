{{/* The user's settings, with what the chart itself provides. Never through `tpl`: they hold Jinja templates. */}}
{{- define "toolway.settings" -}}
{{- $settings := deepCopy .Values.settings -}}
{{- $_ := set $settings "data_dir" "/data" -}}
{{- if .Values.signingKey.secret }}{{ $_ = set $settings "signing_key" "/etc/toolway-keys/signing-key.pem" }}{{ end -}}
{{- if .Values.postgres.secret }}{{ $_ = set $settings "store" "${file:/etc/toolway-secrets/store}" }}{{ end -}}
{{- if .Values.redis.secret }}{{ $_ = set $settings "redis" "${file:/etc/toolway-secrets/redis}" }}{{ end -}}
{{- if .Values.metricsToken.secret }}{{ $_ = set $settings "metrics_token" "${file:/etc/toolway-secrets/metrics-token}" }}{{ end -}}
{{- if .Values.adminKey.secret -}}
  {{- $auth := $settings.auth | default dict -}}
  {{- $admin := dict "key" "${file:/etc/toolway-secrets/admin-key}" "user" "admin" "approve" true -}}
  {{- $_ = set $admin "roles" ($auth.operator_roles | default (list "operator")) -}}
  {{- $_ = set $settings "auth" (set $auth "api_keys" (append ($auth.api_keys | default list) $admin)) -}}
{{- end -}}
{{- toYaml $settings -}}
{{- end -}}

{{/* A digest of what a running gateway cannot reload. Only a change to that replaces the Pods. */}}
{{- define "toolway.restartDigest" -}}
{{- $fixed := pick .Values.settings "issuer" "cors_origins" -}}
{{- range $name, $text := .Values.files -}}
  {{- if hasSuffix ".py" $name }}{{ $_ := set $fixed $name $text }}{{ end -}}
{{- end -}}
{{- if and .Values.postgres.secret (not .Values.redis.secret) -}}
  {{- /* Here a first rate limit or cache needs a restart too. */ -}}
  {{- $_ := set $fixed "counts" (include "toolway.counts" .) -}}
{{- end -}}
{{- toJson $fixed | sha256sum -}}
{{- end -}}

{{/* Gives "true" if the settings have a rate limit or a cache. Without Redis, each process keeps its own. */}}
{{- define "toolway.counts" -}}
{{- $places := `^settings\.(limits\.per_(user|tenant)|(services|kubernetes\.namespaces)\.[^.]+(\.tools\..+)?\.cache)$` -}}
{{- $found := false -}}
{{- range include "toolway.leaves" . | fromJsonArray }}{{ $found = or $found (regexMatch $places .place) }}{{ end -}}
{{- if $found }}true{{ end -}}
{{- end -}}

{{/* Each value in the settings that is not empty, as a JSON list of its dotted `place` and its `text`. */}}
{{- define "toolway.leaves" -}}
[{{ include "toolway.leavesBelow" (list "settings" .Values.settings) | trimSuffix "," }}]
{{- end -}}

{{- define "toolway.leavesBelow" -}}
{{- $place := first . -}}
{{- $value := last . -}}
{{- if or (kindIs "map" $value) (kindIs "slice" $value) -}}
  {{- range $key, $item := $value }}{{ include "toolway.leavesBelow" (list (printf "%s.%v" $place $key) $item) }}{{ end -}}
{{- else if $value -}}
  {{- dict "place" $place "text" (toString $value) | toJson }},
{{- end -}}
{{- end -}}

{{/* The namespaces in which Services are discovered, as a JSON list. */}}
{{- define "toolway.namespaces" -}}
{{- $named := (.Values.settings.kubernetes | default dict).namespaces | default list -}}
{{- if kindIs "map" $named }}{{ $named = keys $named }}{{ end -}}
{{- sortAlpha $named | uniq | toJson -}}
{{- end -}}

{{/* The Secrets that the chart's own values name, as the sources of one volume. As files, they can be rotated. */}}
{{- define "toolway.secretSources" -}}
{{- range $path, $from := dict "admin-key" .Values.adminKey "store" .Values.postgres "redis" .Values.redis "metrics-token" .Values.metricsToken }}
{{- if $from.secret }}
- secret:
    name: {{ $from.secret | quote }}
    items:
      - {key: {{ $from.key | quote }}, path: {{ $path }}}
{{- end }}
{{- end }}
{{- end -}}
