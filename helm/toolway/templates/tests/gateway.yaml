{{- $name := include "toolway.name" . -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-test" $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  # Not the gateway's labels, or its Service would send requests here. Its NetworkPolicy admits the whole namespace.
  labels:
    app.kubernetes.io/name: toolway-test
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "toolway.serviceAccount" . | quote }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- range list "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- if get $.Values . }}
  {{- pick $.Values . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  containers:
    - name: test
      image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      env:
        - {name: GATEWAY, value: {{ printf "http://%s.%s.svc:%v" $name .Release.Namespace .Values.service.port | quote }}}
        {{- if .Values.adminKey.secret }}
        - name: ADMIN_KEY
          valueFrom:
            secretKeyRef: {{ include "toolway.secretKey" .Values.adminKey }}
        {{- end }}
      command:
        - python
        - -c
        - |
          import os, sys, httpx

          # A network plugin may need a moment to admit a new Pod.
          transport = httpx.HTTPTransport(retries=5)
          gateway = httpx.Client(base_url=os.environ["GATEWAY"], transport=transport, timeout=10)
          ready = gateway.get("/readyz")
          checks = {
              f"The gateway is ready: {ready.text}": ready.is_success,
              "No service is failing": not ready.json()["sources"].get("failing"),
              "The signing key is published": gateway.get("/.well-known/jwks.json").json().get("keys"),
              "A caller with no key is refused": gateway.get("/v1/health").status_code in (401, 403),
          }
          if key := os.environ.get("ADMIN_KEY", "").strip():
              faults = gateway.get("/v1/health", headers={"Authorization": f"Bearer {key}"}).json().get("settingsFaults")
              checks["The admin key is accepted"] = faults is not None
              checks[f"The settings have no faults: {faults}"] = not faults
          for claim, holds in checks.items():
              print("ok    " if holds else "FAILED", claim)
          sys.exit(not all(checks.values()))
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 128Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
