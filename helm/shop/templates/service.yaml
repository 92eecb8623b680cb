{{- $toolway := dict "root" . "service" .Release.Name -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- include "toolway-sidecar.annotations" $toolway | nindent 4 }}
spec:
  selector: {app: {{ .Release.Name | quote }}}
  ports:
    - name: http
      port: 80
      targetPort: {{ include "toolway-sidecar.targetPort" $toolway }}
    {{- include "toolway-sidecar.servicePorts" $toolway | nindent 4 }}
