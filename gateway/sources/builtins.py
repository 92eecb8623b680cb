"""The gateway's own tools: search the catalog, describe a tool, call it, page through a result, run code."""

import asyncio
import difflib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from discovery import exact_json
from discovery.signatures import ObjectSignature
from gateway.domain.calls import CallRejected, Result, Scope
from gateway.domain.files import ID, id_of
from gateway.domain.outline import outline
from gateway.domain.selection import at_pointer, page
from gateway.domain.text import json_text, shorten
from gateway.sources.file_text import read_text
from gateway.sources.functions import PythonTool
from gateway.sources.interface import CallContext, Json, Tool

SEARCH, DESCRIBE, CALL, READ = "search_tools", "describe_tool", "call_tool", "read_result"
CODE = "run_code"

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_MOST_FOUND, _PAGE = 8, 50
_TOOLS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    SEARCH: (
        "Find more tools: many are not listed. Search in the language of their descriptions, or open a group. "
        "With neither, it lists the groups.",
        {"query": _TEXT, "group": _TEXT, "offset": {**_NUMBER, "minimum": 0}},
        [],
    ),
    DESCRIBE: ("Read a tool's arguments, and the shape of its reply.", {"name": _TEXT}, ["name"]),
    CALL: (
        "Call a tool that is not listed.",
        {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": True}},
        ["name"],
    ),
    READ: (
        "Read more of a result that was cut, or a text or CSV file. A negative offset counts from the end.",
        {
            "id": {**_TEXT, "description": "Or file:ID. Default: the latest"},
            "pointer": {**_TEXT, "description": "Such as /items"},
            "offset": _NUMBER,
            "limit": {**_NUMBER, "minimum": 1},
            "fields": {"type": "array", "items": _TEXT},
            "containing": _TEXT,
            "encoding": _TEXT,
        },
        [],
    ),
    CODE: (
        "Run Python to count, add up, filter or join data: only the last expression comes back. Each tool "
        "is a function of the same name, with keyword arguments. A read returns the reply's body or raises. "
        "Writes are sent in order after the script ends, under one approval; each returns a reference, and "
        'ref["id"] can be passed to later writes. With atomic, a failure undoes the writes before it. '
        'all_items("tool", **arguments) lists the items of all pages. result_of(id) gives a cut result whole. '
        "read_file(id) gives a file's text, read_rows(id) a CSV's rows as dicts of text, and "
        "save_file(name, text_or_rows) makes a file for the user. "
        "`await asyncio.gather(a(), b())` reads side by side. Fractions are Decimal. Modules: asyncio, collections, "
        "csv, datetime, decimal, functools, itertools, json, math, re, statistics. No yield, del or network.",
        {"code": {**_TEXT, "maxLength": 50_000}, "atomic": {"type": "boolean"}},
        ["code"],
    ),
}


