apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolway.metadata" . | nindent 2 }}
data:
  toolway.yaml: |
    {{- include "toolway.settings" . | nindent 4 }}
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
