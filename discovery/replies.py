"""What a service answers: as its document describes it, and as it arrives."""

import json
import math
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property, lru_cache
from typing import Any

from discovery import media
from discovery.errors import Unusable
from discovery.references import Json, Node, Resolver, mapping, sequence
from discovery.schemas import Converter


class ReplySchemas:
    """Converts one document's reply schemas when they are first asked for, from any thread."""

    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self._converter = Converter(resolver, "writeOnly", lambda warning: None)
        self._lock = threading.Lock()

    def convert(self, node: Node) -> Json:
        with self._lock:
            definitions = self._converter.definitions
            return definitions.standalone(definitions.merged(self._converter.convert(node)))


@dataclass(frozen=True, eq=False)
class Response:
    """An operation's main success reply."""

    status: int
    media_type: str | None
    _content: Node = field(repr=False)
    _schemas: ReplySchemas = field(repr=False)

    @cached_property
    def schema(self) -> Json | None:
        """JSON Schema 2020-12, self-contained, with the top level's `$ref` and `allOf` merged."""
        raw = mapping(self._content.value).get("schema")
        return None if raw is None else self._schemas.convert(Node(raw, self._content.base))

    @cached_property
    def example(self) -> Any:
        """The document's first example, or None."""
        raw = mapping(self._content.value)
        if raw.get("example") is not None:
            return raw["example"]
        for example in mapping(raw.get("examples")).values():
            with suppress(Unusable):
                found = mapping(self._schemas.resolver.follow(Node(example, self._content.base)).value)
                if (value := found.get("dataValue", found.get("value"))) is not None:
                    return value
        return next(iter(sequence(mapping(self.schema).get("examples"))), None)


def decode_reply(content_type: str | None, body: bytes) -> Any:
    """JSON as data, text as text, nothing as None, and anything else as a short description."""
    if not body:
        return None
    name, charset = _name_and_charset(content_type or "")
    described = f"[binary data: {name[:100] or 'no media type'}, {len(body)} bytes]"
    if not name:
        try:
            text = body.decode("utf-8-sig")
        except UnicodeDecodeError:
            return described
        return described if "\0" in text else _parse(text)
    binary = name.startswith(("image/", "audio/", "video/")) or name in (media.BYTES, "application/pdf")
    if not (media.is_json(name) or media.is_text(name) or (charset and not binary and b"\0" not in body)):
        return described
    try:
        # Servers label text GB2312 or GBK while using characters that only GB18030 has.
        text = body.decode("gb18030" if charset in ("gb2312", "gbk") else charset or "utf-8", "replace")
    except (LookupError, ValueError):
        text = body.decode("utf-8", "replace")
    text = text.removeprefix("\ufeff")
    return _parse(text) if media.is_json(name) else text


@lru_cache(maxsize=64)
def _name_and_charset(content_type: str) -> tuple[str, str | None]:
    header = Message()
    header["Content-Type"] = content_type
    return media.essence(content_type), header.get_content_charset()


def _parse(text: str) -> Any:
    try:
        value = _DECODER.decode(text)
        if "\\ud" in text or "\\uD" in text:
            # Half a surrogate pair is legal JSON, but could be neither stored nor sent on.
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return text if text.strip() else None
    return value


def _finite(number: str) -> float | str:
    return value if math.isfinite(value := float(number)) else number


_DECODER = json.JSONDecoder(parse_constant=str, parse_float=_finite)
