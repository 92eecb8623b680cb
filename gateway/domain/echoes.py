"""How a text may look when a service repeats it: as it is, or escaped for a URL, JSON or HTML."""

import html
import json
import re
from urllib.parse import quote, quote_plus

from gateway.domain.text import json_text

SHORTEST_INSIDE_A_WORD = 8
# A pattern for each character is slow to compile for a long text, such as a script or a key file.
_LONGEST_BY_CHARACTER = 128
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"
_WORD_END = r"(?![A-Za-z0-9])"
_ALSO = {" ": r"\+", "'": "&apos;", "\n": r"\\{0,2}n", "\r": r"\\{0,2}r", "\t": r"\\{0,2}t"}


def echo_of(text: str) -> str:
    """A pattern with no groups. A short text counts only as a whole word, or a PIN would spoil ids with its digits."""
    if len(text) > _LONGEST_BY_CHARACTER:
        return "|".join(map(re.escape, _usual_spellings(text)))
    # Encoders disagree on which characters to escape, and how.
    pattern = "".join(map(_character, re.findall(r"\\+|.", text, re.DOTALL)))
    if len(text) >= SHORTEST_INSIDE_A_WORD:
        return pattern
    return (_WORD_START if _is_plain(text[0]) else "") + pattern + (_WORD_END if _is_plain(text[-1]) else "")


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


def _usual_spellings(text: str) -> list[str]:
    data = text.encode(errors="backslashreplace")
    escaped = {json.dumps(text)[1:-1], json_text(text)[1:-1], repr(text)[1:-1], html.escape(text)}
    return sorted({text, quote(data), quote(data, safe=""), quote_plus(data), *escaped}, key=len, reverse=True)
