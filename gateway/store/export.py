"""The execution log as a file, in JSON Lines or CSV, a page at a time."""

import asyncio
import csv
import io
import re
import unicodedata
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from typing import Literal

from gateway.domain.text import json_text, moment, printable
from gateway.store.executions import Execution

Format = Literal["jsonl", "csv"]
MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}

_CUT = "INCOMPLETE: a failure cut this export short"
_FIRST = ("at", "kind", "tenant", "caller", "tool", "outcome", "approver", "reason", "input", "output", "error")
_COLUMNS = (*_FIRST, *(column for column in Execution._fields if column not in _FIRST))
_SIGNS = ("=", "+", "-", "@", "\N{MINUS SIGN}")
# Where commas mark decimals, a spreadsheet begins a new cell at each semicolon.
_AFTER_SEMICOLON = re.compile(r';(?=[\s"]*[=+\-@＝＋－＠])')


def _could_be_formula(text: str) -> bool:
    first = next((each for each in text if unicodedata.category(each) not in ("Cc", "Cf", "Zs", "Zl", "Zp")), "")
    return text[0] in "\t\r\n" or unicodedata.normalize("NFKC", first).startswith(_SIGNS)


def _cell(value: object) -> object:
    if not value or not isinstance(value, str):
        return value
    if value.isalnum():  # Most are, and need no closer look.
        return value
    return "'" * _could_be_formula(value) + _AFTER_SEMICOLON.sub(";'", printable(value))


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def _csv_page(rows: Sequence[Execution]) -> bytes:
    return _csv([moment(row.at), *(_cell(getattr(row, column)) for column in _COLUMNS[1:])] for row in rows)


def _json_lines(values: Iterable[object]) -> bytes:
    text = printable("".join(f"{json_text(value)}\n" for value in values))
    # Some readers end a line at these two.
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").encode()


def _json_page(rows: Sequence[Execution]) -> bytes:
    return _json_lines(row._asdict() for row in rows)


async def export(pages: AsyncIterable[Sequence[Execution]], kind: Format) -> AsyncIterator[bytes]:
    """Nothing is given until the first page is read. A later failure adds a last line that says so, and is raised."""
    # Without a byte order mark, Excel reads the file in the system's own encoding.
    start = "\ufeff".encode() + _csv([_COLUMNS]) if kind == "csv" else b""
    has_begun = False
    try:
        async for page in pages:
            yield start + await asyncio.to_thread(_csv_page if kind == "csv" else _json_page, page)
            start, has_begun = b"", True
    except Exception:
        if has_begun:
            yield _csv([[_CUT]]) if kind == "csv" else _json_lines([{"error": _CUT}])
        raise
    if not has_begun:
        yield start
