"""Slips made in typing or pasting a file, which a parser's own message would not name.

Each cause is the rest of a sentence that starts with the line's number.
"""

import re

_SPACES = "\u00a0\u2007\u202f\u3000"
_SPACE = f"[{_SPACES}]"
_ODD_SPACE = "has a no-break or full-width space; use a plain one"
_FENCE = "is a Markdown fence; remove it, and any text outside it"
_COMMENT = "is a comment of a kind that neither JSON nor YAML has; remove it"
_BARE_VARIABLE = 'has a variable inside braces or brackets; put the whole value in quotes, as in "${NAME}"'

_FENCE_LINE = re.compile(r"^(?:```|~~~)", re.MULTILINE)
_YAML_LINES = {
    r" *(?:- *)?\t\s*\S": "is indented with a tab; use spaces",
    r"\s*```": _FENCE,
    r"\s*/[/*]": _COMMENT,
    rf"(?:[ -]*|[^:]*: *){_SPACE}|.*{_SPACE}\s*$": _ODD_SPACE,
    r"[^:]*\uff1a": "has a full-width colon; use a plain one",
}
_JSON_PLACES = {
    r"//|/\*|#": "has a comment, which JSON does not allow; remove it",
    r"```|~~~": _FENCE,
    _SPACE: _ODD_SPACE,
    "[\u201c\u201d]": 'has a curly quote; use a plain "',
}
# A list's item or a mapping's entry that the wrong space has turned into text.
_STRUCTURE = re.compile(rf"[ {_SPACES}]*(?:-|[\w$/][\w$/{{}}.+-]*:){_SPACE}|{_SPACE}[ {_SPACES}]*- ", re.ASCII)
_PROSE = frozenset({"description", "summary", "title", "example", "prompt", "text", "reply"})


def in_yaml(text: str, line: int) -> tuple[int, str] | None:
    """The likely cause of an error at this line, and its own line. The parser often gives up a little after it."""
    if fence := _FENCE_LINE.search(text):
        return text.count("\n", 0, fence.start()) + 1, _FENCE
    lines = enumerate(text.split("\n", line)[:line], 1)
    nearby = [(number, written) for number, written in lines if written.strip(" \r")[:1] not in ("", "#")][-3:]
    for number, written in reversed(nearby):
        for pattern, cause in _YAML_LINES.items():
            if re.match(pattern, written):
                return number, cause
    return None


def in_flow(text: str, line: int, column: int) -> tuple[int, str] | None:
    """The same for an error at the brace of `${NAME}`, which ends an unquoted value inside `{...}` or `[...]`."""
    written = "".join(text.split("\n", line)[line - 1 : line])
    return (line, _BARE_VARIABLE) if written[: column + 1].endswith("${") else None


def in_json(text: str, position: int) -> str | None:
    """The cause of an error at this character, if it is a known one."""
    if text[position : position + 1] in ("}", "]") and text[:position].rstrip().endswith(","):
        return "closes an object or a list after a comma, which JSON does not allow; remove the comma"
    return next((cause for start, cause in _JSON_PLACES.items() if re.compile(start).match(text, position)), None)


def in_key(key: str) -> str | None:
    """What is wrong with an unquoted key that YAML accepts, but that nobody means."""
    if key.startswith(("// ", "/* ")):
        return _COMMENT
    return _ODD_SPACE if not key.isascii() and (key[0] in _SPACES or _STRUCTURE.match(key)) else None


def in_value(value: str, key: str | None, strict: bool) -> str | None:
    """The same for an unquoted value. A stray space in a name is refused only with `strict`, and never in prose."""
    if value.isascii() or key in _PROSE:
        return None
    word = value.strip(_SPACES + " ")
    padded = word != value and (strict or word in ("", "true", "false"))
    return _ODD_SPACE if padded or _STRUCTURE.match(value) else None
