"""From an AsyncAPI document to tools and their records."""

import contextlib
import json

import pytest
from pydantic import ValidationError

import parsing
from discovery import InvalidArgument, sources
from gateway.settings.sources import KafkaService
from gateway.sources.interface import open_source
from openapi_samples.shop.kafka_face import DOCUMENT
from tests.support.bank import Bank
from tests.support.shared import SHARED, needs_shared
from tests.support.sockets import serving

TEXT = {"type": "string"}
ITEM = {"type": "object", "properties": {"item": TEXT}}
BY_HEADER = {"location": "$message.header#/cid"}


async def snapshot(path, **settings):
    source = open_source("s", KafkaService(asyncapi=str(path), brokers="b:1", prefix="", **settings), None, None)
    async with contextlib.aclosing(source.watch()) as snapshots:
        return await anext(snapshots)


@pytest.fixture
def load(tmp_path):
    def read(document, **settings):
        (tmp_path / "events.json").write_text(json.dumps(document))
        return snapshot(tmp_path / "events.json", **settings)

    return read


def v3(message=(), channel=(), operation=(), others=(), **root):
    own = {"address": "orders", "messages": {"m": {"payload": ITEM, **dict(message)}}, **dict(channel)}
    place = {"action": "receive", "channel": {"$ref": "#/channels/c"}, **dict(operation)}
    return {"asyncapi": "3.0.0", "channels": {"c": own, **dict(others)}, "operations": {"place": place}, **root}


def v2(message, **channel):
    return {"asyncapi": "2.6.0", "channels": {"orders": {"publish": {"message": message}, **channel}}}


def action(found, arguments, bound=()):
    (tool,) = found.tools
    return tool.prepare(parsing.Schema(tool.signature.schema).parse(json.dumps(arguments), True).value, dict(bound), {})


def offered(found):
    return set(found.tools[0].compact_schema["properties"])


async def test_only_what_the_service_receives_is_a_tool(load):
    old = await load(v2({"payload": ITEM}, subscribe={"operationId": "told", "message": {"payload": ITEM}}))
    assert [(tool.name, tool.route, tool.effect) for tool in old.tools] == [("send_orders", "SEND orders", "write")]
    new = await load(v3(operation={"action": "send"}))
    assert (new.tools, new.skipped) == ((), old.skipped)
    assert "the service sends" in old.skipped[0].reason


async def test_each_message_is_a_tool_with_its_own_route(load):
    messages = {"made": {"payload": ITEM}, "gone": {"payload": TEXT}, "raw": {"contentType": "text/csv"}}
    new = await load(v3(channel={"messages": messages}))
    assert [(tool.name, tool.path) for tool in new.tools] == [
        (f"place_{n}", f"orders#place.{n}") for n in ("made", "gone")
    ]
    assert [each.path for each in new.skipped] == ["orders#place.raw"]
    old = await load(v2({"oneOf": [{"name": "made", "payload": ITEM}, {"payload": TEXT}]}))
    assert [tool.name for tool in old.tools] == ["send_orders_made", "send_orders_message2"]


async def test_a_trait_wins_in_version_2_and_loses_in_version_3(load):
    trait = {"contentType": "application/trait+json", "headers": {"$ref": "#/x-headers"}}
    message = {"contentType": "application/own+json", "headers": {"properties": {"a": TEXT}}, "traits": [trait]}
    for document, winner in ((v2(message | {"payload": ITEM}), "trait"), (v3(message), "own")):
        found = await load(document | {"x-headers": {"properties": {"b": {"type": "integer"}}}})
        headers = action(found, {"a": "x", "b": 1}).preview()["headers"]
        assert headers == {"content-type": f"application/{winner}+json", "a": "x", "b": "1"}


async def test_a_record_has_its_bound_topic_key_and_constant_headers(load):
    message = {"bindings": {"kafka": {"key": TEXT}}, "headers": {"properties": {"type": {"const": "made"}}}}
    found = await load(v3(message, {"address": "a/b", "bindings": {"kafka": {"topic": "real"}}}))
    assert action(found, {"item": "pen", "key": "k 1"}).preview() == {
        "method": "SEND",
        "url": "kafka://b:1/real?key=k%201",
        "headers": {"content-type": "application/json", "type": "made"},
        "body": {"item": "pen"},
    }


