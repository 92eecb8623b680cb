{{- if .Values.rbac.create }}
{{- /* With the release's namespace, so that two gateways of one name can watch the same Services. */}}
{{- $name := printf "%s.%s" (include "toolway.name" .) .Release.Namespace }}
{{- range include "toolway.namespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $name }}
  namespace: {{ quote . }}
  labels:
    {{- include "toolway.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $name }}
  namespace: {{ quote . }}
  labels:
    {{- include "toolway.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "toolway.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
