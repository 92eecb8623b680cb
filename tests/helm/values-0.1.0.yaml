# The defaults of chart 0.1.0.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""
settings: {}
files: {}
env: []
envFrom: []
adminKey: {secret: "", key: admin-key}
signingKey: {secret: "", key: signing-key.pem}
postgres: {secret: "", key: url}
redis: {secret: "", key: url}
metricsToken: {secret: "", key: metrics-token}
replicas: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  cpuPercent: 200
disruptionBudget:
  enabled: true
  maxUnavailable: 1
persistence:
  enabled: true
  existingClaim: ""
  storageClass: ""
  size: 2Gi
host: 0.0.0.0
port: 8080
service:
  type: ClusterIP
  port: 8080
  annotations: {}
  sessionAffinity: ClientIP
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations:
    nginx.ingress.kubernetes.io/upstream-hash-by: $http_authorization
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-body-size: 8m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "900"
networkPolicy:
  enabled: false
  from: []
  egress: []
serviceMonitor: {enabled: false, interval: 30s, labels: {}}
alerts: {enabled: false, labels: {}}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
serviceAccount: {create: true, name: "", annotations: {}}
rbac: {create: true}
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 512Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