@dataclass(frozen=True)
class Builtins:
    """The built-in tools, over functions that higher layers supply. `call_tool` never runs: the pipeline unwraps it."""

    search: Callable[[Scope, str, int, Iterable[str] | None], Awaitable[Sequence[Tool]]]
    groups: Callable[[Scope], Mapping[str, Mapping[str, Sequence[Tool]]]]
    """The caller's tools, by service and then by group."""
    find: Callable[[str, Scope], Tool]
    stored_result: Callable[[Scope, str | None], Awaitable[str | None]]
    run_code: Callable[[CallContext, str, bool], Awaitable[Result]]
    read_size: Callable[[], int]

    def tools(self) -> list[Tool]:
        return [
            PythonTool(
                name=name,
                short_name=name,
                path=name,
                description=description,
                signature=ObjectSignature({"type": "object", "properties": properties, "required": required}),
                effect="read",
                handler=partial(self._run, name),
            )
            for name, (description, properties, required) in _TOOLS.items()
        ]

    async def _run(self, name: str, arguments: Json, context: CallContext) -> Result:
        if name == CODE:
            return await self.run_code(context, arguments["code"], arguments.get("atomic", False))
        handlers: dict[str, Callable[..., Any]] = {SEARCH: self._search, DESCRIBE: self._describe, READ: self._read}
        try:
            if name == READ and ID.fullmatch(id_of(arguments.get("id", ""))):
                return await self._read_file(context, arguments)
            return Result("done", body=await handlers[name](context.scope, **arguments))
        except (CallRejected, LookupError) as error:
            return Result("failed", error=str(error))

    async def _search(self, scope: Scope, query: str = "", group: str = "", offset: int = 0) -> Any:
        groups = self._open(scope, group) if group or not query else {}
        tools = [tool for each in groups.values() for tool in each]
        if query:
            found = await self.search(scope, query, _MOST_FOUND, [tool.name for tool in tools] if group else None)
            return [summary(tool) for tool in found] or "No tool matches. Try other words, or English ones."
        if len(tools) > _PAGE and len(groups) > 1:
            return _one_page([f"{name} ({len(each)} tools)" for name, each in groups.items()], offset)
        return _one_page([summary(tool) for tool in tools], offset)

    def _open(self, scope: Scope, asked: str) -> dict[str, Sequence[Tool]]:
        """The groups with this name, service or tag, or all groups if none is asked for."""
        groups = {name: tools for service in self.groups(scope).values() for name, tools in service.items()}
        wanted = asked.casefold()
        found = {
            name: tools
            for name, tools in groups.items()
            if wanted in ("", name.casefold(), *name.casefold().split("/", 1))
        }
        if asked and not found:
            nearest = ", ".join(difflib.get_close_matches(shorten(asked, 100), groups, 5, 0))
            raise LookupError(f"There is no such group. The nearest are: {nearest}.")
        return found

    async def _describe(self, scope: Scope, name: str) -> Any:
        tool = self.find(name, scope)
        # The full schema can run to megabytes. Parts that the compact one folds show in the errors they cause.
        schema = tool.signature.schema if len(json_text(tool.signature.schema)) <= 8000 else tool.compact_schema
        described = {"name": tool.name, "description": tool.shown_description, "arguments": schema}
        reply = await asyncio.to_thread(lambda: tool.reply_schema)
        return described | ({"reply": outline(reply)} if reply else {})

    async def _read(self, scope: Scope, **asked: Any) -> Any:
        stored = await self.stored_result(scope, asked.get("id"))
        if stored is None:
            raise LookupError("No result with this id was cut in this conversation.")
        return await asyncio.to_thread(lambda: _select(exact_json.loads(stored), asked))

    async def _read_file(self, context: CallContext, asked: Json) -> Result:
        read = await read_text(context.files, asked["id"], self.read_size(), asked.get("encoding"))
        if read.file.is_table:
            table = await read.table()
            body = await asyncio.to_thread(lambda: _select(table.records(), asked))
            return Result("done", body=body, warnings=tuple(table.notes))
        return Result("done", body=await asyncio.to_thread(lambda: _select(read.value(), asked)))


def _select(whole: Any, asked: Json) -> Any:
    value = at_pointer(whole, asked.get("pointer", ""))
    fields, containing = asked.get("fields", ()), asked.get("containing", "")
    return page(value, asked.get("offset", 0), asked.get("limit"), fields, containing)


def _one_page(lines: list[str], offset: int) -> list[str]:
    end = offset + _PAGE
    return lines[offset:end] + ([f"… {len(lines) - end} more: ask again with offset {end}"] if end < len(lines) else [])


def summary(tool: Tool) -> str:
    """A tool in one line, which is often enough for a model to call it."""
    schema = tool.compact_schema
    required = schema.get("required", [])
    arguments = [*required, *(f"{name}?" for name in schema.get("properties", ()) if name not in required)]
    purpose = shorten(tool.shown_description.partition("\n")[0], 100)
    return f"{tool.name}({shorten(', '.join(arguments), 120)}): {purpose}"
