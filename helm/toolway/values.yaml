# docs/topics/kubernetes.md explains these. A `secret` is the name of a Secret in the release's namespace.

image:
  repository: ""  # Required: build the Dockerfile and push it.
  tag: ""  # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# The content of toolway.yaml. Write each secret as ${file:/secrets/SECRET/KEY}, and list its Secret in `secretFiles`.
# It can also be ${NAME}, from `env` or `envFrom`, but then a change to it needs a restart.
# A folder in `settings.files` or `settings.archive` must be on a volume that lasts: see `volumes` below.
# The namespaces in `kubernetes.namespaces` each get a Role for discovery.
settings: {}
# More files beside the settings, by name: documents, overlays, certificates or Python modules.
files: {}
# Names of Secrets. Each is mounted as the folder /secrets/NAME.
secretFiles: []
env: []
envFrom: []

# An API key for the user `admin`, who may operate and approve. Required unless `settings.auth` is given.
adminKey: {secret: "", key: admin-key}
# It signs calls and encrypts secret arguments. Without a Secret, the gateway makes its key on the volume.
signingKey: {secret: "", key: signing-key.pem}
# URLs. Without PostgreSQL the store is SQLite, on the volume.
postgres: {secret: "", key: url}
redis: {secret: "", key: url}
# A bearer token that guards /metrics. Required with an Ingress.
metricsToken: {secret: "", key: metrics-token}

# More than one needs postgres, redis and signingKey.
replicas: 1
# Processes in each Pod. Each can use one core. More than one needs postgres, and redis for rate limits or caches.
workers: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  cpuPercent: 200  # Of the request. One process can use about one core.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Used with SQLite only. The claim outlives the release.
persistence:
  enabled: true
  existingClaim: ""
  storageClass: ""
  size: 2Gi

host: 0.0.0.0  # "::" on an IPv6 cluster.
port: 8080
service:
  type: ClusterIP
  port: 8080
  annotations: {}
  sessionAffinity: ClientIP  # A 2025 MCP session lives in one replica. `None` spreads the load better.

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # For ingress-nginx. Another controller needs its own way to say the same.
  annotations:
    nginx.ingress.kubernetes.io/upstream-hash-by: $http_authorization
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    # Uploads stream through, and the gateway applies `limits.body_size` and `limits.file_size` itself.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "900"

networkPolicy:
  enabled: false
  # Peers beside the release's own namespace and the discovered ones, whose sidecars fetch the keys.
  from: []
  # Egress rules. With none, egress stays open.
  egress: []

# The first two need the Prometheus Operator's resource definitions.
serviceMonitor: {enabled: false, interval: 30s, labels: {}}
alerts: {enabled: false, labels: {}}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# For a bucket by workload identity, put your cloud's annotation here.
serviceAccount: {create: true, name: "", annotations: {}}
rbac: {create: true}

# For each worker, `auto` requests 250m and 256Mi. It allows 512Mi, and the memory of all the scripts that can run at
# once: `settings.scripts.workers` (4) times `settings.scripts.memory` (256MB).
resources:
  requests: {cpu: auto, memory: auto}
  limits: {memory: auto}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
# For example, a claim for a folder of files or archives (ReadWriteMany with several replicas), or a ConfigMap with a CA.
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
