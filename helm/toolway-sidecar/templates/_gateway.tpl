{{- define "toolway-sidecar.settings" -}}
{{- $settings := deepCopy .gateway.settings -}}
{{- $services := $settings.services | default dict -}}
{{- $api := $services.api | default dict -}}
{{- $origin := printf "http://127.0.0.1:%v" .upstreamPort -}}
{{- if .proxy.enabled -}}
  {{- $origin = printf "http://%s:%v" (ternary "[::1]" "127.0.0.1" (contains ":" .host)) .proxy.port -}}
{{- end -}}
{{- $_ := set $api "openapi" (print $origin .openapi) -}}
{{- if not (hasKey $api "prefix") }}{{ $_ = set $api "prefix" "" }}{{ end -}}
{{- $_ = set $settings "services" (set $services "api" $api) -}}
{{- $_ = set $settings "data_dir" "/data" -}}
{{- if .gateway.adminKey.secret -}}
  {{- $auth := $settings.auth | default dict -}}
  {{- $admin := dict "key" "${TOOLWAY_ADMIN_KEY}" "user" "admin" "approve" true -}}
  {{- $_ = set $admin "roles" ($auth.operator_roles | default (list "operator")) -}}
  {{- $_ = set $settings "auth" (set $auth "api_keys" (append ($auth.api_keys | default list) $admin)) -}}
{{- end -}}
{{- toYaml $settings -}}
{{- end -}}

{{/* Always a plain container: a native sidecar would begin to drain only once the service is gone. */}}
{{- define "toolway-sidecar.gateway" -}}
- name: toolway-gateway
  {{- include "toolway-sidecar.container" . | nindent 2 }}
  command: [toolway, serve]
  args:
    - --config=/etc/toolway/toolway.yaml
    - {{ printf "--host=%s" (ternary .host "127.0.0.1" .gateway.exposed) | quote }}
    - --port={{ .gateway.port }}
  env:
    # Nothing reads this. It replaces the Pods when a setting changes that cannot be reloaded.
    - name: TOOLWAY_RESTART_DIGEST
      value: {{ pick .gateway.settings "issuer" "cors_origins" "store" "redis" "signing_key" | toJson | sha256sum | quote }}
    {{- if .gateway.adminKey.secret }}
    - name: TOOLWAY_ADMIN_KEY
      valueFrom:
        secretKeyRef: {name: {{ quote .gateway.adminKey.secret }}, key: {{ quote .gateway.adminKey.key }}}
    {{- end }}
    {{- with .gateway.env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- /* The kubelet cannot probe a port on the Pod's loopback. */}}
  {{- if .gateway.exposed }}
  ports:
    - {name: toolway-gateway, containerPort: {{ .gateway.port }}}
  livenessProbe:
    httpGet: {path: /healthz, port: {{ .gateway.port }}}
    initialDelaySeconds: 30
    timeoutSeconds: 5
    failureThreshold: 6
  # Not /readyz: a store that is down must not take the service's own traffic away.
  readinessProbe:
    httpGet: {path: /healthz, port: {{ .gateway.port }}}
    periodSeconds: 5
    timeoutSeconds: 5
  {{- end }}
  volumeMounts:
    - {name: toolway-settings, mountPath: /etc/toolway, readOnly: true}
    - {name: toolway-data, mountPath: /data}
    - {name: toolway-tmp, mountPath: /tmp}
    {{- with .gateway.volumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- pick .gateway "envFrom" "resources" | toYaml | nindent 2 }}
{{- end -}}
