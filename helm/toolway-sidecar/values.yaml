# Your chart sets these under `toolway-sidecar`. docs/topics/kubernetes.md explains them.

image:
  repository: ""  # Required: build the Dockerfile and push it.
  tag: 0.2.0
  pullPolicy: IfNotPresent

upstreamPort: 0  # Required: the port that your container listens on.
openapi: /openapi.json
servicePort: ""  # The name or number of your Service's port for this API, if that is not its first.
host: 0.0.0.0  # "::" on an IPv6 cluster.

proxy:
  enabled: true
  jwksUrl: ""  # Required, unless the gateway is in this Pod. Whoever answers there can sign.
  port: 9000
  native: auto  # true: an init container that keeps running. auto: so from Kubernetes 1.29.
  route: true  # false: add the container, but leave the Service alone. For the first rollout to a live service.
  mode: optional  # require: refuse requests with no token.
  audience: ""  # Default: SERVICE.NAMESPACE, the name that discovery gives.
  issuer: toolway
  public: []
  args: []  # More flags, such as --require-approval.
  env: []  # Such as TOOLWAY_SIDECAR_DEDUPE, from a Secret.
  volumeMounts: []
  resources:
    requests: {cpu: 50m, memory: 80Mi}
    limits: {memory: 160Mi}

# A gateway in each Pod, for that Pod's API alone.
gateway:
  enabled: false
  port: 8090
  # With this or `settings.auth`, the gateway gets a port on the Service. With neither, it serves its own Pod only.
  adminKey: {secret: "", key: admin-key}
  settings: {}  # The content of toolway.yaml. Your API is the service `api`.
  existingClaim: ""  # For one replica that is replaced by `Recreate`. Without it, state ends with the Pod.
  env: []
  envFrom: []
  volumeMounts: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 512Mi}

# Closes every port of the Pod but the proxy's, the gateway's and `openPorts`.
networkPolicy:
  enabled: false
  openPorts: []

# Has the Prometheus Operator scrape the proxy.
podMonitor: {enabled: false, labels: {}}

securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
