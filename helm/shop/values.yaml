# The shop behind the verifying proxy, for a gateway elsewhere to discover.
toolway-sidecar:
  image:
    repository: ""  # The sample shop is in Toolway's own image, so this serves for both.
  upstreamPort: 8081
  proxy:
    jwksUrl: http://toolway.toolway.svc:8080/.well-known/jwks.json
  networkPolicy:
    enabled: true
