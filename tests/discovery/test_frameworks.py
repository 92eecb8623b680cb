"""Documents of the shapes that web frameworks emit."""

import json

import pytest

from discovery import InvalidArgument, Options
from tests.discovery.documents import TEXT, WHOLE, catalog, fields, parameter, sent, tool, valid

KEYED = Options(credentials=frozenset({("query", "api_key")}))


def offering(schema, *media_types, options=None):
    body = {"content": {name: {"schema": schema} for name in media_types}}
    return catalog({"/things": {"patch": {"requestBody": body}}}, options=options).tools[0]


@pytest.mark.parametrize(
    "wrap", [lambda s: s, lambda s: {"allOf": [s]}, lambda s: {"oneOf": [s, fields("n", n=WHOLE)]}]
)
def test_a_credential_in_a_spread_object_is_not_offered(wrap):
    made = tool(parameter("filter", schema=wrap(fields("API_KEY", "q", API_KEY=TEXT, q=TEXT))), options=KEYED)
    assert "API_KEY" not in json.dumps([made.schema, made.compact_schema])
    assert sent(made, {"filter": {"q": "a"}}).target == "/things?q=a"
    with pytest.raises(InvalidArgument, match="set by the gateway"):
        made.request({"filter": {"q": "a", "API_KEY": "mine"}})


def test_a_deep_object_may_have_a_field_named_like_a_credential():
    made = tool(parameter("f", schema=fields(api_key=TEXT), style="deepObject"), options=KEYED)
    assert "api_key" in made.compact_schema["properties"]["f"]["properties"]


def test_springdoc_pageable_may_be_empty():
    made = tool(parameter("pageable", schema=fields(page=WHOLE), required=True))
    assert sent(made, {"pageable": {}}).target == "/things"


@pytest.mark.parametrize("path", ["/things/:id", "/things/:id?", "/things/<id>", "/things/<int:id>"])
def test_a_routers_own_placeholder_is_filled(path):
    assert sent(tool(parameter("id", "path", WHOLE), path=path), {"id": 7}).target == "/things/7"


def test_a_colon_that_names_no_parameter_stays():
    made = tool(parameter("id", "path"), path="/:all/{id}:id")
    assert sent(made, {"id": "7"}).target == "/:all/7:id"


def test_a_path_parameter_in_another_case_keeps_its_schema():
    made = tool(parameter("Id", "path", WHOLE), path="/things/{id}")
    assert sent(made, {"id": 7}).target == "/things/7"
    assert not valid(made, {"id": "seven"})


def test_swashbuckle_json_patch_goes_as_a_patch_and_cannot_reach_a_bound_field():
    steps = {"type": "array", "items": fields(op=TEXT, path=TEXT, value={})}
    types = ("application/json-patch+json", "application/json", "text/json")
    made = offering(steps, *types, options=Options(bound=frozenset({"owner"})))
    assert ("Content-Type", types[0]) in sent(made, {"body": [{"op": "remove", "path": "/note"}]}).headers
    with pytest.raises(InvalidArgument):
        made.request({"body": [{"op": "remove", "path": "/owner"}]})
    assert ("Content-Type", types[1]) in sent(offering(fields(a=TEXT), *types), {"a": "x"}).headers


def test_drf_fields_can_be_cleared_beside_a_file_field():
    image = {"type": "string", "format": "binary", "nullable": True}
    made = offering(
        fields(image=image, tags={"type": "array", "items": TEXT}), "application/json", "multipart/form-data"
    )
    assert sent(made, {"image": None, "tags": []}).body == b'{"image":null,"tags":[]}'
    assert b'filename="image"' in sent(made, {"image": "aGk="}).body
    with pytest.raises(InvalidArgument, match="/tags: cannot be null or empty"):
        made.request({"image": "aGk=", "tags": []})


@pytest.mark.parametrize(
    ("host", "scheme"), [("localhost:8080", "http"), ("localhost:8443", "https"), ("a.test", "https")]
)
def test_a_swagger_host_without_schemes(host, scheme):
    assert tool(swagger="2.0", host=host).base_url == f"{scheme}://{host}"
