"""What both transports share: JSON-RPC messages, and the ways in which one goes unanswered.

The SDK's own transports are not used. They queue a message and send it later, so no fence could stand before its first
byte; they round numbers; and they have one set of credentials for all calls.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mcp_types import METHOD_NOT_FOUND

from discovery.replies import decode_reply
from gateway.domain.resilience import Health
from gateway.sources.interface import CallContext, Json
from gateway.sources.responses import Response

LARGEST_LISTING = 16 * 1024**2
"""The limit on every message but the reply to a call, which has `max_reply_size`."""
_CHANGES = ("notifications/tools/list_changed", "notifications/subscriptions/acknowledged")


class Unanswered(Exception):
    """No JSON-RPC reply came. The message goes on from "The service NAME", and holds no secret."""

    def __init__(self, reason: str, health: Health | None = None, *, final: bool = False) -> None:
        super().__init__(reason)
        self.health, self.final = health, final


class Refused(Unanswered):
    """An HTTP status came in place of a reply."""

    def __init__(self, response: Response, *, is_stale: bool) -> None:
        super().__init__(f"answered {response.status}", "request_failed")
        self.response = response
        self.is_stale = is_stale
        """The session or the access token was stale, and the next request gets a new one."""


def too_large(limit: int) -> Unanswered:
    return Unanswered(f"sent a reply of over {limit} bytes; ask for less at a time", "up", final=True)


@dataclass(frozen=True)
class Sending:
    """The call that a message carries."""

    context: CallContext
    limit: int


@dataclass(frozen=True)
class Answer:
    """A JSON-RPC reply, and the credentials that it may echo."""

    message: Json
    secrets: Sequence[str] = ()


class Link(Protocol):
    """The transport of one session."""

    @property
    def is_open(self) -> bool: ...

    @property
    def can_go_stale(self) -> bool:
        """Whether the server may have ended, or dropped the session, without a sign."""

    async def send(self, message: Json, headers: Mapping[str, str], call: Sending | None = None) -> Answer:
        """Sends the message at most once. Only a request has an answer to wait for. Raises Unanswered and NotSent."""

    async def listen(self, headers: Mapping[str, str]) -> None:
        """Take the server's own messages until it ends their stream. Raises Unanswered."""

    async def aclose(self) -> None: ...


def notification(method: str, params: Mapping[str, Any] | None) -> Json:
    return {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})


def request(method: str, params: Mapping[str, Any] | None, request_id: str | None = None) -> Json:
    return notification(method, params) | {"id": request_id or uuid.uuid4().hex}


def is_request(message: Json) -> bool:
    return "id" in message and "method" in message


def read_message(data: bytes) -> Json | None:
    """None if the data is no JSON-RPC message. Numbers keep their digits."""
    message = decode_reply("application/json", data)
    return message if isinstance(message, dict) and message.keys() & {"method", "result", "error"} else None


def handle_incoming(message: Json, on_change: Callable[[], None]) -> Json | None:
    """Act on a message that the server began, and give the reply if it needs one."""
    if message["method"] in _CHANGES:
        on_change()
    if not is_request(message):
        return None
    refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "This client offers nothing but ping."}}
    return {"jsonrpc": "2.0", "id": message["id"]} | ({"result": {}} if message["method"] == "ping" else refusal)
