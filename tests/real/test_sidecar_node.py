"""Two Node services: one reads the proxy's plain headers, and one verifies the token itself."""

import contextlib
import shutil
import time
from pathlib import Path

import httpx
import pytest

from tests.sidecar.conftest import Issuer
from tests.sidecar.proxy.process import sidecar_process
from tests.sidecar.test_refusals import BOUND, CHANGES, TARGET
from tests.support.commands import started
from tests.support.programs import find_program, missing, programs_folder
from tests.support.sockets import serving

pytestmark = pytest.mark.real


@contextlib.asynccontextmanager
async def node_service(folder, script, *arguments):
    # Node looks for packages beside a script, so it runs from a copy.
    shutil.copy(Path(__file__).parents[1] / "node" / script, folder)
    async with started(folder, script, *arguments, program=[find_program("node")]) as command:
        yield (await command.printed(r"listening on (\S+)\n"))[1]


async def test_a_node_service_reads_the_user_from_plain_headers(tmp_path):
    issuer, spoofed = Issuer(), {"X-Agent-User": "admin", "X-Agent-Roles": "admin"}
    async with (
        node_service(tmp_path, "plain-headers.mjs") as upstream,
        sidecar_process(tmp_path, issuer, upstream, "--public", "/open") as proxy,
        httpx.AsyncClient(base_url=proxy.url, headers=spoofed, trust_env=False) as client,
    ):
        reply = await client.get("/", headers=issuer.headers(sub="用户 1", roles=["a,b", "客服"]))
        assert reply.json() == {"user": "用户 1", "roles": ["a,b", "客服"]}
        assert (await client.get("/open")).json() == {"user": None, "roles": []}
        assert (await client.get("/")).status_code == 401


async def test_a_node_service_verifies_the_token_with_jose(tmp_path):
    issuer, packages, now = Issuer(), programs_folder() / "jose/node_modules", int(time.time())
    (tmp_path / "node_modules").symlink_to(packages if packages.is_dir() else missing("jose"))
    async with (
        serving(issuer, lifespan="off") as jwks_url,
        node_service(tmp_path, "verify-with-jose.mjs", "shop", jwks_url) as service,
        httpx.AsyncClient(base_url=service, trust_env=False) as client,
    ):
        token = issuer.token("POST", TARGET, BOUND, b"{}", sub="用户 1")

        async def send(method="POST", url=TARGET, headers=BOUND, content=b"{}"):
            reply = await client.request(method, url, headers=[*headers, ("X-Agent-Context", token)], content=content)
            return reply.json()

        for change, reason in CHANGES:
            assert await send(**change) == {"reason": reason}, change
        assert [await send(), await send()] == [{"user": "用户 1"}, {"reason": "replayed"}]

        signed = issuer.headers("GET", "/?a=1", [("X-City", "上海")], unsigned_query=["k[2]"])
        for query, status in [("k%5B2%5D=s&a=1", 401), ("a=1&k%5B2%5D=s;b=2", 401), ("a=1&k%5B2%5D=s", 200)]:
            assert (await client.get(f"/?{query}", headers=signed | {"X-City": "上海".encode()})).status_code == status

        changes = [{"aud": "bank"}, {"iss": "other"}, {"iat": now - 70, "exp": now - 10}, {"exp": now + 3600}]
        bad = [*map(issuer.unusual_token, changes), issuer.unusual_token(header={"typ": "JWT"}), Issuer().token()]
        replies = [await client.get("/", headers={"X-Agent-Context": each}) for each in [*bad, issuer.unusual_token()]]
        assert [reply.status_code for reply in replies] == [401] * len(bad) + [200]
