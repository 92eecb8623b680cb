import pytest

from discovery.sources import Access, SourceError, parse_text, read
from tests.support.shared import SHARED, needs_shared

DOCUMENT = """
openapi: 3.1.0
tags: [a, b, a, c]
paths:
  /a: {get: &get {summary: old, tags: [x]}, post: {x-internal: true}}
  /b: {get: *get}
"""


@pytest.fixture
def apply(write):
    def apply(*actions, **fields):
        overlay = write("overlay.json", {"overlay": "1.2.0", "actions": actions, **fields})
        bundle = read(write("api.yaml", DOCUMENT), Access(overlays=[overlay]))
        return bundle.documents[bundle.root], bundle

    return apply


@needs_shared
def test_the_compliant_sets():
    outputs = list((SHARED / "corpus/oas-examples/overlay-compliant-sets").glob("*/output.yaml"))
    assert len(outputs) >= 8
    for output in outputs:
        bundle = read(output.with_name("openapi.yaml"), Access(overlays=[output.with_name("overlay.yaml")]))
        assert bundle.documents[bundle.root] == parse_text(output.read_bytes(), "output"), output


def test_updates_merge_append_and_replace_in_one_place(apply):
    document, _ = apply(
        {"target": "$.paths['/a'].get", "update": {"tags": ["y"]}},
        {"target": "$.paths['/a'].get.tags", "update": "z"},
        {"target": "$.paths['/a'].get.summary", "update": "new"},
    )
    assert document["paths"]["/a"]["get"] == {"summary": "new", "tags": ["x", "y", "z"]}
    assert document["paths"]["/b"]["get"] == {"summary": "old", "tags": ["x"]}


@pytest.mark.parametrize("target", ["$.tags[?@ == 'a']", "$.tags[0,2,0]", "$.tags[-2,0]"])
def test_removing_several_items(apply, target):
    assert apply({"target": target, "remove": True})[0]["tags"] == ["b", "c"]


@pytest.mark.parametrize("test", ["@['x-internal'] == true", "(@.x-internal)"])
def test_hiding_by_extension(apply, test):
    assert list(apply({"target": f"$.paths.*[?{test}]", "remove": True})[0]["paths"]["/a"]) == ["get"]


def test_copy_and_reusable_actions(apply):
    document, _ = apply(
        {"target": "$.paths['/b']", "copy": "$.paths['/a']"},
        {"target": "$.paths['/a']", "$ref": "#/components/actions/a~1b"},
        components={"actions": {"a/b": {"fields": {"remove": True}}}},
    )
    assert document["paths"] == {"/b": {"get": {"summary": "old", "tags": ["x", "x"]}, "post": {"x-internal": True}}}


def test_a_target_that_matches_nothing_is_a_warning(apply):
    (warning,) = apply({"target": "$.paths['/gone']", "remove": True})[1].warnings
    assert warning.endswith("action 1: the target $.paths['/gone'] matches nothing")


def test_references_that_an_overlay_adds_are_read(apply, write):
    added = write("c.json", {"get": {}})
    assert added.as_uri() in apply({"target": "$.paths", "update": {"/c": {"$ref": "c.json"}}})[1].documents


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"remove": True}, "needs a 'target'"),
        ({"target": "$.paths[", "remove": True}, "not valid JSONPath"),
        ({"target": "$.tags", "remvoe": True}, "'remvoe' is not a field"),
        ({"target": "$.tags", "remove": "false"}, "true or false"),
        ({"target": "$", "remove": True}, "whole document"),
        ({"target": "$.openapi", "remove": True}, "after its overlays"),
        ({"target": "$", "update": {"tags": "a"}}, "different kinds"),
        ({"target": "$.tags", "copy": "$.tags.*"}, "selects 4"),
        ({"target": "$", "$ref": "#/components/actions/none"}, "not a reusable action"),
    ],
)
def test_a_faulty_action_fails_the_read(apply, action, message):
    with pytest.raises(SourceError, match=message):
        apply(action)
