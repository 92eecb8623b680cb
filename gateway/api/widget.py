"""`/widget.js`: the chat's modules and style sheets joined into one script, so that installing needs no build step."""

import gzip
import json
import re
from functools import cache
from pathlib import Path

from starlette.responses import Response

from gateway.api.http import RequestContext, Route
from gateway.domain.text import digest

_FOLDER = Path(__file__).parent.parent / "console"
# These are the only forms of import and export that the modules use.
_IMPORT = re.compile(r'^import (\{[^}]*\}|\w+) from "\./([\w.-]+)"[^;]*;$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|class|const) (\w+))", re.MULTILINE)


def _join(name: str, joined: dict[str, str]) -> None:
    """Adds a module after those that it imports, as an expression whose value is its exports."""
    if name in joined:
        return
    text = (_FOLDER / name).read_text("utf-8")
    if name.endswith(".css"):
        joined[name] = f"const sheet = new CSSStyleSheet();\nsheet.replaceSync({json.dumps(text)});\nreturn sheet;"
        return
    for _, imported in _IMPORT.findall(text):
        _join(imported, joined)
    body = _IMPORT.sub(r'const \1 = modules["\2"];', _EXPORT.sub("", text)).replace("\nexport default ", "\nreturn ")
    joined[name] = f"{body}return {{ {', '.join(_EXPORT.findall(text))} }};" if _EXPORT.search(text) else body


@cache
def _script() -> tuple[bytes, bytes, str]:
    """Plain and gzipped, and its ETag."""
    joined: dict[str, str] = {}
    _join("widget.js", joined)
    modules = "".join(f'modules["{name}"] = (() => {{\n{body}\n}})();\n' for name, body in joined.items())
    text = f'(() => {{\n"use strict";\nconst modules = {{}};\n{modules}}})();\n'
    return text.encode(), gzip.compress(text.encode()), f'W/"{digest(text)}"'


async def script(context: RequestContext) -> Response:
    (plain, packed, tag), asked = _script(), context.http.headers
    headers = {"ETag": tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding", "X-Content-Type-Options": "nosniff"}
    if tag in asked.get("if-none-match", ""):
        return Response(None, 304, headers)
    if "gzip" in asked.get("accept-encoding", ""):
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, "text/javascript")
    return Response(plain, 200, headers, "text/javascript")


ROUTES = [Route("GET", "/widget.js", script, "public")]
