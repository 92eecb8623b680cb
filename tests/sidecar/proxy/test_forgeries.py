"""The middleware's own tests, run again with this folder's `guard`: a bare service behind the proxy."""

from tests.sidecar.test_middleware import (  # noqa: F401
    SPOOFED,
    agent_headers,
    test_a_header_argument_may_be_chinese,
    test_only_exact_paths_are_public,
    test_websockets_follow_the_mode,
)
from tests.sidecar.test_refusals import *  # noqa: F403


async def test_the_service_sees_only_the_verified_identity(guard, issuer):
    token = issuer.token(sub="用户")
    async with guard(mode="optional") as client:
        assert agent_headers(await client.get("/", headers=SPOOFED | {"X-Agent-Context": token})) == [
            ("x-agent-context", token),
            ("x-agent-user", "%E7%94%A8%E6%88%B7"),
        ]
        assert agent_headers(await client.get("/", headers=SPOOFED)) == []


async def test_connection_cannot_strip_a_verified_or_signed_header(guard, issuer):
    signed = {"content-type": "text/plain", "x-region": "eu", "cookie": "a=1", "idempotency-key": "k"}
    protected = {*signed, "x-agent-user", "x-agent-tenant", "x-agent-context", "content-length", "x-forwarded-for"}
    headers = signed | issuer.headers("POST", "/", signed.items(), b"hi", tenant="acme")
    headers |= {"Connection": ", ".join([*protected, "X-Hop"]).title(), "X-Hop": "1"}
    async with guard() as client:
        seen = (await client.post("/", headers=headers, content=b"hi")).json()
    names = {name for name, _ in seen["headers"]}
    assert (protected - names, "x-hop" in names, seen["body"]) == (set(), False, "hi")
