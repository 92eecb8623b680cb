import copy
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import discovery
from discovery import Options, SecurityScheme
from discovery.bundle import Bundle
from tests.discovery.documents import (
    TEXT,
    WHOLE,
    assert_accepted,
    catalog,
    fields,
    parameter,
    ref,
    sent,
    tool,
    valid,
)


@pytest.mark.parametrize(
    ("operation_id", "name"),
    [
        ("getHTTPServerURLs", "get_http_server_urls"),
        ("read_item_items__id__get", "read_item"),
        ("Items.list-all", "items_list_all"),
        ("getBooks_1", "get_items_id"),
        ("查询", "get_items_id"),
        (None, "get_items_id"),
    ],
)
def test_names(operation_id, name):
    (made,) = catalog({"/items/{id}": {"get": {"operationId": operation_id}}}, options=Options("shop_")).tools
    assert (made.name, made.short_name) == (f"shop_{name}", name)


def test_no_name_depends_on_order():
    paths = {f"/{path}": {"get": {"operationId": name}} for path, name in zip("abc", ["x", "x", "y" * 70], strict=True)}
    names = {made.path: made.name for made in catalog(paths).tools}
    assert names == {made.path: made.name for made in catalog(dict(reversed(paths.items()))).tools}
    assert len(set(names.values())) == 3
    assert all(re.fullmatch(r"\w{1,55}_[0-9a-f]{8}", name) for name in names.values())


def test_keys():
    names = ["id", "Date<", "a.b", "a-b", "2fa", "body"]
    made = tool(*map(parameter, names), parameter("id", "path"), path="/{id}", body={"type": "array"})
    keys = [re.sub(r"[0-9a-f]{8}$", "#", key) for key in made.schema["properties"]]
    assert keys == ["id", "id_query", "Date_lt", "a_b_#", "a_b_#", "_2fa", "body_query", "body"]
    assert made.aliases.keys() == {"Date<", "a.b", "a-b", "2fa"}
    assert made.body_keys == {"body"}


def test_credentials_and_transport_headers_are_not_offered():
    headers = [
        "x-api-key",
        "X_Agent_User",
        "Idempotency-Key",
        "X-HTTP-Method-Override",
        "X-Request-Id",
        "If-Match",
    ]
    components = {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}}
    operation = {"parameters": [parameter(name, "header") for name in headers]}
    made = catalog({"/": {"get": operation}}, components=components, security=[{"key": []}, {}])
    assert list(made.tools[0].schema["properties"]) == ["If_Match"]
    assert made.tools[0].security == (("key",), ())
    assert made.security_schemes == {"key": SecurityScheme("api_key", "header", "X-API-Key")}


@pytest.mark.parametrize(
    ("address", "root", "url"),
    [
        ("file:///a.json", {}, "/things"),
        ("file:///a.json", {"servers": [{"url": "/v1/"}]}, "/v1/things"),
        (
            "file:///a.json",
            {"servers": [{"url": "https://{h}.test", "variables": {"h": {"default": "a"}}}]},
            "https://a.test/things",
        ),
        (
            "file:///a.json",
            {"swagger": "2.0", "host": "a.test", "basePath": "/v1", "schemes": ["http"]},
            "http://a.test/v1/things",
        ),
        ("http://a.test/docs/a.json", {}, "http://a.test/things"),
        ("http://a.test/docs/a.json", {"servers": [{"url": "../v2"}]}, "http://a.test/v2/things"),
        ("http://a.test/a.json", {"servers": [{"url": "https://b.test/v1"}]}, "http://a.test/v1/things"),
        ("http://a.test/a.json", {"servers": [{"url": "https://{host}/v1"}]}, "http://a.test/v1/things"),
        (
            "http://a.test/a.json",
            {"servers": [{"url": "/v1"}], "options": Options(base_url="http://c.test/x/")},
            "http://c.test/x/things",
        ),
    ],
)
def test_address(address, root, url):
    assert sent(tool(address=address, **root), {}).url == url


