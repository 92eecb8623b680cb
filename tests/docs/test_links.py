import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.manual import PAGES, ROOT, code_spans, inline, sections


def links(page):
    """Each relative link or image: as written, its file, and its anchor."""
    for child in inline(page):
        target = child.attrs.get("href") or child.attrs.get("src")
        if target and not (url := urlsplit(target)).scheme:
            path = (ROOT / page).parent / unquote(url.path) if url.path else ROOT / page
            yield target, path.resolve(), unquote(url.fragment)


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        target for target, path, anchor in links(page) if not path.exists() or (anchor and anchor not in sections(path))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [(ROOT / "README.md").resolve()]
    while waiting:
        reached.add(page := waiting.pop())
        waiting += [
            path for _, path, _ in links(page) if path.suffix == ".md" and path.exists() and path not in reached
        ]
    assert [page for page in PAGES if (ROOT / page).resolve() not in reached] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_source_file_that_is_named_exists(page):
    named = [span for span in code_spans(page) if re.fullmatch(r"[\w/]+/\w+\.py", span)]
    assert [name for name in named if not (ROOT / name).is_file()] == []
