"""Provokes each error on the page. A cause is the function that is named after the error's heading."""

import asyncio
import re
import shutil
import socket

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from gateway.cli import main
from openapi_samples import shop
from tests.support.commands import run_toolway
from tests.support.guide import pattern
from tests.support.harness import Client
from tests.support.identity_provider import identity_provider
from tests.support.manual import ROOT, sections
from tests.support.scripted_model import call, fail
from tests.support.sockets import eventually, free_port, serving

MESSAGES = {
    re.sub(r"^\d+-", "", heading).replace("-", "_"): token.content
    for heading, tokens in sections("docs/guides/common-errors.md").items()
    for token in tokens
    if token.type == "fence"
}
KEY = "a-long-random-value"
AUTH = {"api_keys": [{"key": KEY, "user": "backend"}]}


def assert_shown(cause, said):
    shown = re.sub(r"\b(8000|8080)\b", "...", MESSAGES[cause.__name__])
    assert re.search(pattern(shown), said, re.DOTALL), said


def with_settings(folder, line):
    (folder / "toolway.yaml").write_text(f"services:\n  shop:\n    openapi: openapi.yaml\n    {line}\n")
    return ["check"]


def a_variable_is_not_set(folder):
    return with_settings(folder, 'auth: {bearer: "${SHOP_TOKEN}"}')


def a_variable_breaks_the_yaml(folder):
    return with_settings(folder, "auth: {bearer: ${SHOP_TOKEN}}")


def a_line_is_indented_wrongly(folder):
    return with_settings(folder, "tools:\n      get_order: {}\n       cancel_order: {}")


def a_bound_argument_does_not_fit(folder):
    with_settings(folder, "base_url: http://127.0.0.1:1\n    bind: {customer_id: user}")
    return ["call", "shop", "get_customer"]


def a_tools_settings_match_nothing(folder):
    return with_settings(folder, "tools: {shop_cancel_order: {timeout: 5s}}")


def the_document_names_no_server(folder):
    return ["call", "openapi.yaml", "get_order", "--args", '{"order_id": 42}']


COMMANDS = [a_variable_is_not_set, a_variable_breaks_the_yaml, a_tools_settings_match_nothing]
COMMANDS += [a_line_is_indented_wrongly, a_bound_argument_does_not_fit, the_document_names_no_server]


@pytest.mark.parametrize("cause", COMMANDS)
def test_a_command_fails_as_the_page_says(cause, tmp_path, monkeypatch, capsys):
    shutil.copy(ROOT / "openapi_samples/shop/openapi.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHOP_TOKEN", raising=False)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    monkeypatch.setattr("sys.argv", ["toolway", *cause(tmp_path)])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code
    assert_shown(cause, capsys.readouterr().err)


async def the_port_is_taken(world):
    with socket.create_server(("127.0.0.1", 0)) as other:
        return (await run_toolway(world.folder, "serve", "--port", other.getsockname()[1])).err


async def the_data_folder_is_taken(world):
    await world.start()
    return (await run_toolway(world.folder, "serve", "--port", 0, "--data-dir", "data")).err


async def the_document_is_not_there(world):
    async with serving(Starlette()) as url:
        return (await run_toolway(world.folder, "tools", f"{url}/swagger.json")).err


async def the_document_needs_a_token(world):
    async with serving(Starlette(routes=[Route("/openapi.json", Response(status_code=401))])) as url:
        return (await run_toolway(world.folder, "init", f"{url}/openapi.json", "--config", "new.yaml")).err


def detail(response, status):
    assert response.status_code == status, response.text
    return response.json()["detail"]


async def ask(gateway):
    return await gateway.post("/v1/agents/default/chat", json={"userMessage": "Hello"})


async def the_model_cannot_be_reached(world):
    return detail(await ask(await world.start(models={"default": {"url": f"http://127.0.0.1:{free_port()}/v1"}})), 502)


async def the_model_is_not_found(world):
    world.model.add(fail(404, message="no such model"))
    return detail(await ask(await world.start()), 502)


async def the_models_calls_are_invalid(world):
    world.model.add(*[call("pay", {"recipient": "a"})] * 4)
    return (await (await world.start()).chat("Pay a"))["agentMessage"]


async def no_credential_was_sent(world):
    return detail(await (await world.start(auth=AUTH)).get("/v1/me", headers={"X-API-Key": KEY}), 401)


async def the_access_token_is_for_something_else(world):
    async with identity_provider() as provider:
        gateway = await world.start(auth={"oidc": provider.settings()})
        user = await world.client(gateway, provider.token("u-17", aud="account"))
        return detail(await user.get("/v1/me"), 401)


