# The shop with a gateway of its own in the Pod. A rule answers, so no model is needed.
toolway-sidecar:
  gateway:
    enabled: true
    adminKey: {secret: toolway}
    settings:
      agents:
        default:
          rules:
            - pattern: 'look up order (?P<order_id>\d+)'
              tool: get_order
              reply: "Order {{ result.id }} is {{ result.status }}."
