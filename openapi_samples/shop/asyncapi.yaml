asyncapi: 3.0.0
info:
  title: Shop
  version: "1"
  description: The sample shop's orders, over Kafka.
defaultContentType: application/json
channels:
  cancellations:
    address: shop.cancellations
    messages:
      cancellation:
        correlationId: {location: $message.header#/correlation_id}
        payload:
          type: object
          required: [order_id]
          additionalProperties: false
          properties:
            order_id: {type: integer}
            reason: {type: string, maxLength: 200}
  replies:
    address: shop.replies
    messages:
      outcome:
        correlationId: {location: $message.header#/correlation_id}
        payload:
          description: The order, or only an error
          type: object
          properties:
            id: {type: integer}
            customer_id: {type: integer}
            item: {type: string}
            paid: {type: number}
            status: {type: string, enum: [paid, shipped, cancelled]}
            currency: {type: string}
            cancel_reason: {type: [string, "null"]}
            refunds: {type: array, items: {type: object}}
            error: {type: string}
        examples:
          - payload: {id: 42, status: cancelled}
operations:
  cancel_order:
    action: receive
    summary: Cancel an order that has not shipped
    tags: [name: orders]
    channel: {$ref: "#/channels/cancellations"}
    reply:
      channel: {$ref: "#/channels/replies"}
