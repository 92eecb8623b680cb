import pytest

from tests.support.guide import reading
from tests.support.scripted_model import call

pytestmark = pytest.mark.real


async def test_a_tenants_call_reaches_its_own_shop_and_no_other(world):
    async with reading("tenants.md", world) as reader:
        reader.save("toolway.yaml")
        await reader.start("toolway serve", "8081", "8082", "8080")
        world.model.add(call("shop_get_order", {"order_id": 42}), "It is a desk lamp.")
        await reader.run("token()")
        await reader.logged("globex.log", "GET /orders/42")
        assert "/orders/42" not in reader.read("acme.log")
        await reader.run("/v1/log")

        backend = await reader.client("8080", reader.env["BACKEND_KEY"])
        assert (await backend.post("/v1/tokens", json={"tenant": "initech"})).status_code == 403
        assert (await backend.tool("shop_get_order", order_id=42)).status_code == 403
