"""An agent does not change when its service moves to another transport. Its rule answers, and no model."""

import contextlib

import pytest

from openapi_samples.shop import create_app, grpc_face, kafka_face
from tests.support.kafka import mock_broker
from tests.support.sockets import free_port, serving

RULE = {"pattern": r"cancel (?P<order_id>\d+)", "tool": "shop_cancel_order", "reply": "It is {{ result.status }}."}
POLICY = {"tools": {"cancel_order": {"confirm": "Cancel order {{ order_id }}?", "approval": {"when": "order_id > 0"}}}}


@pytest.mark.parametrize("transport", ["http", "grpc", "kafka"])
async def test_the_same_agent_and_rule_cancel_an_order(world, transport):
    port = free_port()
    app = create_app(jwks_url := f"http://127.0.0.1:{port}/.well-known/jwks.json", past_refunds=0)
    shop = app.state.shop
    async with contextlib.AsyncExitStack() as stack:
        if transport == "http":
            source = {"openapi": f"{await stack.enter_async_context(serving(app))}/openapi.json"}
        elif transport == "grpc":
            source = {"grpc": await stack.enter_async_context(grpc_face.serving(shop, jwks_url))}
        else:
            brokers = stack.enter_context(mock_broker()).address
            await stack.enter_async_context(kafka_face.serving(shop, brokers, jwks_url))
            source = {"asyncapi": str(kafka_face.DOCUMENT), "brokers": brokers, "failed_when": kafka_face.FAILED_WHEN}
        client = await world.start(on_port=port, services={"shop": source | POLICY}, agent={"rules": [RULE]})

        held = await client.chat("cancel 42")
        assert (held["pendingToolCalls"][0]["confirm"], shop.order(42).status) == ("Cancel order 42?", "paid")
        assert (await client.decide(held)).json()["agentMessage"] == "It is cancelled."
        assert shop.order(42).status == "cancelled"
        again = (await client.decide(await client.chat("cancel 42"))).json()
        assert again["toolCalls"][0]["outcome"] == "failed" and "cancelled" in again["agentMessage"]
    assert not world.model.requests
