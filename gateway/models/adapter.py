"""What an API's adapter provides, and the parts that adapters share."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from discovery.exact_json import ExactEncoder
from gateway.domain.text import json_bytes
from gateway.models.types import AssistantTurn, Chunk
from gateway.settings.models import ModelSettings

Json = dict[str, Any]
Reason = Literal["complete", "cut_off", "refused"]

_HARMONY_RECIPIENT = re.compile(r"\bto=([^\s<]+)")
_TOKEN = re.compile(r"<\|[^<>]*>?")
# Any other prefix may name a service, and without it the name could be that of another service's tool.
_QUALIFIED = re.compile(r"(?:(?:functions?|tools?|default_api)(?:\.|::?|/))*([\w-]+)(?::\d+)?")


class Decoder(ABC):
    """Turns the events of one reply into chunks, without I/O."""

    reason: Reason | None = None
    ended = False
    """The API's last event has come."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    """These two are parts of `input_tokens`, however the API counts them."""
    buffering = False
    """The server may be holding back a call, so that silence is no sign of a stall."""

    @abstractmethod
    def feed(self, event: Json) -> list[Chunk]:
        """Raises `Failure` for an error event."""

    def done(self) -> None:
        """The server has sent `[DONE]`."""
        self.ended = True

    def awaits_signature(self) -> bool:
        """Whether the calls so far could not be sent back without something that is still to come."""
        return False

    def close(self) -> list[Chunk]:
        """What was held back, once the reply has ended with a reason."""
        return []

    @abstractmethod
    def opaque(self) -> Json | None:
        """What the provider wants back with this turn, such as call ids and signatures, as far as it has come."""


class Rereader(Decoder):
    """Reworks the chunks that another decoder gives."""

    def __init__(self, inner: Decoder) -> None:
        self._inner = inner

    def feed(self, event: Json) -> list[Chunk]:
        self.reason = None
        chunks = self._inner.feed(event)
        self._follow()
        return self._reread(chunks)

    def done(self) -> None:
        self._inner.done()
        self._follow()

    def close(self) -> list[Chunk]:
        chunks = self._inner.close()
        self._follow()
        return self._reread(chunks)

    def opaque(self) -> Json | None:
        return self._inner.opaque()

    def awaits_signature(self) -> bool:
        return self._inner.awaits_signature()

    def _follow(self) -> None:
        inner = self._inner
        self.reason, self.ended, self.buffering = inner.reason, inner.ended, inner.buffering
        self.input_tokens, self.output_tokens = inner.input_tokens, inner.output_tokens
        self.cached_tokens, self.cache_write_tokens = inner.cached_tokens, inner.cache_write_tokens

    @abstractmethod
    def _reread(self, chunks: list[Chunk]) -> list[Chunk]: ...


@dataclass(frozen=True, slots=True)
class WireRequest:
    """A prompt in one API's format, with the decoder for its reply."""

    path: str
    body: Json
    decoder: Decoder
    headers: dict[str, str] = field(default_factory=dict)
    key_header: str | None = None
    """Where the key goes, if not in a bearer token."""


def to_json(value: Any) -> str:
    """Unlike `json_text`, it keeps NaN and half a surrogate pair as they are, for the parser to refuse."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), cls=ExactEncoder)


def to_bytes(value: Any) -> bytes:
    # Half a surrogate pair in a user's text or a service's reply would have the whole request refused.
    return json_bytes(value, half_pairs="replace")


def with_params(body: Json, settings: ModelSettings) -> Json:
    """The user's `params` win, and a null among them removes the field."""
    params = settings.params
    if "tools" not in body:
        params = {key: it for key, it in params.items() if key not in ("tool_choice", "parallel_tool_calls")}
    return {key: value for key, value in (body | params).items() if value is not None}


def maker(settings: ModelSettings) -> str:
    """The tag on opaque state: it means nothing to another API, server or model."""
    return f"{settings.api} {urlsplit(settings.url).netloc.rpartition('@')[2]} {settings.name}"


def own_state(turn: AssistantTurn, tag: str) -> Json:
    """The turn's opaque state, if it came from the model with this `maker` tag."""
    return turn.opaque if turn.opaque and turn.opaque.get("by") == tag else {}


def without_arguments(opaque: Json | None) -> Json | None:
    """Opaque state without the calls' arguments. Only the Messages API's has any, where thinking follows a call.

    Those blocks are valid only all together. Ids and other signatures stay, for the next request needs them.
    """
    if opaque and any(block["type"] == "tool_use" for block in opaque.get("blocks", ())):
        return {key: value for key, value in opaque.items() if key not in ("prefix", "blocks")}
    return opaque


def plain_name(name: str) -> str:
    """A tool's name without what a model's own call format puts around it."""
    recipient = _HARMONY_RECIPIENT.search(name)
    name = recipient[1] if recipient else next(filter(None, map(str.strip, _TOKEN.split(name))), "")
    return qualified[1] if (qualified := _QUALIFIED.fullmatch(name)) else name


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def wire_name(name: str) -> str:
    """A name in the alphabet that APIs demand, even of the made-up names in a history."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def count(value: Any) -> int | None:
    """A number of tokens that a server has stated. None for 0 or anything else that says nothing."""
    return value if isinstance(value, int) and value > 0 else None