async def test_a_model_cannot_set_what_the_gateway_fills(load):
    names = ("X-Agent-Context", "x_agent_context", "CID", "cid", "traceparent", "Idempotency-Key", "region")
    meta = {"type": "object", "properties": {"replyTo": TEXT, "note": TEXT}, "required": ["replyTo"]}
    message = {"correlationId": BY_HEADER, "headers": {"properties": dict.fromkeys(names, TEXT), "required": ["cid"]}}
    reply = {"reply": {"address": {"location": "$message.payload#/meta/replyTo"}}}
    found = await load(v3(message | {"payload": {"properties": {"meta": meta}}}, operation=reply), reply_topic="mine")
    assert offered(found) == {"meta", "region"}
    sent = action(found, {"meta": {"replyTo": "theirs", "note": "n"}}).preview()["body"]
    assert sent == {"meta": {"replyTo": "mine", "note": "n"}}


@pytest.mark.parametrize(
    ("schema", "value"), [(TEXT, "x"), ({"type": "array"}, [1]), ({"oneOf": [ITEM, TEXT]}, {"a": 1})]
)
async def test_a_payload_that_is_no_plain_object_is_one_argument(load, schema, value):
    assert action(await load(v3({"payload": schema})), {"payload": value}).preview()["body"] == value


async def test_a_rule_about_the_whole_payload_holds(load):
    found = await load(v3({"payload": ITEM | {"minProperties": 1}}))
    with pytest.raises(InvalidArgument, match="minProperties"):
        action(found, {})


async def test_bind_fills_a_name_wherever_it_occurs(load):
    message = {"payload": {"type": "array", "items": {"properties": {"org": TEXT}}}, "headers": {"required": ["org"]}}
    found = await load(v3(message, {"address": "{org}"}), bind={"org": "tenant"})
    shown = action(found, {"payload": [{"org": "other"}]}, {"org": "acme"}).preview()
    assert offered(found) == {"payload"}
    assert (shown["url"], shown["headers"]["org"], shown["body"]) == ("kafka://b:1/acme", "acme", [{"org": "acme"}])


@pytest.mark.parametrize("value", ["a.b", "", "a/b", "é", "a\n", "x" * 250, "admin", "__consumer"])
@pytest.mark.parametrize("parameter", [{}, {"location": "$message.payload#/item"}])
async def test_a_parameter_cannot_lead_to_another_topic(load, value, parameter):
    channel = {"address": "{shop}_offsets", "parameters": {"shop": parameter}}
    found, name = (
        await load(v3(channel=channel, others={"d": {"address": "admin_offsets"}})),
        "item" if parameter else "shop",
    )
    assert action(found, {name: "eu-1"}).record.topic == "eu-1_offsets"
    with pytest.raises((InvalidArgument, parsing.InvalidCall)):
        action(found, {name: value})


async def test_a_parameter_has_its_choices_and_default_and_fills_the_replys_topic(load):
    channel = {"address": "{env}.in", "parameters": {"env": {"enum": ["eu.1", "us"], "default": "us"}}}
    reply = {"reply": {"channel": {"address": "{env}.out"}}}
    found = await load(v3({"correlationId": BY_HEADER}, channel, reply))
    sends = [action(found, arguments) for arguments in ({}, {"env": "eu.1"})]
    assert [(it.record.topic, it.reply_topic) for it in sends] == [("us.in", "us.out"), ("eu.1.in", "eu.1.out")]


