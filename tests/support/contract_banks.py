"""One small bank behind every kind of source.

Each has `settings` for one service, the write `pay(to, amount, account)` and the read `get_account(id)`. `writes()`
gives the `arguments` and `token` of each payment. A payment to "reject" is refused, and one to "vanish" gets no usable
answer. After `change()`, `pay` also takes a `memo`. After `stop()`, the bank stays away.
"""

import contextlib
import importlib
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.sockets import serving

KINDS = {
    "openapi": "contract_banks:openapi_bank",
    "mcp-http": "mcp_bank:http_bank",
    "mcp-stdio": "mcp_bank:stdio_bank",
    "grpc": "grpc_bank:grpc_bank",
    "kafka": "kafka_bank:kafka_bank",
}


def contract_bank(kind, folder):
    module, _, name = KINDS[kind].partition(":")
    return getattr(importlib.import_module(f"tests.support.{module}"), name)(folder)


@contextlib.asynccontextmanager
async def openapi_bank(folder):
    text, writes = {"type": "string"}, []
    fields = {"to": text, "amount": {"type": "number"}, "account": text}
    body = {"content": {"application/json": {"schema": {"type": "object", "properties": fields, "required": ["to"]}}}}
    paths = {
        "/payments": {"post": {"operationId": "pay", "requestBody": {"required": True, **body}}},
        "/accounts/{id}": {
            "get": {"operationId": "get_account", "parameters": [{"name": "id", "in": "path", "schema": text}]}
        },
    }

    async def pay(request):
        writes.append(SimpleNamespace(arguments=await request.json(), token=request.headers["x-agent-context"]))
        return JSONResponse({"id": "p1"}, {"reject": 422, "vanish": 504}.get(writes[-1].arguments["to"], 200))

    async def change():
        fields["memo"] = text

    routes = [
        Route("/openapi.json", lambda _: JSONResponse({"openapi": "3.1.0", "info": {}, "paths": paths})),
        Route("/payments", pay, methods=["POST"]),
        Route("/accounts/{id}", lambda request: JSONResponse({**request.path_params, "email": "ann@example.com"})),
    ]
    async with contextlib.AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(Starlette(routes=routes)))
        settings = {"openapi": f"{url}/openapi.json"}
        yield SimpleNamespace(settings=settings, writes=lambda: writes, change=change, stop=stack.aclose)
