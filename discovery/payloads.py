"""A body's value as bytes."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from discovery import media, styles
from discovery.bodies import BodyFormat, is_file
from discovery.errors import InvalidArgument
from discovery.files import decode_file, type_and_name
from discovery.operations import Style
from discovery.ordering import Outline, discriminators_first, leading
from discovery.references import Json
from discovery.shapes import Definitions
from discovery.xml_body import xml_text

Locate = Callable[[str], str]
"""The pointer, in the arguments, of a field of the body."""

_QUOTED = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


def encode_body(body: BodyFormat, value: Any, definitions: Definitions, locate: Locate) -> tuple[str, bytes]:
    """The Content-Type and the bytes."""
    if body.kind == "xml" and not isinstance(value, str):
        return body.media_type, xml_text(body.root, value, body.schema, definitions, locate).encode()
    value = discriminators_first(value, Outline([body.schema], definitions))
    if body.kind == "json":
        return body.media_type, styles.json_text(value).encode()
    if body.kind == "lines":
        start = "\x1e" if "json-seq" in body.media_type else ""
        return body.media_type, "".join(f"{start}{styles.json_text(item)}\n" for item in value).encode()
    if body.kind in ("text", "xml"):
        return body.media_type, styles.scalar(value).encode()
    if body.kind == "binary":
        return body.media_type, decode_file(value, "/body")
    if not isinstance(value, dict):
        raise InvalidArgument("/body", "must be an object, since it is sent as a form")
    # A service that reads a form as it arrives needs its fields in the document's order, with a file last.
    value = leading(definitions.core(body.schema).get("properties", ()), value)
    if body.kind == "form":
        return body.media_type, form_text(value, body).encode()
    if body.json_type and (cleared := [name for name, item in value.items() if item is None or item == []]):
        # Parts cannot say "clear this field", and leaving it out would keep its old value.
        properties = definitions.core(body.schema).get("properties", {})
        if any(is_file(properties.get(name, {}), definitions) for name in value if name not in cleared):
            raise InvalidArgument(locate(cleared[0]), "cannot be null or empty in a call that also sends a file")
        return body.json_type, styles.json_text(value).encode()
    parts = list(_parts(body, value, definitions, locate))
    # No part can contain a digest of itself, so the boundary needs no search and no randomness.
    boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:40]
    line = f"--{boundary}".encode()
    data = b"".join(line + b"\r\n" + part + b"\r\n" for part in parts) + line + b"--\r\n"
    return f"{body.media_type}; boundary={boundary}", data


def form_text(fields: Json, body: BodyFormat | None = None) -> str:
    found: list[tuple[str, str]] = []
    for name, value in fields.items():
        if value is None:
            found.append((styles.percent(name), ""))
            continue
        style = body.styles.get(name) if body else None
        if style is None and body and media.is_json(body.part_types.get(name, "")):
            style = Style(media_type=media.JSON)
        if style is None:
            style = Style(media_type=media.JSON) if isinstance(value, dict) else Style()
        escape = styles.percent_unreserved if style.allow_reserved else styles.percent
        found += styles.pairs(name, value, style, escape)
    return "&".join(f"{name}={value}" for name, value in found)


def _parts(body: BodyFormat, fields: Json, definitions: Definitions, locate: Locate) -> Iterator[bytes]:
    variants = definitions.variants(body.schema)
    for name, value in fields.items():
        if value is None:
            continue
        declared = body.part_types.get(name)
        schemas = [variant["properties"][name] for variant in variants if name in variant.get("properties", {})]
        items = value if isinstance(value, list) else [value]
        if any(is_file(schema, definitions) for schema in schemas) and all(isinstance(i, str) for i in items):
            stated = next(filter(None, (definitions.core(s).get("contentMediaType") for s in schemas)), "")
            declared = declared or (stated if media.is_sendable(stated) and "*" not in stated else None)
            for index, item in enumerate(items):
                pointer = f"{locate(name)}/{index}" if isinstance(value, list) else locate(name)
                yield _part(name, decode_file(item, pointer), *type_and_name(item, name, declared))
        elif name in body.styles:
            for key, item in styles.pairs(name, value, body.styles[name], styles.verbatim):
                yield _text_part(key, item, None)
        elif declared and media.is_json(declared):
            yield _part(name, styles.json_text(value).encode(), declared)
        else:
            yield from (_text_part(name, item, declared) for item in items if item is not None)


def _text_part(name: str, value: Any, declared: str | None) -> bytes:
    text = styles.scalar(value)
    if isinstance(value, dict | list):
        return _part(name, text.encode(), media.JSON)
    labelled = declared or not text.isascii()
    return _part(name, text.encode(), media.as_utf8(declared or "text/plain") if labelled else None)


def _part(name: str, data: bytes, media_type: str | None, filename: str | None = None) -> bytes:
    head = f'Content-Disposition: form-data; name="{name.translate(_QUOTED)}"'
    if filename is not None:
        head += f'; filename="{filename.translate(_QUOTED)}"'
    if media_type:
        head += f"\r\nContent-Type: {media_type}"
    return f"{head}\r\n\r\n".encode() + data
