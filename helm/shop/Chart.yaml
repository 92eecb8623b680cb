apiVersion: v2
name: shop
description: The sample shop, as an example of a service's own chart that includes toolway-sidecar
type: application
version: 0.2.0
dependencies:
  - {name: toolway-sidecar, version: 0.2.0, repository: "file://../toolway-sidecar"}
