{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" (include "toolway.name" .) | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "toolway.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  toolway.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
