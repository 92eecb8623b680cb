"""An answer's Markdown as a tree that a page can build without parsing HTML. No I/O.

A node is text, or `[tag, attributes, ...children]`. Raw HTML stays text. An image becomes a link, since loading it
would send its address, and whatever an injected instruction put there, to a stranger.
"""

import json
import re
from functools import cache
from typing import TYPE_CHECKING, Any

from discovery import exact_json

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Node = str | list[Any]

_LONGEST = 100_000
_ALWAYS_REDRAWN = 1000
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def json_block(text: str) -> str:
    """A JSON answer as Markdown. No line of indented JSON can close the fence."""
    indented = json.dumps(exact_json.loads(text), cls=exact_json.ExactEncoder, indent=2, ensure_ascii=False)
    return f"```json\n{indented}\n```"


class StreamedMarkdown:
    """One text as it grows. Blocks that are whole are not read again, so the cost follows the text's length."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._tail, self._drawn, self._blocks, self._length = "", 0, 0, 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._tail += text
        self._length += len(text)

    def so_far(self) -> dict[str, Any] | None:
        """The blocks that replace those from `keep` on. None while a long block has grown by too little."""
        size = len(self._tail)
        if size == self._drawn or self._length > _LONGEST or (size > _ALWAYS_REDRAWN and size < self._drawn * 1.1):
            return None
        self._tail = re.sub(r"\r\n|\r(?!$)", "\n", self._tail)
        tokens = _parser().parse(self._tail)
        update = {"keep": self._blocks, "blocks": _tree(tokens)}
        starts = [token.map[0] for token in tokens if token.level == 0 and token.nesting >= 0 and token.map]
        # The last block is unfinished, and may yet turn out to belong to the one before it, as a list's next item does.
        if len(starts) > 2:
            self._blocks += len(starts) - 2
            self._tail = self._tail.split("\n", starts[-2])[-1]
        self._drawn = len(self._tail)
        return update

    def whole(self) -> dict[str, Any] | None:
        if not (text := "".join(self._pieces)):
            return None
        return {"keep": 0, "blocks": _tree(_parser().parse(text)) if len(text) <= _LONGEST else [["p", {}, text]]}


def _tree(tokens: "list[Token]") -> list[Node]:
    open_nodes: list[list[Any]] = [[]]
    for token in tokens:
        if token.hidden:
            continue
        if token.nesting == 1:
            open_nodes[-1].append(node := _element(token))
            open_nodes.append(node)
        elif token.nesting == -1:
            open_nodes.pop()
        else:
            open_nodes[-1] += _leaves(token)
    return open_nodes[0]


def _element(token: "Token") -> list[Any]:
    if token.tag == "a":
        return _link(token.attrs["href"])
    attributes = {"start": token.attrs["start"]} if "start" in token.attrs else {}
    if "style" in token.attrs:
        attributes["align"] = str(token.attrs["style"]).removeprefix("text-align:")
    return [token.tag, attributes]


def _link(address: object) -> list[Any]:
    return ["a", {"href": address}] if _LINK.match(str(address)) else ["span", {}]


def _leaves(token: "Token") -> list[Node]:
    match token.type:
        case "inline":
            return _tree(token.children or [])
        case "fence" | "code_block":
            return [["pre", {}, token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "softbreak" | "hardbreak" | "hr":
            return [[token.tag, {}]]
        case "image":
            return [[*_link(token.attrs["src"]), token.content or str(token.attrs["src"])]]
    return [token.content] if token.content else []
