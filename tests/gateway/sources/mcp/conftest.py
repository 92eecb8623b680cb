import contextlib

import pytest

import gateway
from tests.support.harness import Client
from tests.support.mcp_bank import http_bank, stdio_bank
from tests.support.sockets import serving


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as opened:
        yield opened


@pytest.fixture
async def remote(stack, tmp_path):
    return await stack.enter_async_context(http_bank(tmp_path))


@pytest.fixture
async def child(stack, tmp_path):
    return await stack.enter_async_context(stdio_bank(tmp_path))


@pytest.fixture(params=[http_bank, stdio_bank], ids=["http", "stdio"])
async def bank(request, stack, tmp_path):
    return await stack.enter_async_context(request.param(tmp_path))


@pytest.fixture
def start(stack, tmp_path):
    """Starts a gateway with one service, `bank`, whose writes need no approval unless it says so."""

    async def started(service, port=0, **others):
        def settings(service):
            services = {"bank": {"prefix": "", "approval": "never", **service}}
            return {"data_dir": str(tmp_path / "data"), "services": services, **others}

        app, own = gateway.create_app(settings(service)), await stack.enter_async_context(contextlib.AsyncExitStack())
        client = await own.enter_async_context(Client(await own.enter_async_context(serving(app, port))))
        client.gateway, client.settings_with, client.stop = await app.open(), settings, own.aclose
        await client.gateway.registry.until_ready()
        return client

    return started
