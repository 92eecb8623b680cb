import pytest

from tests.support.guide import reading
from tests.support.scripted_model import call

pytestmark = pytest.mark.real


def refund(order_id, amount):
    return call("shop_create_refund", {"order_id": order_id, "amount": amount})


async def test_a_manager_hears_of_a_refund_and_approves_it_and_its_undo(world):
    async with reading("refunds.md", world) as reader:
        reader.save("toolway.yaml")
        reader.save("notify.py")
        await reader.start("toolway serve", "8081", "8082", "8080")
        clerk = await reader.client("8080", reader.env["CLERK_KEY"])
        manager = await reader.client("8080", reader.env["MANAGER_KEY"])

        async def refunded(order_id):
            order = (await clerk.tool("shop_get_order", order_id=order_id)).json()["body"]
            return [each["amount"] for each in order["refunds"]]

        world.model.add(refund(42, 30), "Refunded.", refund(43, 40), "Hello.")
        await reader.run("Refund 30 on order 42")
        await reader.run("> held.json")
        await reader.logged("notify.log", reader.block("approval.requested clerk"))
        assert (await (await reader.client("8082")).post("/", json={"type": "unsigned"})).status_code == 401
        assert (await clerk.decide(reader.env["CALL_ID"])).status_code == 403
        assert (await refunded(42), await refunded(43)) == ([30], [])

        assert (await clerk.chat("Hello", "desk"))["withdrawnToolCalls"] == []
        await reader.run("/v1/approvals/$CALL_ID")
        assert await refunded(43) == [40]
        assert "manager approved shop_create_refund" in (await clerk.get("/v1/conversations/desk")).text
        activity = (await clerk.tool("shop_list_activity")).json()["body"]
        writes = [(each["user"], each["approved_by"]) for each in activity if each["method"] == "POST"]
        assert writes == [("clerk", None), ("clerk", "manager")]

        await reader.run("UNDO_ID=")
        assert await refunded(43) == []
        assert (await clerk.tool("shop_create_refund", order_id=43, amount=1)).status_code == 202
        own = await manager.tool("shop_create_refund", order_id=43, amount=51)
        assert (await manager.decide(own)).status_code == 403

        reader.write("toolway.yaml", reader.read("toolway.yaml").replace("expires: 3d", "expires: 1s"))
        await reader.logged("gateway.log", "settings reloaded")
        late = await clerk.tool("shop_create_refund", order_id=44, amount=2)
        await reader.logged("notify.log", "approval.expired clerk")
        assert (await manager.decide(late)).status_code == 410
        assert await refunded(44) == []
