"""Finding a server, reading its description, and following changes."""

import json
from pathlib import Path

import grpc
import pytest

from gateway.app.settings_file import check_settings
from gateway.settings.base import SettingsError
from tests.support.certificates import Authority
from tests.support.commands import run_toolway
from tests.support.forward_proxy import forward_proxy
from tests.support.grpc_bank import grpc_bank
from tests.support.grpc_servers import compiled
from tests.support.sockets import eventually

PROTO = """
syntax = "proto3";
service Bell { rpc Ring(Sound) returns (Sound) { option idempotency_level = NO_SIDE_EFFECTS; } }
message Sound { string text = 1; }
"""


async def echo(request, context):
    return request


ANSWERS = {"Ring": echo}


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_either_version_of_reflection(serve, connect, version):
    server = await serve(PROTO, ANSWERS, [version])
    assert await (await connect(server.address)).tool_names() == ["ring"]


async def test_a_server_with_no_reflection_is_told_what_to_do(serve, connect):
    client = await connect((await serve(PROTO, ANSWERS, [])).address)
    assert client.service.error.endswith("it has no reflection: turn that on, or set `descriptors`")


async def test_tools_follow_the_server_and_outlast_it_and_a_restart(connect, tmp_path):
    async with grpc_bank(tmp_path) as bank:
        client = await connect(bank.settings["grpc"], poll=0.05)
        await bank.change()
        await eventually(lambda: "memo" in client.registry.catalog.entries["pay"].tool.signature.schema["properties"])
        await bank.stop()
        await eventually(lambda: client.service.error)
        assert sorted(await client.tool_names()) == ["get_account", "pay"]
        restarted = await connect(bank.settings["grpc"])
        assert sorted(await restarted.tool_names()) == ["get_account", "pay"]
        assert "cannot be reached" in await eventually(lambda: restarted.service.error)


async def test_new_settings_apply_to_the_known_tools_while_the_server_is_away(serve, connect):
    server = await serve(PROTO, ANSWERS)
    client = await connect(server.address)
    await server.stop()
    await client.registry.configure({"bank": client.service.settings.model_copy(update={"prefix": "new"})})
    assert await client.tool_names() == ["new_ring"]


async def test_refused_settings_leave_the_last_good_description_for_the_next_start(serve, connect):
    server, other = await serve(PROTO, ANSWERS), await serve(PROTO.replace("Ring", "Toll"), {"Toll": echo})
    client = await connect(server.address)

    def refuse(catalog):
        raise SettingsError("refused")

    moved = client.service.settings.model_copy(update={"grpc": other.address})
    with pytest.raises(SettingsError, match="refused"):
        await client.registry.configure({"bank": moved}, check=refuse)
    await server.stop()
    assert await (await connect(server.address)).tool_names() == ["ring"]


async def test_a_read_works_as_soon_as_its_server_is_back(serve, connect):
    server = await serve(PROTO, ANSWERS)
    client = await connect(server.address, retries=0)
    assert (await client.result("ring"))["outcome"] == "done"
    await server.stop()
    assert [(await client.result("ring"))["outcome"] for _ in range(2)] == ["failed"] * 2
    await server.start(server.port)
    assert (await client.result("ring"))["outcome"] == "done"


async def test_a_descriptor_set_is_read_again_and_a_broken_one_changes_nothing(serve, connect, tmp_path):
    (file := tmp_path / "set").write_bytes(compiled(PROTO))
    client = await connect((await serve(PROTO, ANSWERS, [])).address, descriptors=str(file), poll=0.05)
    file.write_text(PROTO)
    await eventually(lambda: "not a descriptor set" in (client.service.error or ""))
    assert (await client.result("ring", text="a"))["body"] == {"text": "a"}
    file.write_bytes(compiled(PROTO.replace("Ring", "Toll")))
    await eventually(lambda: list(client.registry.catalog.entries) == ["toll"])


async def test_a_service_whose_types_are_missing_is_skipped_with_the_cause(serve, connect, tmp_path):
    text = 'syntax = "proto3"; import "google/type/money.proto";'
    text += "service Till { rpc Add(google.type.Money) returns (google.type.Money); }"
    (tmp_path / "set").write_bytes(compiled(text, "--include_source_info"))
    client = await connect((await serve(PROTO, ANSWERS)).address, descriptors=str(tmp_path / "set"))
    assert [each.path for each in client.service.tools.skipped] == ["/Till/*"]
    assert "lacks google/type/money.proto" in client.service.tools.warnings[0]


def server_tls(authority, *hosts, mutual=False):
    pem = Path(authority.issue(*hosts)).read_bytes()
    return grpc.ssl_server_credentials([(pem, pem)], authority.pem if mutual else None, mutual)


