"""A service's error, made short and free of stack traces."""

import html
import re
from typing import Any

from gateway.results.cutting import fit

_TOKENS = 500
_LONGEST_TEXT_READ = 100_000
_TRACE_KEYS = re.compile(r"(stack_?)?trace(_?string)?|stack|traceback|backtrace|frames|stack_entries", re.IGNORECASE)
_FRAME = re.compile(
    r"""\s+at\s(?:\S.*(?::\d+\)?|:line\ \d+|\((?:<anonymous>|native)\))$|[^\s(]+\()    # Java, JavaScript, .NET
    | \s*\.\.\.\ \d+\ (?:more|common)
    | \s*File\ "[^"]*",\ line\ \d+            # Python
    | \s*Traceback\ \(most\ recent
    | \s*\#\d+\ (?:/|\{main\})                # PHP
    | \s*(?:from\ )?\S+\.(?:go|rb):\d+        # Go, Ruby
    | goroutine\ \d+\ \[ | \S+\(0x[0-9a-f]+ | Stack\ trace:
    """,
    re.VERBOSE,
)
_MARKUP = re.compile(r"<(script|style|pre)\b[^<]*(?:<(?!/?\1)[^<]*){0,200}</\1>|<[^<>]*>", re.IGNORECASE)


def short_error(body: Any) -> Any:
    return fit(_without_traces(fit(body, 50 * _TOKENS)[0] if isinstance(body, list | dict) else body), _TOKENS)[0]


def _without_traces(value: Any) -> Any:
    if isinstance(value, str):
        return _plain(value[:_LONGEST_TEXT_READ])
    if isinstance(value, list):
        return [_without_traces(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_traces(item) for key, item in value.items() if not _is_trace(key, item)}
    return value


def _is_trace(key: str, value: Any) -> bool:
    # A one-word `trace` is an id, which the service's owner will ask for.
    return bool(_TRACE_KEYS.fullmatch(key)) and (isinstance(value, list) or (isinstance(value, str) and " " in value))


def _plain(text: str) -> str:
    if re.match(r"\s*<(!doctype html|html)", text, re.IGNORECASE):
        # Several frameworks put the message in the first line of a `pre`, and the trace after it.
        text = re.sub(r"<pre\b[^<>]{0,200}>([^<\n]*)", r"\n\1<pre>", text, count=1, flags=re.IGNORECASE)
        text = html.unescape(_MARKUP.sub("\n", text))
        text = "\n".join(line.rstrip() for line in text.splitlines() if line.strip())
    kept, in_trace = [], False
    for line in text.split("\n"):
        # Python follows a frame with its source line, indented.
        in_trace = bool(_FRAME.match(line.rstrip()[:1000])) or (in_trace and line[:1].isspace())
        if not in_trace:
            kept.append(line)
    return "\n".join(kept)
