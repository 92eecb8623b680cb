import base64

import pytest
import structlog

from tests.support.accounts import Accounts
from tests.support.sockets import serving


@pytest.fixture
async def accounts(world):
    async with serving(service := Accounts(), lifespan="off") as url:
        hook = {"url": f"{url}/hook", "secret": "whsec_" + base64.b64encode(b"k" * 32).decode()}
        service.settings = lambda more=(), **own: {
            "service": {"openapi": f"{url}/openapi.json", "base_url": url, **own},
            "webhooks": [hook],
            **dict(more),
        }
        with structlog.testing.capture_logs() as service.logs:
            yield service
