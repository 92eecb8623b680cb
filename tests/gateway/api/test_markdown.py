"""Markdown as a tree, whole and while it streams."""

import random

import pytest

from gateway.api import markdown
from gateway.api.markdown import StreamedMarkdown

BLOCKS = [
    "# Title",
    "Plain *and* **bold** `code`,\r\nwith a second line.",
    "- one\n- two\n\n- three\n  - inner",
    "3. third\n4. fourth",
    "| a | b |\n|:-:|--:|\n| 1 | 2 |",
    "```python\nx = 1\n\n\ny = 2\n```",
    "> quoted\n> twice",
    "Heading\n-------",
    "中文 ~~旧~~ https://example.com <b>bold</b>",
    "    indented",
]


def whole(text):
    streamed = StreamedMarkdown()
    streamed.add(text)
    return streamed.whole()["blocks"]


@pytest.mark.parametrize("seed", range(20))
def test_what_is_shown_while_it_streams_is_what_the_whole_gives(seed):
    chance, streamed, shown = random.Random(seed), StreamedMarkdown(), []
    text, at = "\n\n".join(chance.choices(BLOCKS, k=12)), 0
    while at < len(text):
        streamed.add(text[at : (at := at + chance.randint(1, 9))])
        if update := streamed.so_far():
            shown[update["keep"] :] = update["blocks"]
    assert shown == whole(text)


def test_foreign_markup_stays_text_and_an_image_is_only_a_link():
    assert whole("<script>x</script> ![a](https://e.example/p) [b](/relative) [c](javascript:x)") == [
        [
            *("p", {}, "<script>x</script> "),
            *(["a", {"href": "https://e.example/p"}, "a"], " ", ["span", {}, "b"], " [c](javascript:x)"),
        ]
    ]


@pytest.mark.parametrize("line", ["A paragraph.\n\n", "| 1 | 2 |\n"])
def test_the_text_that_is_parsed_grows_no_faster_than_the_answer(monkeypatch, line):
    parser, sizes = markdown._parser(), []
    monkeypatch.setattr(parser, "parse", lambda text, parse=parser.parse: sizes.append(len(text)) or parse(text))
    totals = []
    for lines in (200, 2000):
        streamed = StreamedMarkdown()
        for piece in ["| a | b |\n|-|-|\n", *[line] * lines]:
            streamed.add(piece)
            streamed.so_far()
        totals.append(sum(sizes) - sum(totals))
    assert totals[1] < 12 * totals[0]