async def the_gateway_serves_only_its_own_machine(world):
    return detail(await (await world.start()).get("/v1/me", headers={"Host": "gateway.example.com"}), 403)


async def the_browser_reports_a_cors_error(world):
    gateway = await world.start(auth=AUTH, cors_origins=["http://127.0.0.1:3000"])
    preflight = {"Origin": "http://localhost:3000", "Access-Control-Request-Method": "POST"}
    return (await gateway.options("/v1/agents/default/chat", headers=preflight)).text


def keys_at(port):
    return f"http://127.0.0.1:{port}/.well-known/jwks.json"


async def call_the_shop(world, name, trusted_port, own_port=0):
    async with serving(shop.create_app(keys_at(trusted_port), past_refunds=1)) as url:
        services = {name: {"openapi": f"{url}/openapi.json", "retries": 0}}
        async with world.running(own_port, services=services) as gateway:
            return (await gateway.tool(f"{name}_get_order", order_id=42)).json()


async def the_request_has_no_token(world):
    async with serving(shop.create_app(keys_at(free_port()), past_refunds=1)) as url, Client(url) as client:
        return detail(await client.get("/orders/42"), 401)


async def the_audience_is_wrong(world):
    port = free_port()
    return (await call_the_shop(world, "api", port, port))["error"]


async def the_signing_key_is_unknown(world):
    other = await world.start(data_dir=str(world.folder / "other"))
    return (await call_the_shop(world, "shop", other.base_url.port))["error"]


async def the_sidecar_cannot_fetch_the_keys(world):
    return (await call_the_shop(world, "shop", free_port()))["body"]["detail"]


async def the_key_may_not_approve(world):
    backend = await world.client(await world.start(auth=AUTH), KEY)
    return detail(await backend.decide(await backend.tool("pay", to="a")), 403)


async def the_approver_lacks_a_role(world):
    async with serving(shop.create_app(None, past_refunds=1)) as url:
        services = {"shop": {"openapi": f"{url}/openapi.json", "approval": [{"roles": ["manager"]}]}}
        async with world.running(0, services=services) as gateway:
            return detail(await gateway.decide(await gateway.tool("shop_cancel_order", order_id=42)), 403)


async def the_held_call_is_gone(world):
    gateway = await world.start()
    world.model.add(call("pay", {"to": "a"}), "Nothing was paid.")
    held = await gateway.chat("Pay a")
    await gateway.chat("yes")
    return detail(await gateway.decide(held), 409)


async def the_approval_has_expired(world):
    gateway = await world.start(approval_expiry="50ms")
    held = await gateway.tool("pay", to="a")

    async def expired():
        return (await gateway.get(held.json()["approvalUrl"])).json()["approval"] == "expired"

    await eventually(expired)
    return detail(await gateway.decide(held), 410)


async def the_rate_limit(world):
    gateway = await world.start(limits={"per_user": "60/minute"})
    replies = await asyncio.gather(*(gateway.tool("list_payments") for _ in range(61)))
    return detail(max(replies, key=lambda reply: reply.status_code), 429)


async def no_room_for_more_work(world):
    gateway, go_on = await world.start(limits={"active_runs": 1}), asyncio.Event()
    world.model.add([go_on, "Hello."])
    first = asyncio.create_task(gateway.chat("Hello"))
    await eventually(lambda: world.model.requests)
    second = await ask(gateway)
    go_on.set()
    await first
    return detail(second, 503)


PROCESSES = [the_port_is_taken, the_data_folder_is_taken, the_document_is_not_there, the_document_needs_a_token]
REQUESTS = [
    the_model_cannot_be_reached,
    the_model_is_not_found,
    the_models_calls_are_invalid,
    no_credential_was_sent,
    the_access_token_is_for_something_else,
    the_gateway_serves_only_its_own_machine,
    the_browser_reports_a_cors_error,
    the_request_has_no_token,
    the_audience_is_wrong,
    the_signing_key_is_unknown,
    the_sidecar_cannot_fetch_the_keys,
    the_key_may_not_approve,
    the_approver_lacks_a_role,
    the_held_call_is_gone,
    the_approval_has_expired,
    the_rate_limit,
    no_room_for_more_work,
]


@pytest.mark.parametrize("cause", [*REQUESTS, *(pytest.param(each, marks=pytest.mark.real) for each in PROCESSES)])
async def test_the_product_says_what_the_page_quotes(world, cause):
    assert_shown(cause, await cause(world))


def test_every_error_on_the_page_is_provoked():
    assert set(MESSAGES) == {cause.__name__ for cause in COMMANDS + PROCESSES + REQUESTS}