async def test_a_digest_ignores_only_the_order_of_keys(load):
    message = {"payload": {"type": "object"}, "bindings": {"kafka": {"key": TEXT}}, "headers": {"required": ["h"]}}
    found = await load(v3(message | {"correlationId": BY_HEADER}, {"address": "o.{t}"}))
    base = {"payload": {"a": 1, "b": 2}, "key": "k", "h": "h", "t": "t"}
    changes = [{}, {"payload": {"b": 2, "a": 1}}, {"payload": {"a": 1}}, {"key": "x"}, {"h": "x"}, {"t": "x"}]
    digests = [action(found, base | change).digest for change in changes]
    assert digests[0] == digests[1] and len(set(digests)) == 5


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (v3(servers={"s": {"protocol": "mqtt"}}), "over mqtt"),
        (v3(channel={"bindings": {"amqp": {}}}), "over amqp"),
        (v2({}, servers=["w"]) | {"servers": {"k": {"protocol": "kafka"}, "w": {"protocol": "ws"}}}, "over ws"),
        (v3(defaultContentType="application/xml"), "application/xml"),
        (v3({"payload": {"schemaFormat": "application/vnd.apache.avro", "schema": {}}}), "avro"),
        (v2({"schemaFormat": "application/vnd.google.protobuf", "payload": "message A {}"}), "protobuf"),
        (v3({"bindings": {"kafka": {"key": {"type": "record"}}}}), "key is described in Avro"),
        (v3({"bindings": {"kafka": {"schemaIdLocation": "payload"}}}), "registry"),
        (v3({"payload": {"$ref": "#/nothing"}}), "leads nowhere"),
        (v3(operation={"channel": {"$ref": "#/nothing"}}), "leads nowhere"),
        (v3(operation={"action": "publish"}), "neither send nor receive"),
        (v3(channel={"messages": {}}), "no message"),
        (v3(channel={"address": None}), "no address"),
        (v3(channel={"address": "a/b"}), "no Kafka topic"),
        (v3(channel={"address": "{any}"}), "any topic"),
        (v3({"correlationId": {"location": "$message.payload#/item"}}), "may have a meaning"),
        (v3({"correlationId": BY_HEADER, "headers": {"properties": {"cid": {"type": "integer"}}}}), "UUID"),
        (v3(operation={"reply": {"address": {"location": "$message.header#/to"}}}), "reply_topic"),
    ],
)
async def test_what_cannot_be_sent_has_a_reason(load, document, reason):
    found = await load(document)
    assert found.tools == () and [reason in each.reason for each in found.skipped] == [True]


async def test_a_reply_that_cannot_be_matched_is_a_warning(load):
    found = await load(v3(operation={"reply": {"channel": {"address": "out"}}}))
    assert action(found, {}).reply_topic is None and "no correlationId" in found.warnings[0]


@pytest.mark.parametrize(
    ("document", "error"), [({"openapi": "3.1.0"}, "not an AsyncAPI"), ({"asyncapi": "1.2.0"}, "2.x")]
)
async def test_another_kind_of_document_is_an_error(load, document, error):
    assert error in (await load(document)).error


async def test_a_document_is_fetched_without_the_brokers_credentials():
    async with serving(host := Bank(v3()), lifespan="off") as url:
        found = await snapshot(f"{url}/openapi.json", auth={"bearer": "hush"})
    assert [tool.name for tool in found.tools] == ["place"]
    assert ["hush" in str(request.headers) for request in host.document_requests] == [False]


async def test_a_document_saved_on_windows_gives_the_same_tool(tmp_path):
    (tmp_path / "shop.yaml").write_bytes(b"\xef\xbb\xbf" + DOCUMENT.read_bytes().replace(b"\n", b"\r\n"))
    (saved,), (original,) = (await snapshot(tmp_path / "shop.yaml")).tools, (await snapshot(DOCUMENT)).tools
    assert (saved.name, saved.description) == ("cancel_order", original.description)
    assert saved.signature.schema == original.signature.schema


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"brokers": []}, "`brokers` is needed"),
        ({"brokers": "kafka://b:1"}, "no scheme"),
        ({"auth": {"api_key": "k"}}, "not api_key"),
        ({"auth": {"forward_user_token": True}}, "not forward_user_token"),
        ({"auth": {"bearer": "t", "basic": {"username": "u", "password": "p"}}}, "not bearer with basic"),
        ({"auth": {"oauth2": {"client_id": "c", "client_secret": "s"}}}, "token_url"),
        ({"sasl": "PLAIN"}, "auth.basic"),
        ({"read_timeout": 1}, "do not apply"),
        ({"wait": {"until": "result.done"}}, "first reply"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, error):
    with pytest.raises(ValidationError, match=error):
        KafkaService(**{"asyncapi": "a.yaml", "brokers": "b:1", **settings})


@needs_shared
async def test_every_operation_of_the_public_examples_gives_a_tool_or_a_reason():
    folder, counts = SHARED / "corpus/asyncapi-examples", []
    for path in sorted(folder.rglob("*.y*ml")):
        if "asyncapi" not in (document := sources.parse_text(path.read_bytes(), path.name)):
            continue
        # References to other origins are not allowed, and so are never fetched.
        found = await snapshot(path, allow_references=[str(folder)])
        verbs = [
            verb for channel in document["channels"].values() for verb in channel if verb in ("publish", "subscribe")
        ]
        assert found.error is None and all(each.reason for each in found.skipped), path
        assert len(found.tools) + len(found.skipped) >= len(document.get("operations", verbs)), path
        for tool in found.tools:
            parsing.Schema(tool.signature.schema)
            assert tool.compact_schema["properties"], path
        counts.append(len(found.tools))
    assert (len(counts), sum(counts)) == (45, 10)
