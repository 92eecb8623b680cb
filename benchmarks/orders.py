"""The service and the gateway that the benchmarks share."""

import asyncio
import contextlib
import json
import shutil
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.measuring import ROOT, Program, free_port, running

ORDER = {"id": 42, "lines": [{"sku": f"item-{number:04}", "quantity": number, "price": 9.5} for number in range(20)]}
KEY = "benchmark-key"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
_NGINX = """daemon off; master_process off; pid nginx.pid; events { worker_connections 16384; }
http { access_log off; keepalive_requests 1000000; default_type application/json;
  client_body_temp_path b; proxy_temp_path p; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
  server { listen 127.0.0.1:%d backlog=4096;
    location /orders/42 { return 200 '%s'; } location /keys { return 200 '%s'; } } }"""


@contextlib.asynccontextmanager
async def service(folder: Path, *keys: object) -> AsyncIterator[str]:
    """The URL of an nginx, which costs little beside what is measured. It also lists a sidecar's `keys` at /keys."""
    port = free_port()
    (folder / "nginx.conf").write_text(_NGINX % (port, json.dumps(ORDER), json.dumps({"keys": keys})))
    program = shutil.which("nginx") or sys.exit("nginx is not on PATH: run .ci/install-programs debian")
    async with running(folder, program, "-p", folder, "-c", "nginx.conf", "-e", "stderr", port=port) as server:
        yield server.url


def document(url: str) -> dict[str, Any]:
    parameter = {"name": "order_id", "in": "path", "required": True, "schema": {"type": "integer"}}
    operation = {"operationId": "get_order", "parameters": [parameter], "responses": {"200": {"description": "It."}}}
    paths = {"/orders/{order_id}": {"get": operation}}
    return {"openapi": "3.1.0", "info": {"title": "Orders", "version": "1"}, "servers": [{"url": url}], "paths": paths}


def gateway(
    folder: Path, service_url: str, model_url: str = "", checkout: Path = ROOT, **settings: Any
) -> contextlib.AbstractAsyncContextManager[Program]:
    """`toolway serve` as shipped: with a key, validation, signing, the logs and metrics."""
    port = free_port()
    (folder / "orders.json").write_text(json.dumps(document(service_url)))
    base = {
        "services": {"orders": {"openapi": "orders.json", "prefix": ""}, **settings.pop("services", {})},
        "models": {"default": {"url": f"{model_url}/v1", "name": "scripted"}} if model_url else {},
        "auth": {"api_keys": [{"key": KEY, "user": "benchmark"}]},
        "data_dir": f"data-{port}",
    }
    (folder / f"{port}.yaml").write_text(json.dumps(base | settings))
    command = [Path(sys.executable).with_name("toolway"), "serve", "--config", f"{port}.yaml", "--port", port]
    return running(folder, *command, port=port, env={"PYTHONPATH": str(checkout)})


async def until_ready(http: aiohttp.ClientSession, program: Program) -> None:
    async with asyncio.timeout(120):
        while True:
            async with http.get(f"{program.url}/readyz") as response:
                if response.status == 200:
                    return
            await asyncio.sleep(0.1)
