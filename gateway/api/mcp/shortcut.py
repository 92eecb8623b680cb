"""A well-formed call of a plain read, answered without the SDK's dispatcher, which costs more than the call itself.

Anything else, and so every error of protocol, is left to the SDK.
"""

from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request, find_duplicated_routing_header
from mcp_types.methods import validate_client_request
from pydantic_core import from_json
from starlette.responses import Response

from gateway.api.http import Visit, json_response
from gateway.api.mcp import tools


async def read(visit: Visit, body: str, server_info: dict[str, Any] | None) -> Response | None:
    """`server_info` is given for the 2026 revision, whose results carry it."""
    message = _plain_read(visit, body, modern=server_info is not None)
    if message is None:
        return None
    params, reply = message["params"], {"jsonrpc": "2.0", "id": message["id"]}
    try:
        result = await tools.call_tool(visit, params["name"], params.get("arguments") or {}, params.get("_meta") or {})
    except MCPError as error:
        return json_response({**reply, "error": {"code": error.code, "message": error.message}})
    if server_info:
        result |= {"resultType": "complete", "_meta": {types.SERVER_INFO_META_KEY: server_info}}
    return json_response({**reply, "result": result})


def _plain_read(visit: Visit, body: str, modern: bool) -> dict[str, Any] | None:
    headers = dict(pairs := visit.request.headers.items())
    is_json = headers.get("content-type", "").partition(";")[0] == "application/json"
    if visit.request.method != "POST" or not is_json or "application/json" not in headers.get("accept", ""):
        return None
    try:
        message: dict[str, Any] = from_json(body)
        request = types.JSONRPCRequest.model_validate(message)
        name = request.params and request.params.get("name")
        if request.method != "tools/call" or not isinstance(name, str) or not tools.is_plain_read(visit, name):
            return None
        validate_client_request(request.method, headers.get("mcp-protocol-version", "2025-03-26"), request.params)
    except (ValueError, KeyError):
        return None
    if modern and not isinstance(classify_inbound_request(message, headers=headers), InboundModernRoute):
        return None
    return None if find_duplicated_routing_header(pairs) else message
