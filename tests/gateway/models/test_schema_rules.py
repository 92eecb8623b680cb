"""The rules that each provider has for a tool's schema, held against every tool of the public documents."""

import json
import re
from random import Random

import pytest

import discovery
from discovery.compact import long_counts
from discovery.shapes import Definitions
from gateway.models.subset import as_offered, read_back
from gateway.models.tools import function
from gateway.models.types import AssistantTurn, ModelCall, Prompt, ToolSpec
from gateway.settings.models import Quirks
from tests.discovery.generating import generate
from tests.support.shared import SHARED, needs_shared

GEMINI_KEYWORDS = {
    "string": {"enum", "pattern", "minLength", "maxLength"},
    "integer": {"minimum", "maximum"},
    "number": {"minimum", "maximum"},
    "boolean": set(),
    "array": {"items", "minItems", "maxItems"},
    "object": {"properties", "required"},
}


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
        branches = [it for key in ("anyOf", "oneOf", "allOf") for it in schema.get(key, ())]
        below = [schema.get("items"), schema.get("additionalProperties"), *schema.get("properties", {}).values()]
        for child in (*branches, *below):
            yield from nodes(child)


def hold_to_shared_rules(name, schema):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name)
    assert not any(map(long_counts, nodes(schema)))
    assert schema["type"] == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not"}


def hold_to_openai(tool):
    offered = function(tool, Quirks(max_description=1024))
    hold_to_shared_rules(offered["name"], offered["parameters"])
    assert len(offered["description"]) <= 1024
    for node in nodes(offered["parameters"]):
        assert "array" not in node.get("type", ()) or isinstance(node["items"], dict)


def hold_to_anthropic(tool):
    offered = function(tool, Quirks(), "input_schema")
    hold_to_shared_rules(offered["name"], offered["input_schema"])
    assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key) for key in offered["input_schema"]["properties"])


def hold_to_gemini(tool):
    schema = function(tool, Quirks(schema_subset=True)).get("parameters")
    if schema is None:
        assert not tool.parameters.get("properties")
        return
    hold_to_shared_rules(tool.name, schema)
    assert list(schema["properties"]) == list(tool.parameters["properties"])
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", key) for key in schema["properties"])
    for node in nodes(schema):
        if "anyOf" in node:
            assert list(node) == ["anyOf"] and all("type" in branch for branch in node["anyOf"])
            continue
        assert node.keys() <= {"type", "description", "nullable", *GEMINI_KEYWORDS[node["type"]]}
        assert node["type"] != "object" or node["properties"]
        assert node["type"] != "array" or node["items"]
        assert set(node.get("required", ())) <= set(node.get("properties", ()))
        assert all(value and isinstance(value, str) for value in node.get("enum", ()))


def as_gemini_writes(tool, arguments):
    prompt = Prompt("", (AssistantTurn("", (ModelCall("c", 0, tool.name, arguments),)),), (tool,))
    return as_offered(prompt).turns[0].calls[0].arguments


FREE = {"type": "object", "additionalProperties": True}
PERSON = {"type": "object", "properties": {"name": {"type": "string"}, "extra": FREE}}


@pytest.mark.parametrize(
    ("schema", "value", "written"),
    [
        (FREE, {"a": [1]}, '{"a":[1]}'),
        ({}, [1, "a"], '[1,"a"]'),
        (True, "plain", "plain"),
        ({"type": "string"}, '{"a":1}', '{"a":1}'),
        ({"type": "array", "items": FREE}, [{}, {"a": 1}], ["{}", '{"a":1}']),
        ({"anyOf": [PERSON, {"type": "null"}], "description": "Who"}, {"extra": {}}, {"extra": "{}"}),
        ({**PERSON, "oneOf": [{"required": ["name"]}, {"required": ["extra"]}]}, {"name": "{}"}, {"name": "{}"}),
        ({"allOf": [PERSON, {"required": ["gone"]}], "type": ["object", "null"]}, None, None),
        ({"enum": ["", 1, None]}, 1, 1),
    ],
)
def test_what_gemini_has_no_form_for_travels_as_text(schema, value, written):
    tool = ToolSpec("act", "", {"type": "object", "properties": {"it": schema}})
    hold_to_gemini(tool)
    assert as_gemini_writes(tool, {"it": value}) == {"it": written}
    assert json.loads(read_back(json.dumps({"it": written}), tool.parameters)) == {"it": value}


def test_reading_back_keeps_digits_and_leaves_faults_to_the_parser():
    schema = {"properties": {"it": FREE, "sum": {"type": "number"}}}
    exact = "0.1000000000000000000001"
    assert read_back(f'{{"it":"[{exact}]","sum":{exact}}}', schema) == f'{{"it":[{exact}],"sum":{exact}}}'
    for text in ('{"it":"{","sum":1}', '{"it":"{}","it":"{}"}', '{"it":"{}"', '{"it":"{},\\"sum\\":9"}'):
        assert read_back(text, schema) == text


@needs_shared
@pytest.mark.real
def test_every_tool_of_the_corpus_keeps_every_providers_rules_and_gets_its_arguments_back():
    rows = (SHARED / "corpus/documents.tsv").read_text("utf-8").splitlines()[1:]
    tools = [tool for row in rows for tool in discovery.load(SHARED / "corpus/documents" / row.split("\t")[0]).tools]
    for tool in tools:
        spec = ToolSpec(tool.name, tool.description, tool.compact_schema)
        for hold in (hold_to_openai, hold_to_anthropic, hold_to_gemini):
            hold(spec)
        arguments = generate(spec.parameters, Definitions(), Random(tool.name), 0.8)
        written = json.dumps(as_gemini_writes(spec, arguments))
        assert json.loads(read_back(written, spec.parameters)) == arguments, tool.name
    assert len(tools) > 7700


async def test_no_long_repeat_of_a_built_in_or_an_answer_schema_reaches_a_server(world):
    text = {"type": "string"}
    short = {"maxLength": text | {"maxLength": 9}, "day": text | {"pattern": r"^\d{4}-\d{2}$"}}
    long = {"note": text | {"maxLength": 4000}, "host": text | {"pattern": r"^([a-z]{1,63}\.){1,127}$"}}
    client = await world.start(
        agent={"answer_schema": {"type": "object", "properties": short | long}, "user_memory": True},
        models={"default": {"quirks": {"structured_output": "always"}}},
    )
    world.model.add('{"host": "not one"}', '{"host": "a."}')
    assert (await client.chat("Hi"))["answer"] == {"host": "a."}
    request = world.model.requests[0]
    assert request["response_format"]["json_schema"]["schema"]["properties"] == short | dict.fromkeys(long, text)
    offered = {it["function"]["name"]: it["function"]["parameters"] for it in request["tools"]}
    assert "run_code" in offered and not any(long_counts(it) for each in offered.values() for it in nodes(each))
