"""What input without an end costs: python -m benchmarks.bounds [CHECKOUT]

Each case gets a new gateway. CHECKOUT is another copy of the source, such as an older release, to measure beside this.
The model is a script. To a number it answers with that many calls, and to a greeting with 64 MB of text.
"""

import asyncio
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.measuring import ROOT, free_port, running

_ROWS = json.dumps([{"id": number, "name": f"item {number}", "tags": ["a", "b"]} for number in range(245_000)]).encode()
_PATHS = {"/rows": {"get": {"operationId": "rows", "responses": {}}}}
_DOCUMENT = {"openapi": "3.1.0", "info": {"title": "Rows", "version": "1"}, "paths": _PATHS}


async def _rows(_: web.Request) -> web.Response:
    return web.Response(body=_ROWS, content_type="application/json")


async def _model(request: web.Request) -> web.StreamResponse:
    await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
    if (last := (await request.json())["messages"][-1]["content"]) != "Hello":
        wanted = range(int(last)) if last.isdigit() else ()
        calls = [{"index": it, "id": f"c{it}", "function": {"name": "shop_rows", "arguments": "{}"}} for it in wanted]
        choice = {"delta": {"tool_calls": calls} if calls else {"content": "Done."}, "finish_reason": "stop"}
        await response.write(b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode())
        return response
    event = b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": "word " * 20}}]}).encode()
    with contextlib.suppress(ConnectionError):
        for _ in range(640):
            await response.write(event * 1000)
    return response


async def endless_text(http: aiohttp.ClientSession, port: int) -> str:
    async with http.post("/v1/agents/default/chat", json={"userMessage": "Hello"}) as reply:
        return f"{reply.status}, {len(await reply.read()) / 1e6:.0f} MB"


async def eight_replies(http: aiohttp.ClientSession, port: int) -> str:
    async def call() -> bool:
        async with http.post("/v1/tools/shop_rows", json={}) as reply:
            return reply.status == 200 and b"item 244999" in await reply.read()

    return f"{sum(await asyncio.gather(*(call() for _ in range(8))))} whole, of {len(_ROWS) / 1e6:.0f} MB each"


async def _calls_done(http: aiohttp.ClientSession, calls: int) -> int:
    async with http.post("/v1/agents/default/chat", json={"userMessage": str(calls)}) as reply:
        return [call["outcome"] for call in (await reply.json())["toolCalls"]].count("done")


async def eight_chats(http: aiohttp.ClientSession, port: int) -> str:
    return f"{sum(await asyncio.gather(*(_calls_done(http, 1) for _ in range(8))))} calls done"


async def eight_in_a_turn(http: aiohttp.ClientSession, port: int) -> str:
    return f"{await _calls_done(http, 8)} calls done"


async def large_header(http: aiohttp.ClientSession, port: int) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nx-large: %b\r\n\r\n" % (b"a" * 40_000_000))
    status = (await reader.readline()).split()[1].decode()
    writer.transport.abort()
    return status


async def main(folder: Path, checkouts: list[Path]) -> None:
    app, url = web.Application(), f"http://127.0.0.1:{(port := free_port())}"
    app.add_routes([web.get("/rows", _rows), web.post("/v1/chat/completions", _model)])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    (folder / "shop.json").write_text(json.dumps(_DOCUMENT))
    services = {"shop": {"openapi": "shop.json", "base_url": url}}
    models = {"default": {"url": f"{url}/v1", "name": "scripted", "retries": 0}}
    (folder / "toolway.yaml").write_text(json.dumps({"services": services, "models": models}))
    for case in (endless_text, eight_replies, eight_chats, eight_in_a_turn, large_header):
        for checkout in checkouts:
            command = ("-m", "gateway.cli", "serve", "--port", (port := free_port()), "--data-dir", port)
            async with (
                running(folder, sys.executable, *command, port=port, env={"PYTHONPATH": str(checkout)}) as gateway,
                aiohttp.ClientSession(gateway.url) as http,
            ):
                while (await http.get("/readyz")).status != 200:
                    await asyncio.sleep(0.1)
                idle, started = gateway.megabytes(), time.monotonic()
                ending = await case(http, port)
                peak, seconds = gateway.megabytes("VmHWM"), time.monotonic() - started
                print(f"{case.__name__}, {checkout.name}: {idle:.0f} to {peak:.0f} MB, {seconds:.2f} s ({ending})")
    await runner.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch), [*(Path(each).resolve() for each in sys.argv[1:]), ROOT]))
