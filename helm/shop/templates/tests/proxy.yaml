{{- $values := index .Values "toolway-sidecar" -}}
{{- if and $values.proxy.enabled $values.proxy.route -}}
# It has none of the shop's labels, and comes in by the proxy's port, which the NetworkPolicy opens to every peer.
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: test
      image: "{{ $values.image.repository }}:{{ $values.image.tag }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      env:
        - {name: SHOP, value: "http://{{ .Release.Name }}.{{ .Release.Namespace }}.svc"}
        - {name: MODE, value: {{ quote $values.proxy.mode }}}
      command:
        - python
        - -c
        - |
          import os, sys, httpx
          from cryptography.hazmat.primitives.asymmetric import ec
          from sidecar.token import Signer

          # A network plugin may need a moment to admit a new Pod.
          shop = httpx.Client(base_url=os.environ["SHOP"], transport=httpx.HTTPTransport(retries=5), timeout=20)
          token = Signer(ec.generate_private_key(ec.SECP256R1()), "helm-test").sign({"sub": "helm-test"})
          # A proxy that cannot fetch the gateway's keys says keys_unavailable instead.
          verdict = shop.get("/orders/42", headers={"X-Agent-Context": token}).headers.get("X-Agent-Sidecar")
          checks = {f"The proxy has the gateway's keys, and refuses another: {verdict}": verdict == "unknown_key"}
          unsigned = shop.get("/orders/42", headers={"X-Agent-User": "helm-test"})
          if os.environ["MODE"] == "require":
              checks["A request with no token is refused"] = unsigned.status_code == 401
          else:
              checks["A request with no token reaches the shop"] = unsigned.is_success
              users = [request["user"] for request in shop.get("/activity").json()]
              checks["The name that it claimed does not"] = "helm-test" not in users
          for claim, holds in checks.items():
              print("ok    " if holds else "FAILED", claim)
          sys.exit(not all(checks.values()))
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 128Mi}
      securityContext:
        {{- toYaml $values.securityContext | nindent 8 }}
{{- end }}
