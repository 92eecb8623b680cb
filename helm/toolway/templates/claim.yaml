{{- if and .Values.persistence.enabled (not .Values.postgres.secret) (not .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "toolway.metadata" . | nindent 2 }}
  annotations:
    # It holds the conversations, the waiting approvals and perhaps the signing key.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size | quote }}}
{{- end }}
