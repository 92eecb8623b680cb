"""The README and the docs, read as Markdown."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def code_spans(page):
    return [child.content for child in inline(page) if child.type == "code_inline"]


def sections(page):
    """Each heading's anchor, as GitHub makes it, with the tokens up to the next heading."""
    found, current = {}, []
    for index, token in enumerate(tokens(page)):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens(page)[index + 1].children)
            current = found.setdefault(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"), [])
        current.append(token)
    return found


def rows(section):
    """The source text of each cell, for the rows below the head of each table."""
    found, in_body = [], False
    for token in section:
        if token.type in ("tbody_open", "tbody_close"):
            in_body = token.type == "tbody_open"
        elif in_body and token.type == "tr_open":
            found.append([])
        elif in_body and token.type == "inline":
            found[-1].append(token.content)
    return found


def quoted(text):
    return re.findall(r"`([^`]+)`", text)
