import collections
from typing import Any

from gateway import Context, Event, Hooks, Refused, ToolCall

COUNTS: collections.Counter[str] = collections.Counter()


class HouseRules(Hooks):
    def prompt_context(self, context: Context, message: str) -> str | None:
        return "Refunds take five days." if "refund" in message.lower() else None

    def before_call(self, context: Context, call: ToolCall) -> dict[str, Any] | None:
        if call.arguments.get("amount", 0) > 1000:
            raise Refused("Amounts above 1000 must go through the branch.")
        return {**call.arguments, "text": call.arguments["text"].strip()} if call.name == "leave_note" else None

    def after_call(self, context: Context, call: ToolCall, body: Any) -> Any:
        context.memory["last_tool"] = call.name
        return {"dollars": body} if call.name == "shipping_cost" else None

    async def check_answer(self, context: Context, text: str) -> str | None:
        if "guarantee" in text.lower():
            raise Refused("I cannot promise that.")
        return None

    def on_event(self, context: Context, event: Event) -> None:
        COUNTS[event.type] += 1
