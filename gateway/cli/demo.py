"""`toolway demo`: a shop and a gateway on real sockets, and a client that talks to them as a frontend would."""

import collections
import contextlib
import socket
import tempfile
import textwrap
from pathlib import Path
from typing import Annotated, Any

import aiohttp
import typer

from gateway.api.app import App
from gateway.app import logs
from gateway.app.settings_file import check_settings, read_file
from gateway.cli import options, server
from gateway.cli.dev import print_steps
from gateway.cli.terminal import INTERRUPTED, complain, say, stop_signal, unless_stopped
from gateway.domain.text import json_text
from gateway.settings.base import SettingsError
from gateway.sources.builtins import CODE
from openapi_samples import shop

_ORDER = 42


class _DemoFailed(Exception):
    pass


def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after the conversation.")] = False,
    port: Annotated[int | None, typer.Option(help="The gateway's port. [default: 8080, or any free port]")] = None,
    model: options.Model = None,
    model_url: options.ModelUrl = None,
    dev: options.Dev = False,
) -> None:
    """Start a sample shop and the gateway, and play a short conversation.

    The demo shows the identity that the shop verified, and then stays up. Without a model, rules answer. It reads no
    settings file and keeps nothing.
    """

    raise typer.Exit(server.run(_run(once, port, model, model_url, dev)))


async def _run(once: bool, port: int | None, model: str | None, model_url: str | None, dev: bool) -> int:
    logs.show_only_warnings()
    gateway_socket, shop_socket = _listen(port, once), server.listen("127.0.0.1", 0)
    url, shop_url = server.address(gateway_socket), server.address(shop_socket)
    data = read_file(Path(shop.__file__).with_name("toolway.yaml"))
    data["services"]["shop"]["openapi"] = f"{shop_url}/openapi.json"
    data["cors_origins"] = [shop_url]
    if model or model_url:
        options.set_default_model(data, model, model_url)
        del data["agents"]["default"]["rules"]
    stop = stop_signal()
    async with contextlib.AsyncExitStack() as stack:
        app = App(check_settings(data, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        store = shop.create_app(f"{url}/.well-known/jwks.json", gateway_url=url)
        await stack.enter_async_context(server.serving(store, shop_socket))
        await stack.enter_async_context(app.lifespan())
        await stack.enter_async_context(server.serving(app, gateway_socket))
        gateway = await app.open()
        await server.check_start(gateway)
        if dev:
            print_steps(gateway)
        say(f"The sample shop is at {shop_url}, and the gateway at {url}.")
        say(
            f"The model is {model}."
            if model
            else "There is no model, so rules answer. Add one with --model and --model-url."
        )
        try:
            async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout()) as client:
                await unless_stopped(stop, _play(client))
        except _DemoFailed as failure:
            complain(str(failure))
            return 1
        if stop.is_set():
            return INTERRUPTED
        if not once:
            _suggest(url, shop_url)
            await stop.wait()
    return 0


def _listen(port: int | None, once: bool) -> socket.socket:
    if port is None and not once:
        with contextlib.suppress(SettingsError):
            return server.listen("127.0.0.1", 8080)
    return server.listen("127.0.0.1", port or 0)


async def _post(client: aiohttp.ClientSession, path: str, body: object) -> Any:
    async with client.post(path, json=body) as response:
        reply = await response.json(content_type=None)
        if response.status != 200:
            raise _DemoFailed(reply["detail"])
        return reply


async def _play(client: aiohttp.ClientSession) -> None:
    for message in (f"Look up order {_ORDER}.", f"Cancel order {_ORDER}.", "What did we refund last month, by region?"):
        say(f"\n    you: {message}")
        body = {"userMessage": message, "conversationId": "demo", "userId": "demo-user"}
        reply, shown = await _post(client, "/v1/agents/default/chat", body), 0
        while True:
            for call in reply["toolCalls"][shown:]:
                say(_call_text(call))
            shown = len(reply["toolCalls"])
            say(f"  agent: {reply['agentMessage']}")
            if not reply["requiresConfirmation"]:
                break
            held = reply["pendingToolCalls"][0]
            # A model may ask for some other write, and the demo approves only what it asked for.
            approved = held["name"] == "cancel_order" and held["arguments"].get("order_id") == _ORDER
            say(f"    you: [{'approve' if approved else 'deny'} {held['request']['method']} {held['request']['url']}]")
            reply = await _post(client, f"/v1/approvals/{held['id']}", {"approved": approved, "userId": "demo-user"})
    say("\nThe shop verified the signed X-Agent-Context header of each request:")
    lines = collections.Counter[str]()
    for seen in (await _post(client, "/v1/tools/list_activity", {}))["body"]:
        identity = ", ".join(f"{name}={seen[name]}" for name in ("user", "agent", "tool", "approved_by") if seen[name])
        lines[f"  {seen['method']} {seen['path']}: {identity}"] += 1
    for line, times in lines.items():
        say(line + (f" ({times} times)" if times > 1 else ""))


def _call_text(call: dict[str, Any]) -> str:
    ending = f"-> {call['status'] or call['outcome']}"
    if call["name"] != CODE:
        return f"   call: {call['name']} {json_text(call['arguments'])} {ending}"
    script = textwrap.indent(call["arguments"].get("code", "").strip(), " " * 11)
    return f"   call: {CODE}, which made {call.get('callCount', 0)} calls {ending}\n{script}"


def _suggest(url: str, shop_url: str) -> None:
    say(f"""
Open the console, to chat, approve calls and try tools: {url}/
Open the shop's own page, with the chat widget on it: {shop_url}/

Try next, in another terminal:

  curl {url}/v1/agents/default/chat -d '{{"userMessage": "Refund 5 on order 43"}}'
  curl {url}/v1/approvals/CALL_ID -d '{{"approved": true}}'    # the id in pendingToolCalls
  curl {url}/v1/tools/get_order -d '{{"order_id": 43}}'
  curl {shop_url}/orders/43    # unsigned, so the shop refuses it

Then your own service:

  toolway serve URL_OF_ITS_OPENAPI_JSON --model NAME --model-url URL

Ctrl-C stops the demo. It keeps nothing.""")