def test_a_fault_costs_a_warning_or_one_operation():
    lenient = [parameter("a", schema=ref("Gone")), parameter("b", schema=TEXT | {"pattern": "("})]
    made = catalog({"/a": {"get": {"parameters": lenient}, "put": {"requestBody": ref("Gone")}}, "/{b": {"get": {}}})
    assert valid(made.tools[0], {"a": 1, "b": "x"})
    assert [(skipped.method, skipped.path) for skipped in made.skipped] == [("PUT", "/a"), ("GET", "/{b")]
    assert ["Gone" in made.warnings[0], "pattern" in made.warnings[1]] == [True, True]


def test_references_are_relative_to_their_file():
    documents = {
        "file:///api.json": {"openapi": "3.0.0", "paths": {"/a": {"$ref": "parts/a.json"}}},
        "file:///parts/a.json": {"get": {"parameters": [parameter("n", schema={"$ref": "types.json#/N"})]}},
        "file:///parts/types.json": {"N": {"$ref": "#/M"}, "M": WHOLE},
    }
    (made,) = discovery.build(Bundle("file:///api.json", documents)).tools
    assert (valid(made, {"n": 1}), valid(made, {"n": "x"})) == (True, False)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (ref("N") | {"nullable": True}, None, "x"),
        ({"type": "integer", "x-nullable": True, "maximum": "5", "exclusiveMaximum": True}, None, 5),
        ({"type": "string", "enum": [1, 2]}, "1", 1),
        ({"type": "array", "items": TEXT, "enum": ["a"]}, ["a"], ["b"]),
        (fields("$ref", **{"$ref": WHOLE}), {"$ref": 1}, {"$ref": "x"}),
        ({"allOf": [ref("Needs"), fields(id=WHOLE | {"readOnly": True})]}, {"name": "n"}, {}),
        ({"oneOf": [TEXT | {"enum": ["now"]}, TEXT | {"format": "date-time"}]}, "now", 1),
        ({"oneOf": [fields("a", a=TEXT), fields(b=TEXT)]}, {"a": "x"}, {"a": 1, "b": 1}),
        ({"oneOf": [fields("a"), fields("b")]}, {"a": 1}, {"a": 1, "b": 1}),
        (ref("Loop"), "x", 1),
        (ref("Self"), "x", 1),
    ],
)
def test_schemas(schema, good, bad):
    schemas = {"N": WHOLE, "Needs": fields("id", "name", name=TEXT)}
    schemas |= {"Loop": {"allOf": [ref("Loop"), TEXT]}, "Self": TEXT | {"anyOf": [ref("Self"), TEXT]}}
    made = tool(body=fields(value=schema), schemas=schemas)
    assert (valid(made, {"value": good}), valid(made, {"value": bad})) == (True, False)


@pytest.mark.parametrize("listed", [{}, {"oneOf": [ref("Cat"), ref("Dog")]}])
def test_discriminator_picks_the_branch(listed):
    discriminator = {"propertyName": "kind", "mapping": {"cat": "Cat", "dog": ref("Dog")["$ref"]}}
    schemas = {
        "Pet": fields("kind", kind=TEXT) | {"discriminator": discriminator} | listed,
        "Cat": {"allOf": [ref("Pet"), fields(lives=WHOLE)]},
        "Dog": {"allOf": [ref("Pet"), fields(breed=TEXT)]},
    }
    made = tool(body=ref("Pet"), schemas=schemas)
    assert valid(made, {"body": {"kind": "cat", "lives": 9}})
    assert not valid(made, {"body": {"kind": "cat", "lives": "many"}})
    assert not valid(made, {"body": {"kind": "fox"}})
    shown = made.compact_schema["properties"]["body"]["anyOf"]
    assert [branch["properties"]["kind"]["enum"] for branch in shown] == [["cat"], ["dog"]]


def test_large_definitions_shrink_and_keep_what_is_required():
    wide = {f"field_{n}": TEXT | {"description": "说明" * 300} for n in range(900)}
    made = tool(body=fields("field_899", **wide))
    assert "field_899" in made.compact_schema["properties"]
    assert valid(made, {"field_898": "x", "field_899": "x"})
    assert_accepted(made.renamed("n" * 64, "长" * 9000))


def test_long_counts_are_shown_in_words_and_still_validate():
    tags = {"type": "array", "maxItems": 2000, "items": TEXT | {"minLength": 1, "maxLength": 50_000}}
    made = tool(body=fields(tags=tags))
    items = {"type": "string", "minLength": 1, "description": "At most 50000 characters."}
    shown = {"type": "array", "items": items, "description": "At most 2000 items."}
    assert made.compact_schema["properties"]["tags"] == shown
    assert valid(made, {"tags": ["a" * 50_000]})
    assert not valid(made, {"tags": ["a" * 50_001]}) and not valid(made, {"tags": ["a"] * 2001})


