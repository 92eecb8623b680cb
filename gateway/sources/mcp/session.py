"""One session with a server, in the version of the protocol that the SDK agrees on with it."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import mcp_types as types
from mcp.client.session import ClientSession
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import MCP_METHOD_HEADER, MCP_NAME_HEADER, MCP_PROTOCOL_VERSION_HEADER, encode_header_value
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from discovery.references import mapping
from gateway.domain.text import json_bytes, printable, shorten
from gateway.sources.interface import Json
from gateway.sources.mcp.link import (
    LARGEST_LISTING,
    Answer,
    Link,
    Refused,
    Sending,
    Unanswered,
    notification,
    request,
)
from gateway.sources.redaction import redacted_text

_CLIENT = {"name": "toolway", "version": "1"}
_MOST_PAGES = 1000


class Declined(Unanswered):
    """The server answered one of the gateway's own requests with an error."""


@dataclass(frozen=True)
class Listing:
    """What a server says of itself and its tools, unchecked."""

    tools: list[Any]
    instructions: str

    def to_json(self) -> Json:
        return vars(self)

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return cls(**stored)


class Session:
    """Sends requests as its version of the protocol wants them."""

    def __init__(self, link: Link, version: str, instructions: str) -> None:
        self.link, self._version, self._instructions = link, version, instructions
        self._stateless = version in MODERN_PROTOCOL_VERSIONS
        self._cancellations: set[asyncio.Task[None]] = set()

    async def list_tools(self) -> Listing:
        """The SDK is not used for this, since it refuses a whole list for one bad tool."""
        tools, size, params = [], 0, Json()
        for _ in range(_MOST_PAGES):
            page = _result("tools/list", await self._ask("tools/list", params))
            if not isinstance(page.get("tools"), list):
                raise Unanswered("answered tools/list without a list of tools")
            tools += page["tools"]
            if (size := size + len(json_bytes(page))) > LARGEST_LISTING:
                break
            if not page.get("nextCursor"):
                return Listing(tools, self._instructions)
            params = {"cursor": page["nextCursor"]}
        raise Unanswered(f"lists its tools in over {_MOST_PAGES} pages or {LARGEST_LISTING} bytes")

    async def check(self) -> None:
        """Raises Unanswered if the session is gone. Any reply, an error too, shows that it is not."""
        if self.link.can_go_stale:
            await self._ask("ping", {})

    async def call(self, name: str, arguments: Json, mirrored: Mapping[str, str], call: Sending) -> Answer:
        """`mirrored` are the headers that repeat arguments."""
        params, headers = self._stamped("tools/call", {"name": name, "arguments": arguments})
        if self._stateless:
            headers |= {MCP_NAME_HEADER: encode_header_value(name), **mirrored}
        # Every attempt at a write has the same bytes.
        message = request("tools/call", params, call.context.call.id if call.context.writes else None)
        try:
            return await self.link.send(message, headers, call)
        except asyncio.CancelledError:
            # A write is left to finish: half of one is worse than a late one.
            if not call.context.writes:
                self._cancellations.add(task := asyncio.create_task(self._cancel(message["id"])))
                task.add_done_callback(self._cancellations.discard)
            raise

    async def listen(self) -> None:
        """Lasts as long as the server would tell of changes. Raises Unanswered."""
        if self._stateless:
            method = "subscriptions/listen"
            _result(method, await self._ask(method, {"notifications": {"toolsListChanged": True}}))
        else:
            await self.link.listen({MCP_PROTOCOL_VERSION_HEADER: self._version})

    async def _cancel(self, request_id: str) -> None:
        params, headers = self._stamped("notifications/cancelled", {"requestId": request_id})
        with contextlib.suppress(Unanswered, TimeoutError):
            await asyncio.wait_for(self.link.send(notification("notifications/cancelled", params), headers), 5)

    async def _ask(self, method: str, params: Json) -> Answer:
        params, headers = self._stamped(method, params)
        return await self.link.send(request(method, params), headers)

    def _stamped(self, method: str, params: Json) -> tuple[Json, dict[str, str]]:
        headers = {MCP_PROTOCOL_VERSION_HEADER: self._version}
        if not self._stateless:
            return params, headers
        meta = {
            types.PROTOCOL_VERSION_META_KEY: self._version,
            types.CLIENT_INFO_META_KEY: _CLIENT,
            types.CLIENT_CAPABILITIES_META_KEY: {},
        }
        return params | {"_meta": meta}, headers | {MCP_METHOD_HEADER: method}


async def open_session(link: Link, *, stateless_first: bool) -> Session:
    """With no callbacks, the SDK offers neither sampling, elicitation nor roots. Raises Unanswered."""
    sdk = ClientSession(dispatcher=_Dispatcher(link), client_info=types.Implementation.model_validate(_CLIENT))
    handshakes, failures = [sdk.initialize, sdk.discover], []
    for handshake in reversed(handshakes) if stateless_first else handshakes:
        try:
            await handshake()
        except (Declined, Refused) as error:
            if isinstance(error, Refused) and error.response.status in (401, 403):
                raise
            failures.append(error)
        except (MCPError, RuntimeError, ValidationError):
            failures.append(Declined("speaks no version of MCP that the gateway knows"))
        else:
            assert sdk.protocol_version
            return Session(link, sdk.protocol_version, sdk.instructions or "")
    # Most servers know `initialize`, so its failure says the most.
    raise failures[-1 if stateless_first else 0]


@dataclass(frozen=True)
class _Dispatcher:
    """A link as the SDK's session uses it."""

    link: Link

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> Json:
        return _result(method, await self.link.send(request(method, params), (opts or {}).get("headers", {})))

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        await self.link.send(notification(method, params), (opts or {}).get("headers", {}))

    async def run(self, *handlers: object, **options: object) -> None:
        """There is no loop to run, as a link reads for itself."""


def _result(method: str, answer: Answer) -> Json:
    if isinstance(result := answer.message.get("result"), dict):
        return result
    said = redacted_text(str(mapping(answer.message.get("error")).get("message", "no result")), answer.secrets)
    raise Declined(f"refused {method} ({printable(shorten(said, 200))})", "request_failed")
