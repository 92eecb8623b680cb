# The settings of `toolway demo`, which adds the shop's address. The rules answer when there is no model.
services:
  shop:
    prefix: ""
    tools:
      search_orders: {effect: read}
      cancel_order: {confirm: "Cancel order {{ order_id }}?"}
      create_refund:
        confirm: "Refund {{ amount }} on order {{ order_id }}?"
        undo: {tool: delete_refund, arguments: {refund_id: "{{ result.id }}"}}
agents:
  default:
    prompt: You help a shop's customers with their orders. Use the tools.
    rules:
      - pattern: '(?:look up|show|find) order #?(?P<order_id>\d+)'
        example: Look up order 42
        tool: get_order
        reply: "Order {{ result.id }} ({{ result.item }}, {{ result.paid }} {{ result.currency }}) is {{ result.status }}."
      - pattern: 'cancel order #?(?P<order_id>\d+)'
        example: Cancel order 44    # The demo itself has cancelled 42.
        tool: cancel_order
        reply: "Order {{ order_id }} is cancelled."
      - pattern: 'refund (?P<amount>\d+(?:\.\d+)?) on order #?(?P<order_id>\d+)'
        example: Refund 5 on order 43
        tool: create_refund
        reply: "{{ amount }} is refunded on order {{ order_id }}."
      - pattern: 'refund (?P<amount>\d+(?:\.\d+)?) on every shipped order'
        example: Refund 2 on every shipped order
        tool: run_code
        arguments:
          atomic: true
          code: |
            orders = list_orders(status="shipped")
            for order in orders:
                create_refund(order_id=order["id"], amount=Decimal({{ amount | tojson }}))
            len(orders)
        reply: "{{ amount }} is refunded on each of {{ result }} orders."
      - pattern: 'what did we refund last month,? by region'
        example: What did we refund last month, by region?
        tool: run_code
        arguments:
          code: |
            from datetime import date, timedelta
            month = str(date.today().replace(day=1) - timedelta(days=1))[:7]
            totals = {}
            for refund in all_items("list_past_refunds"):
                if refund["day"].startswith(month):
                    totals[refund["region"]] = totals.get(refund["region"], 0) + refund["amount"]
            ", ".join(f"{region} {total:,.2f}" for region, total in sorted(totals.items()))
        reply: "Last month's refunds in USD: {{ result }}."
      - pattern: '(?:查询|查看)订单\s*(?P<order_id>\d+)'
        example: 查询订单 43
        tool: get_order
        reply: "订单 {{ result.id }}（{{ result.item }}）的状态是 {{ result.status }}。"
