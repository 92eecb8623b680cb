"""How a text may look when a service repeats it: as it is, or escaped for a URL, JSON or HTML."""

import html
import json
import re
from collections.abc import Sequence
from urllib.parse import quote, quote_plus

from gateway.domain.text import json_text

SHORTEST_INSIDE_A_WORD = 8
# A pattern for each character is slow to compile for much text, such as a script or a key file.
_MOST_BY_CHARACTER = 512
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"
_WORD_END = r"(?![A-Za-z0-9])"
_ALSO = {" ": r"\+", "'": "&apos;", "\n": r"\\{0,2}n", "\r": r"\\{0,2}r", "\t": r"\\{0,2}t"}


def echoes_of(texts: Sequence[str]) -> str:
    """A pattern that has one group for each text, in their order. The group that took part tells which was found."""
    is_little = sum(map(len, texts)) <= _MOST_BY_CHARACTER
    # The groups are empty and come last, since entering one at every position would cost more than the search.
    return "|".join(f"{_bounded(it, _any_spelling(it) if is_little else _usual_spellings(it))}()" for it in texts)


def _bounded(text: str, pattern: str) -> str:
    """A short text counts only as a whole word, or a PIN would spoil every id that has its digits."""
    if len(text) >= SHORTEST_INSIDE_A_WORD:
        return pattern
    start = f"(?={text[0]}){_WORD_START}" if _is_plain(text[0]) else ""
    return start + pattern + (_WORD_END if _is_plain(text[-1]) else "")


def _any_spelling(text: str) -> str:
    """Encoders disagree on which characters to escape, and how."""
    return "".join(map(_character, re.findall(r"\\+|.", text, re.DOTALL)))


def _is_plain(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _character(it: str) -> str:
    """Or a run of backslashes, which is taken whole so that matching never backtracks through it."""
    if _is_plain(it):
        return it
    if it[0] == "\\":
        return rf"(?:\\|%(?:25)?5[Cc]){{{len(it)},{4 * len(it)}}}+"
    data, code, units = it.encode(errors="surrogatepass"), ord(it), it.encode("utf-16-be", "surrogatepass")
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(rf"\\{{0,2}}u{unit}" for unit in units.hex(" ", 2).split()),
        "".join(rf"\\{{0,2}}x{byte:02x}" for byte in data),
        f"&#0{{0,2}}{code};|&#x0{{0,2}}{code:x};",
    ]
    # Servers that expect Latin-1 show each byte of UTF-8 as a character.
    others = {html.escape(it), data.decode("latin-1")} - {it}
    forms = [f"(?i:{'|'.join(escapes)})", *map(re.escape, sorted(others)), *filter(None, [_ALSO.get(it)])]
    slashes = r"\\{0,3}" if it in "\"'/" else ""
    return f"(?:{'|'.join(forms)}|{slashes}{re.escape(it)})"


def _usual_spellings(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    escaped = {json.dumps(text)[1:-1], json_text(text)[1:-1], repr(text)[1:-1], html.escape(text)}
    spellings = sorted({text, quote(data), quote(data, safe=""), quote_plus(data), *escaped}, key=len, reverse=True)
    return f"(?:{'|'.join(map(re.escape, spellings))})"
