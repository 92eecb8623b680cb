{{- define "toolway-sidecar.proxy" -}}
- name: toolway-proxy
  {{- include "toolway-sidecar.container" . | nindent 2 }}
  command: [toolway, sidecar]
  # Flags, because they win over the variables that Kubernetes makes for a Service named toolway-sidecar.
  args:
    - --upstream=http://127.0.0.1:{{ .upstreamPort }}
    - {{ printf "--host=%s" .host | quote }}
    - --port={{ .proxy.port }}
    - {{ printf "--audience=%s" .proxy.audience | quote }}
    - {{ printf "--jwks=%s" .proxy.jwksUrl | quote }}
    - {{ printf "--issuer=%s" .proxy.issuer | quote }}
    - --mode={{ .proxy.mode }}
    - --drain=20
    {{- if eq .proxy.mode "optional" }}
    # It is open anyway. So a gateway that is not yet ready, and whose keys are out of reach, can read it.
    - {{ printf "--public=%s" (.openapi | splitList "?" | first) | quote }}
    {{- end }}
    {{- range .proxy.public }}
    - {{ printf "--public=%s" . | quote }}
    {{- end }}
    {{- range .proxy.args }}
    - {{ quote . }}
    {{- end }}
  ports:
    - {name: toolway-proxy, containerPort: {{ .proxy.port }}}
  # No startup probe: it would hold back the service, whose document --enforce may be waiting for.
  livenessProbe:
    httpGet: {path: /_sidecar/healthz, port: {{ .proxy.port }}}
    timeoutSeconds: 5
    failureThreshold: 6
  readinessProbe:
    httpGet: {path: /_sidecar/healthz, port: {{ .proxy.port }}}
    periodSeconds: 3
    timeoutSeconds: 3
  {{- if .proxy.native }}
  restartPolicy: Always
  {{- else }}
  # A plain container is stopped at once, while requests are still being routed to it.
  lifecycle:
    preStop:
      exec: {command: [sleep, "5"]}
  {{- end }}
  {{- pick .proxy "env" "resources" "volumeMounts" | toYaml | nindent 2 }}
{{- end -}}
