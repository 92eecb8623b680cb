# The settings of `toolway demo`, which adds the shop's address. The rules answer when there is no model.
services:
  shop:
    prefix: ""
    tools:
      search_orders: {effect: read}
      cancel_order: {confirm: "Cancel order {{ order_id }}?"}
      create_refund: {confirm: "Refund {{ amount }} on order {{ order_id }}?"}
agents:
  default:
    prompt: You help a shop's customers with their orders. Use the tools.
    rules:
      - pattern: '(?:look up|show|find) order #?(?P<order_id>\d+)'
        example: Look up order 42
        tool: get_order
        reply: "Order {{ result.id }} ({{ result.item }}, {{ result.paid }} {{ result.currency }}) is {{ result.status }}."
      - pattern: 'cancel order #?(?P<order_id>\d+)'
        example: Cancel order 42
        tool: cancel_order
        reply: "Order {{ order_id }} is cancelled."
      - pattern: 'refund (?P<amount>\d+(?:\.\d+)?) on order #?(?P<order_id>\d+)'
        example: Refund 5 on order 43
        tool: create_refund
        reply: "{{ amount }} is refunded on order {{ order_id }}."
      - pattern: '(?:查询|查看)订单\s*(?P<order_id>\d+)'
        example: 查询订单 43
        tool: get_order
        reply: "订单 {{ result.id }}（{{ result.item }}）的状态是 {{ result.status }}。"
