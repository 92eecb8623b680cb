import contextlib

import pytest

import gateway
from tests.support.grpc_servers import grpc_server
from tests.support.harness import Client
from tests.support.sockets import serving


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as entered:
        yield entered


@pytest.fixture
def serve(stack):
    return lambda *arguments, **options: stack.enter_async_context(grpc_server(*arguments, **options))


@pytest.fixture
def connect(stack, tmp_path):
    """Starts a gateway whose one service is at this address, and whose writes need no approval. The last one stops."""
    running = contextlib.AsyncExitStack()
    stack.push_async_callback(running.aclose)

    async def start(address, network=None, port=0, **service):
        await running.aclose()
        services = {"bank": {"grpc": address, "prefix": "", "approval": "never", **service}}
        app = gateway.create_app({"data_dir": str(tmp_path / "data"), "services": services, "network": network or {}})
        client = await running.enter_async_context(Client(await running.enter_async_context(serving(app, port))))
        client.registry = (await app.open()).registry
        await client.registry.until_ready()
        client.service = client.registry.services["bank"]

        async def result(tool, /, **arguments):
            return (await client.tool(tool, **arguments)).json()

        client.result = result
        return client

    return start