def test_choices_that_multiply_stay_cheap():
    schemas = {f"S{n}": {"anyOf": [ref(f"S{n + 1}"), ref(f"S{n + 1}")]} for n in range(40)} | {"S40": TEXT}
    assert tool(body=ref("S0"), schemas=schemas).compact_schema["required"] == ["body"]


def test_fingerprint_follows_behaviour_not_wording():
    def fingerprint(schema=TEXT, **more):
        return tool(parameter("q", schema=fields(a=ref("S")), **more), schemas={"S": schema}).fingerprint

    assert fingerprint() == fingerprint(TEXT | {"description": "new"}, description="new")
    changed = [fingerprint(WHOLE), fingerprint(explode=False), fingerprint(required=True), fingerprint()]
    assert len(set(changed)) == 4


def test_fingerprint_is_the_same_in_another_process():
    code = "from tests.discovery.documents import *; print(tool(body=fields(a=TEXT), bound='abc').fingerprint)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    assert printed.strip() == tool(body=fields(a=TEXT), bound="abc").fingerprint


def test_response():
    content = {
        "text/csv": {},
        "application/json": {"schema": ref("T"), "examples": {"a": {"value": {"id": 1}}}},
    }
    schemas = {"T": fields(id=WHOLE | {"readOnly": True}, secret=TEXT | {"writeOnly": True})}
    responses = {"404": {}, "202": {}, "201": {"content": content}}
    (made,) = catalog({"/": {"get": {"responses": responses}}}, schemas=schemas).tools
    assert (made.response.status, made.response.example) == (201, {"id": 1})
    assert made.response.schema == {"type": "object", "properties": {"id": WHOLE}}
    assert made.request({}).headers == (("Accept", "application/json"),)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("version", ["openapi", "swagger"])
def test_no_damage_to_a_document_breaks_the_build(version):
    pet = fields(
        "a",
        a=TEXT | {"enum": ["x"], "pattern": "x", "format": "binary"},
        b={"type": "array", "items": ref("Cat")},
    )
    pet |= {
        "discriminator": {"propertyName": "a", "mapping": {"x": "Cat"}},
        "oneOf": [ref("Cat")],
        "not": WHOLE,
    }
    content = {"content": {"multipart/form-data": {"schema": ref("Pet"), "encoding": {"a": {"style": "form"}}}}}
    parameters = [
        parameter("id", "path", WHOLE | {"minimum": 1}),
        parameter("f", "formData", type="array", items=TEXT),
    ]
    operation = {"operationId": "a", "tags": ["t"], "parameters": parameters, "requestBody": content}
    operation |= {"responses": {"200": content}, "security": [{"k": []}], "consumes": ["text/plain"]}
    schemas = {"Pet": pet, "Cat": {"allOf": [ref("Pet"), fields(user=TEXT)], "nullable": True}}
    document = {version: "3", "paths": {"/{id}": {"post": operation}}, "host": "a.test", "schemes": ["http"]}
    document |= {"servers": [{"url": "http://{h}", "variables": {"h": {"default": "a.test"}}}]}
    document |= {"components": {"schemas": schemas, "securitySchemes": {"k": {"type": "oauth2", "flows": {}}}}}
    junk = [
        None,
        True,
        False,
        -1,
        "",
        "x",
        "http://[",
        "//a:b",
        [],
        [None],
        [[]],
        {},
        {"$ref": "#"},
        ref("Pet"),
    ]
    chance = random.Random(1)
    for _ in range(600):
        damaged = copy.deepcopy(document)
        for holder, key in chance.sample(list(slots(damaged)), 3):
            holder[key] = copy.deepcopy(chance.choice(junk))
        address = chance.choice(["file:///a.json", "http://a.test/a.json"])
        made = discovery.build(Bundle(address, {address: damaged}), Options(bound=frozenset({"user"})))
        assert made.tools or made.skipped or made.warnings
        for each in made.tools:
            assert_accepted(each)
            assert each.fingerprint
            assert each.response is None or isinstance(each.response.schema, dict | None)
