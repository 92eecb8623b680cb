import signal

import pytest

from tests.support.commands import serving_gateway
from tests.support.harness import Client
from tests.support.sockets import eventually

pytestmark = pytest.mark.real


async def test_during_the_delay_work_is_taken_and_each_reply_ends_its_connection(world, tmp_path):
    arguments = f"{world.bank_url}/openapi.json", "--shutdown-delay", 600
    async with serving_gateway(tmp_path, *arguments) as gateway, Client(gateway.url) as client:
        [tool] = [name for name in await client.tool_names() if name.endswith("list_payments")]
        assert "connection" not in (await client.tool(tool)).headers
        gateway.process.send_signal(signal.SIGTERM)

        async def closes():
            return (await client.get("/healthz")).headers.get("connection") == "close"

        await eventually(closes)
        read = await client.tool(tool)
        assert (read.status_code, read.headers["connection"], len(world.bank.requests)) == (200, "close", 2)
        assert (await gateway.stop()).status == -signal.SIGTERM
