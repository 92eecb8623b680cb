import json

import pytest

from tests.support.guide import reading
from tests.support.scripted_model import call

pytestmark = pytest.mark.real

UNDO = "    tools: {create_refund: {undo: {tool: delete_refund, arguments: {refund_id: '{{ result.id }}'}}}}\n"


async def test_a_lost_reply_is_found_and_settled_and_then_asked_for_again(world):
    async with reading("unknown-writes.md", world) as reader:
        reader.save("lossy_shop.py")
        reader.save("toolway.yaml", under="cause-one")
        await reader.start("toolway serve", "8081", "8080")
        gateway = await reader.client("8080")

        async def refunds(order_id):
            return len((await gateway.tool("shop_get_order", order_id=order_id)).json()["body"]["refunds"])

        await reader.run("shop_create_refund", under="cause-one")
        assert 'toolway_unknown_writes_total{source="shop"} 1' in (await gateway.get("/metrics")).text
        row = json.loads(await reader.run("toolway log"))
        await reader.run("shop_get_order")
        activity = (await gateway.tool("shop_list_activity")).json()["body"]
        assert [each["trace"] for each in activity if each["method"] == "POST"] == [row["trace"]]

        await reader.run("> held.json")
        await reader.run('"approved": false')
        assert await refunds(42) == 1

        model = f"models: {{default: {{url: '{world.model_url}/v1', name: scripted}}}}\n"
        world.model.add(call("shop_create_refund", {"order_id": 44, "amount": 1}), "It is refunded.")
        reader.write("toolway.yaml", reader.read("toolway.yaml") + UNDO + model)
        await reader.logged("gateway.log", "settings reloaded")
        assert (await gateway.chat("Refund 1 on order 44"))["notices"] == [reader.block("It is unknown").strip()]
        assert (await gateway.post(f"/v1/calls/{row['call']}/undo")).json()["code"] == "not_done"

        reader.save("toolway.yaml", under="make-it-rare")
        await reader.logged("gateway.log", "settings reloaded ... settings reloaded")
        await reader.run("shop_create_refund", under="make-it-rare")
        assert await refunds(43) == 1
