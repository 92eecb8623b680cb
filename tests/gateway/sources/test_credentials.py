"""Which access token is dropped when a service refuses one."""

import itertools

import pytest
from starlette.responses import JSONResponse

from gateway.settings.sources import McpService
from gateway.sources.credentials import Credentials
from tests.support.sockets import serving


@pytest.mark.parametrize("for_users", [{}, {"forward_user_token": True}], ids=["alone", "beside users' tokens"])
async def test_the_gateways_own_token_is_renewed_once_it_is_refused(for_users):
    numbers = itertools.count(1)

    async def token_endpoint(scope, receive, send):
        if scope["type"] == "http":
            await JSONResponse({"access_token": f"token-{next(numbers)}", "expires_in": 3600})(scope, receive, send)

    async with serving(token_endpoint) as url:
        auth = {"oauth2": {"token_url": url, "client_id": "c", "client_secret": "s"}, **for_users}
        credentials = Credentials(McpService(mcp=f"{url}/mcp", auth=auth))
        refused = await credentials.for_gateway()
        assert await credentials.for_gateway() == refused
        assert credentials.forget(refused, None)
        assert [it.secret for it in await credentials.for_gateway()] == ["token-2"]
