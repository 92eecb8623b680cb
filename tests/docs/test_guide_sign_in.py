"""The recipes for single providers are run by tests/gateway/auth/test_providers.py."""

import pytest

from tests.support.guide import reading

pytestmark = pytest.mark.real


async def test_the_gateway_says_whom_it_sees(world, provider):
    async with reading("sign-in.md", world, only=["connect-any-provider"]) as reader:
        settings = reader.block("# toolway.yaml").replace("https://login.example.com", provider.url)
        reader.write("toolway.yaml", settings)
        await reader.start("toolway serve", "8080")
        reader.env["ACCESS_TOKEN"] = provider.token("u-17", roles=["manager"])
        await reader.run("/v1/me")