async def test_tls_and_mutual_tls(serve, connect, tmp_path):
    ours, other = Authority(tmp_path, "ours"), Authority(tmp_path, "other")
    server = await serve(PROTO, ANSWERS, credentials=server_tls(ours, "bell", mutual=True))
    mine = {"cert": ours.issue("gateway")}
    for network, tls in [({}, mine | {"ca": ours.file}), ({"ca": ours.file}, mine)]:
        assert (await (await connect(server.address, network, tls=tls)).result("ring"))["outcome"] == "done"
    for tls, cause in [({}, "not trusted"), (mine | {"ca": other.file}, "not trusted"), ({"ca": ours.file}, "reached")]:
        client = await connect(server.address, tls=tls)
        assert cause in await eventually(lambda client=client: client.service.error)


async def test_an_empty_tls_trusts_the_systems_authorities(serve, connect, tmp_path, monkeypatch):
    public = Authority(tmp_path, "public")
    monkeypatch.setenv("SSL_CERT_FILE", public.file)
    server = await serve(PROTO, ANSWERS, credentials=server_tls(public, "bell"))
    # Contexts are shared between equal settings, so these differ from those of any other test.
    client = await connect(server.address, {"no_proxy": "public.test"}, tls={})
    assert (await client.result("ring"))["outcome"] == "done"


async def test_the_settings_proxy_is_used_and_the_environments_is_not(serve, connect, stack, tmp_path, monkeypatch):
    authority, proxy = Authority(tmp_path, "ours"), await stack.enter_async_context(forward_proxy())
    server = await serve(PROTO, ANSWERS, credentials=server_tls(authority, "bell.test"))
    proxy.password, tls = "plain", {"ca": authority.file}
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, proxy.url)
    monkeypatch.setenv("no_grpc_proxy", "bell.test")
    assert (await (await connect(server.address, tls=tls)).result("ring"))["outcome"] == "done"
    assert proxy.seen == []

    proxy.password, writes = "p@ss/word", {"ring": {"effect": "write"}}
    client = await connect(f"bell.test:{server.port}", {"proxy": proxy.url}, tls=tls, tools=writes)
    assert (await client.result("ring"))["outcome"] == "done"
    assert set(proxy.seen) == {("CONNECT", "bell.test")}
    proxy.password = "another"
    result = await client.result("ring", text="again")
    assert result["outcome"] == "failed" and "the proxy answered 407" in result["error"]


@pytest.mark.parametrize(
    ("service", "fault"),
    [
        ({"grpc": "https://orders:443"}, "a host and a port"),
        ({"grpc": "orders"}, "a host and a port"),
        ({"grpc": "orders:0"}, "a host and a port"),
        ({"grpc": "orders:1", "descriptors": "https://orders/set"}, "not a URL"),
        ({"grpc": "orders:1", "auth": {"api_key": {"value": "k", "query": "key"}}}, "no query"),
    ],
)
def test_settings_that_cannot_work_are_refused(service, fault, tmp_path):
    with pytest.raises(SettingsError, match=fault):
        check_settings({"services": {"orders": service}}, tmp_path)


@pytest.mark.real
async def test_the_commands(tmp_path):
    async def run(*words):
        ended = await run_toolway(tmp_path, *words, env={"PYTHONPATH": str(Path(__file__).parents[4])})
        assert (ended.status, ended.err) == (0, "")
        return ended.out

    async with grpc_bank(tmp_path) as bank:
        (tmp_path / "toolway.yaml").write_text(json.dumps({"services": {"bank": bank.settings}}))
        assert "write  RPC /bank.Bank/Pay" in await run("tools")
        assert "bank: 2 tools, 0 skipped" in await run("check", "--strict")
        assert json.loads(await run("call", "bank", "pay", "--args", '{"to": "bob"}', "-y"))["body"] == {"id": "p1"}
        assert [write.arguments for write in bank.writes()] == [{"to": "bob"}]


async def test_a_call_carries_its_own_users_token_and_reflection_none(world, provider, tmp_path):
    async with grpc_bank(tmp_path) as bank:
        service = bank.settings | {"approval": "never", "auth": {"forward_user_token": True}}
        auth = {"oidc": provider.settings(), "direct_call_roles": ["teller"]}
        client = await world.start(services={"it": service}, auth=auth)
        tokens = [f"Bearer {provider.token(user, roles=['teller'])}" for user in ("ann", "bob")]
        for token in tokens:
            assert (await client.tool("it_pay", {"Authorization": token}, to="a")).json()["outcome"] == "done"
    assert [metadata["authorization"] for metadata in bank.server.called("Pay")] == tokens
    assert {metadata.get("authorization") for metadata in bank.server.called("ServerReflectionInfo")} == {None}
