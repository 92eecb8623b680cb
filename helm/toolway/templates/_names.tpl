{{- define "toolway.name" -}}
{{- $name := ternary .Release.Name (printf "%s-toolway" .Release.Name) (contains "toolway" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "toolway.selector" -}}
app.kubernetes.io/name: toolway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "toolway.labels" -}}
{{ include "toolway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "toolway.metadata" -}}
name: {{ include "toolway.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "toolway.labels" . | nindent 2 }}
{{- end -}}

{{- define "toolway.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "toolway.name" .) -}}
{{- end -}}

{{- define "toolway.secretKey" -}}
{name: {{ .secret | quote }}, key: {{ .key | quote }}}
{{- end -}}
