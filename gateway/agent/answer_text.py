"""Finds the JSON answer in a model's text, as it streams and once it is whole. No I/O."""

import re
from collections.abc import Iterator, Sequence
from copy import copy

import parsing
from gateway.runs.answers import Json, compiled, valid_json

# In a sentence, `[1]` is a citation. A list of plain values counts only at the start of a line or after a colon.
_OPENING = re.compile(
    r"""\{(?=\s*(?:["'}]|\w+\s*:))|\[(?=\s*["'{\[])"""
    r"|(?:^|(?<=[:\uff1a]))[ \t]{0,8}\[(?=\s*(?:[-\d\]]|true|false|null))",
    re.MULTILINE,
)
_MARKS = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[{}\[\]]""", re.DOTALL)
_FENCED = re.compile(r"^```[a-z5]*[ \t\r]*\n((?:(?!```).)*+)```", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_ONE_STRING = re.compile(r'\s*"(?:[^"\\]|\\.)*+"\s*', re.DOTALL)
_NO_PROSE = re.compile(r"\s*(?:```\w*\s*)?")
_AFTER_A_CLOSER = re.compile(r"(?<=[}\]])")
_LONGEST_INTRODUCTION = 2000


def find_answer(schemas: Sequence[Json], text: str) -> str | parsing.InvalidCall:
    """The one value in the text as valid JSON, or what is wrong. A part of a larger value is never taken."""
    found = [it for it in _values(text) if _may_open(schemas[0], it[0])]
    if not found or _ONE_STRING.fullmatch(text):
        found = [it.strip() for it in _FENCED.findall(text)] or [text]
        if found[0].lstrip()[:1].isalpha() and schemas[0].get("type") in ("object", "array"):
            return parsing.InvalidCall("", "the text holds no JSON value of the type that the schema asks for")
    if len(set(found)) > 1:
        return parsing.InvalidCall("", "there is more than one JSON value")
    try:
        return valid_json(schemas, found[0])
    except parsing.InvalidCall as error:
        return copy(error)


def _values(text: str) -> Iterator[str]:
    """The outermost objects and arrays. One that never closes runs to the end."""
    end = 0
    while opening := _OPENING.search(text, end):
        start, end, depth = opening.end() - 1, len(text), 0
        for mark in _MARKS.finditer(text, start):
            depth += (mark[0] in "{[") - (mark[0] in "}]")
            if not depth:
                end = mark.end()
                break
        # What goes on with a comma and a key was closed too early, and the rest of it must not be lost.
        end = len(text) if text[end : end + 40].lstrip().startswith((',"', ', "', "}", "]")) else end
        yield text[start:end]


def _may_open(schema: Json, bracket: str) -> bool:
    try:
        compiled(schema).parser().feed(bracket)
    except parsing.InvalidCall:
        return False
    return True


class AnswerWatch:
    """Follows a turn's text for an error that nothing can mend. Where tools are offered, prose may lead to a call."""

    def __init__(self, schema: Json, offers_tools: bool) -> None:
        self._schema, self._offers_tools = schema, offers_tools
        self.restart()

    def restart(self) -> None:
        self.error: parsing.InvalidCall | None = None
        self._head = ""
        self._parser: parsing.Parser | None = None
        self._is_over = False

    def feed(self, text: str) -> bool:
        """False at the first fatal error."""
        if self._is_over:
            return True
        if self._parser is None:
            text = self._from_opening(text)
        try:
            # Prose may follow the value, even in the same piece.
            for piece in _AFTER_A_CLOSER.split(text):
                if self._parser and not self._parser.complete:
                    self._parser.feed(piece)
        except parsing.InvalidCall as error:
            self.error = copy(error)  # Without its traceback, which would be a reference cycle.
        return self.error is None

    def _from_opening(self, text: str) -> str:
        self._head = head = self._head + text
        if not (opening := _OPENING.search(head)):
            self._is_over = len(head) > _LONGEST_INTRODUCTION
            return ""
        before, value = head[: opening.end() - 1], head[opening.end() - 1 :]
        after_prose = not self._offers_tools and '"' not in before and _may_open(self._schema, value[0])
        if after_prose or _NO_PROSE.fullmatch(before):
            self._parser = compiled(self._schema).parser()
        self._is_over = self._parser is None
        return value
