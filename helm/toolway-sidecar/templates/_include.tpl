{{/*
What a service's chart includes. Each takes (dict "root" $ "service" NAME), where NAME is the Service's.
Ports go by number: older clusters do not find the named ports of a native sidecar.
*/}}

{{- define "toolway-sidecar.initContainers" -}}
{{- $v := include "toolway-sidecar.values" . | fromJson -}}
{{- if and $v.proxy.enabled $v.proxy.native }}{{ include "toolway-sidecar.proxy" $v }}{{ end -}}
{{- end -}}

{{- define "toolway-sidecar.containers" -}}
{{- $v := include "toolway-sidecar.values" . | fromJson -}}
{{- if and $v.proxy.enabled (not $v.proxy.native) }}{{ include "toolway-sidecar.proxy" $v }}{{ end }}
{{ if $v.gateway.enabled }}{{ include "toolway-sidecar.gateway" $v }}{{ end -}}
{{- end -}}

{{- define "toolway-sidecar.volumes" -}}
{{- $v := include "toolway-sidecar.values" . | fromJson -}}
{{- if $v.gateway.enabled -}}
- name: toolway-settings
  configMap: {name: {{ quote $v.name }}}
- name: toolway-tmp
  emptyDir: {}
- name: toolway-data
  {{- with $v.gateway.existingClaim }}
  persistentVolumeClaim: {claimName: {{ quote . }}}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- end -}}
{{- end -}}

{{/* None with a gateway in the Pod: the proxy then trusts only that one. */}}
{{- define "toolway-sidecar.annotations" -}}
{{- $v := include "toolway-sidecar.values" . | fromJson -}}
{{- if and (not $v.gateway.enabled) (or $v.proxy.route (not $v.proxy.enabled)) -}}
toolway.dev/openapi: {{ quote $v.openapi }}
{{- with $v.servicePort }}
toolway.dev/port: {{ quote . }}
{{- end }}
{{- end -}}
{{- end -}}

{{- define "toolway-sidecar.targetPort" -}}
{{- $v := include "toolway-sidecar.values" . | fromJson -}}
{{- ternary $v.proxy.port $v.upstreamPort (and $v.proxy.enabled $v.proxy.route) -}}
{{- end -}}

{{- define "toolway-sidecar.servicePorts" -}}
{{- $v := include "toolway-sidecar.values" . | fromJson -}}
{{- if $v.gateway.exposed -}}
- {name: toolway-gateway, port: {{ $v.gateway.port }}, targetPort: {{ $v.gateway.port }}}
{{- end -}}
{{- end -}}

{{/* Whole objects, for a template file of their own. Also takes "selector": the Pods' labels, as a dict. */}}
{{- define "toolway-sidecar.objects" -}}
{{- $v := include "toolway-sidecar.values" . | fromJson -}}
{{- if $v.gateway.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $v.name }}
  namespace: {{ quote .root.Release.Namespace }}
data:
  toolway.yaml: |
    {{- include "toolway-sidecar.settings" $v | nindent 4 }}
{{- end }}
{{- if and (or $v.networkPolicy.enabled $v.podMonitor.enabled) (not (and .selector (kindIs "map" .selector))) }}
{{- fail "toolway-sidecar.objects needs \"selector\", a dict of your Pods' labels: an empty one would match the whole namespace" }}
{{- end }}
{{- if and $v.podMonitor.enabled $v.proxy.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ quote $v.name }}
  namespace: {{ quote .root.Release.Namespace }}
  labels: {{ toJson $v.podMonitor.labels }}
spec:
  selector:
    matchLabels: {{ toJson .selector }}
  podMetricsEndpoints:
    - {port: toolway-proxy, path: /_sidecar/metrics}
{{- end }}
{{- if $v.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote $v.name }}
  namespace: {{ quote .root.Release.Namespace }}
spec:
  podSelector:
    matchLabels:
      {{- toYaml .selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range concat (list $v.proxy.port) (ternary (list $v.gateway.port) list $v.gateway.exposed) $v.networkPolicy.openPorts }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
{{- end }}
{{- end -}}
