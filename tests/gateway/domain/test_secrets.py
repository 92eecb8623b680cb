"""Finding the value of a secret argument where a reply repeats it."""

import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest

from gateway.domain.secrets import Secrets
from tests.support.accounts import VALUE


def test_a_short_value_is_scrubbed_only_as_a_whole_word():
    name = Secrets("salt").placeholder("1234")
    scrubbed = Secrets("salt", {name: "1234"}).scrub({"id": "A912345", "error": "密码1234不对", "pin": 1234})
    assert scrubbed == {"id": "A912345", "error": f"密码{name}不对", "pin": name}


@pytest.mark.parametrize("value", [VALUE, "it's (a/b)*~<\\\\é😀>%41\n", "口令'7", "4821"])
def test_an_echo_is_found_however_its_encoder_escapes(value):
    encoders = [
        lambda it: re.sub("%..", lambda escape: escape[0].lower(), quote_plus(it)),
        lambda it: quote(it, safe="!*'()"),
        lambda it: quote(quote(it, safe="")),
        lambda it: json.dumps(it).replace("&", r"\u0026").replace("/", r"\/").replace("<", r"\u003C"),
        lambda it: json.dumps(json.dumps(it)),
        lambda it: html.escape(it).replace("&quot;", "&#34;").replace("&#x27;", "&#039;"),
        lambda it: it.encode("ascii", "xmlcharrefreplace").decode(),
        lambda it: it.encode().decode("latin-1"),
        lambda it: repr(it.encode()),
    ]
    for encode in encoders:
        before, _, after = encode("a b: MARK!").partition("MARK")
        if value == "4821" and "%2520" in before:
            continue  # Escaped twice, the space ends in a digit, so the PIN is no whole word.
        scrubbed = Secrets("salt", {"[it]": value}).scrub(encode(f"a b: {value}!"))
        assert scrubbed[2:-1] == f"{before}[it]{after}"[2:-1]


def test_a_long_value_is_found_beside_a_short_one():
    assert Secrets("salt", {"[a]": VALUE * 50, "[b]": "4821"}).scrub(f"4821 {quote(VALUE * 50)}") == "[b] [a]"


def test_a_numeric_pin_is_found_as_text_and_as_any_kind_of_number():
    assert Secrets("salt", {"[it]": 4821}).scrub([4821.0, "pin=4821", 48210]) == ["[it]", "pin=[it]", 48210]
