"""Services that demand the user's own OAuth token."""

from tests.support.scripted_model import call
from tests.support.sockets import eventually

FORWARD = {"auth": {"forward_user_token": True}}


async def test_a_token_is_exchanged_once_and_never_sent_on(world, provider):
    exchange = {"token_url": f"{provider.url}/token", "client_id": "c", "client_secret": "s", "audience": "bank"}
    gateway = await world.start(auth={"oidc": provider.settings()}, service={"auth": {"token_exchange": exchange}})
    for user in ("a", "b"):
        world.model.add(call("list_payments"), call("list_payments"), "Done")
        await (await world.client(gateway, provider.token(user))).chat("Look")
    sent = [request.headers["authorization"] for request in world.bank.requests]
    assert sent == ["Bearer exchanged-for-a"] * 2 + ["Bearer exchanged-for-b"] * 2
    assert [form["audience"] for form in provider.exchanges] == ["bank", "bank"]
    assert provider.exchanges[0]["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"


async def test_a_forwarded_token_is_the_one_given_with_the_approval_and_is_never_stored(world, provider):
    gateway = await world.start(auth={"oidc": provider.settings()}, service=FORWARD)
    first, second = provider.token("a", jti="1"), provider.token("a", jti="2")
    world.model.add(call("pay", {"to": "x"}), "Paid")
    held = await (await world.client(gateway, first)).chat("Pay")
    await (await world.client(gateway, second)).decide(held)
    assert world.bank.writes[0].headers["authorization"] == f"Bearer {second}"
    stored = b"".join(path.read_bytes() for path in world.folder.rglob("*") if path.is_file())
    assert b"Paid" in stored and not any(token.rpartition(".")[2].encode() in stored for token in (first, second))


async def test_a_call_approved_by_someone_else_waits_for_the_requesters_token(world, provider):
    service = {**FORWARD, "approval": {"roles": "manager"}}
    gateway = await world.start(auth={"oidc": provider.settings()}, service=service)
    token = provider.token("a")
    requester, manager = [await world.client(gateway, t) for t in (token, provider.token("m", roles=["manager"]))]
    world.model.add(call("pay", {"to": "x"}), "Paid")
    held = await requester.chat("Pay")
    assert (await manager.decide(held)).status_code == 200
    await manager.get(f"/v1/approvals/{held['pendingToolCalls'][0]['id']}")
    assert not world.bank.writes

    await requester.get("/v1/conversations/c")
    [write] = await eventually(lambda: world.bank.writes)
    assert (write.headers["authorization"], write.claims["approved_by"]["sub"]) == (f"Bearer {token}", "m")


async def test_a_key_has_no_user_token_to_give(world):
    gateway = await world.start(auth={"api_keys": [{"key": "secret-key", "user": "u"}]}, service=FORWARD)
    assert (await (await world.client(gateway, "secret-key")).tool("list_payments")).status_code == 403
    assert not world.bank.requests
