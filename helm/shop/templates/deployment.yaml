{{- $toolway := dict "root" . "service" .Release.Name -}}
{{- $values := index .Values "toolway-sidecar" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name | quote }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name | quote }}}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        {{- include "toolway-sidecar.initContainers" $toolway | nindent 8 }}
      containers:
        - name: shop
          image: "{{ $values.image.repository }}:{{ $values.image.tag }}"
          command: [python, -m, openapi_samples.shop]
          args: [--host=0.0.0.0, "--port={{ $values.upstreamPort }}"]
          readinessProbe:
            httpGet: {path: /openapi.json, port: {{ $values.upstreamPort }}}
          resources:
            requests: {cpu: 50m, memory: 80Mi}
            limits: {memory: 160Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        {{- include "toolway-sidecar.containers" $toolway | nindent 8 }}
      volumes:
        {{- include "toolway-sidecar.volumes" $toolway | nindent 8 }}
