"""Methods as tools, and JSON as messages."""

import json

import jsonschema_rs
import pytest
from google.protobuf import any_pb2

from tests.support.grpc_servers import compiled

PROTO = """
syntax = "proto3";
package demo;
import "google/api/annotations.proto";
import "google/api/field_behavior.proto";
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/field_mask.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";

service Things {
  // Gives the thing back.
  rpc Echo(Thing) returns (Thing) { option idempotency_level = NO_SIDE_EFFECTS; }
  rpc Shout(google.protobuf.StringValue) returns (google.protobuf.StringValue);
  rpc ListThings(Asked) returns (Things_) { option (google.api.http) = {get: "/things"}; }
  rpc Touch(Asked) returns (Thing) {
    option (google.api.http) = {get: "/touch" additional_bindings {post: "/touch"}};
  }
  rpc Put(Asked) returns (Thing) { option idempotency_level = IDEMPOTENT; }
  rpc Upload(stream Thing) returns (Thing);
}
service Others { rpc Put(Asked) returns (Thing); }

message Asked { string owner = 1 [(google.api.field_behavior) = REQUIRED]; string page_token = 2; }
message Things_ { repeated Thing things = 1; string next_page_token = 2; }
message Thing {
  enum Size {
    SIZE_UNSPECIFIED = 0;
    LARGE = 1;  // Over a metre.
  }
  // The serial number.
  int64 serial = 1;
  uint64 count = 2;
  bool fragile = 3;
  Size size = 4;
  bytes photo = 5;
  map<int32, sint64> stock = 6;
  repeated Thing parts = 7;
  oneof holder { string person = 8; int32 shelf = 9; }
  google.protobuf.Timestamp made_at = 10;
  google.protobuf.Duration lasts = 11;
  google.protobuf.Int64Value weight = 12;
  google.protobuf.Struct notes = 13;
  google.protobuf.Value anything = 14;
  google.protobuf.FieldMask mask = 15;
  google.protobuf.Any extra = 16;
}
"""
DEFAULTS = {
    "serial": 0,
    "count": 0,
    "fragile": False,
    "size": "SIZE_UNSPECIFIED",
    "photo": "",
    "stock": {},
    "parts": [],
}


async def echo(request, context):
    return request


@pytest.fixture
async def server(serve):
    return await serve(PROTO, {"Echo": echo, "Shout": echo})


@pytest.fixture
async def client(server, connect):
    return await connect(server.address)


def tools_of(client):
    return {name: entry.tool for name, entry in client.registry.catalog.entries.items()}


async def test_names_effects_and_what_is_skipped(client):
    tools = tools_of(client)
    reads, writes = ["echo", "list_things"], ["shout", "touch", "things_put", "others_put"]
    assert {name: it.effect for name, it in tools.items()} == dict.fromkeys(reads, "read") | dict.fromkeys(
        writes, "write"
    )
    assert tools["things_put"].route == "RPC /demo.Things/Put"
    assert (tools["things_put"].idempotent, tools["others_put"].idempotent) == (True, False)
    assert tools["touch"].signature.schema["required"] == ["owner"]
    skipped = [(each.path, each.reason) for each in client.service.tools.skipped]
    assert skipped == [("/demo.Things/Upload", "it takes a stream of messages")]


async def test_every_type_comes_back_as_it_was_sent_and_fits_the_reply_schema(client):
    thing = {
        "serial": -(2**63) + 1,
        "count": 2**64 - 1,
        "fragile": True,
        "size": "LARGE",
        "photo": "AP8=",
        "stock": {"7": 2**53 + 1},
        "parts": [DEFAULTS | {"parts": [DEFAULTS | {"serial": 2**53 + 1}]}],
        "shelf": 0,
        "made_at": "2026-01-02T03:04:05Z",
        "lasts": "1.500s",
        "weight": 2**53 + 1,
        "notes": {"a": [1.5, None, "9007199254740993"]},
        "anything": None,
        "mask": "madeAt,size",
        "extra": {"@type": "type.googleapis.com/demo.Thing", **DEFAULTS, "serial": 2**53 + 1},
    }
    assert (body := (await client.result("echo", **thing))["body"]) == thing
    assert jsonschema_rs.is_valid(tools_of(client)["echo"].reply_schema, body)
    assert (await client.result("echo"))["body"] == DEFAULTS
    assert (await client.result("shout", value="hey"))["body"] == "hey"


async def test_a_long_integer_keeps_its_digits_however_it_is_written(client):
    for written in ("1234567890123450000", '"1234567890123450000"', "1.23456789012345e18"):
        body, headers = f'{{"parts": [{{"serial": {written}}}]}}', {"Content-Type": "application/json"}
        reply = await client.post("/v1/tools/echo", content=body, headers=headers)
        assert reply.json()["body"]["parts"][0]["serial"] == 1234567890123450000, written


async def test_what_does_not_fit_is_never_sent(client, server):
    for arguments, pointer in [
        ({"serial": 2**63}, "/serial"),
        ({"count": -1}, "/count"),
        ({"size": "HUGE"}, "/size"),
        ({"photo": "not base64!"}, "/photo"),
        ({"made_at": "yesterday"}, "/made_at"),
        ({"lasts": "5m"}, "/lasts"),
        ({"stock": {"seven": 1}}, "/stock"),
        ({"parts": [{"colour": "red"}]}, "/parts"),
        ({"parts": [{"person": "Ann", "shelf": 1}]}, "/parts"),
        ({"person": "Ann", "shelf": 1}, ""),
        ({"extra": {"@type": "type.googleapis.com/demo.Nothing"}}, "/extra"),
        ({"extra": {"@type": 5}}, "/extra"),
        ({"extra": {"@type": "type.googleapis.com/google.protobuf.Duration"}}, "/extra"),
    ]:
        reply = await client.tool("echo", **arguments)
        assert reply.status_code == 422, arguments
        assert reply.json()["pointer"].startswith(pointer), reply.json()
    assert server.called("Echo") == []


async def test_a_reply_survives_an_any_of_unknown_type(client, server):
    async def strange(request, context):
        request.extra.MergeFromString(any_pb2.Any(type_url="x/other.Kind", value=b"\x08\x01").SerializeToString())
        return request

    server.answers["Echo"] = strange
    result = await client.result("echo", serial=5)
    assert result["body"] == DEFAULTS | {"serial": 5, "extra": {"@type": "x/other.Kind"}}
    assert "other.Kind is not described" in result["warnings"][0]


async def test_the_digest_follows_the_meaning_and_the_preview_shows_the_call(client, server):
    def action(tool, **arguments):
        return tools_of(client)[tool].prepare(arguments, {}, {})

    def boxed(*keys):
        return {"@type": "type.googleapis.com/demo.Thing", "stock": dict.fromkeys(keys, 1)}

    one = action("echo", serial=1, extra=boxed(*"123456789"))
    assert one.digest == action("echo", extra=boxed(*"987654321"), count=0, serial=1).digest
    assert one.digest != action("echo", serial=2, extra=boxed(*"123456789")).digest
    assert action("things_put", owner="a").digest != action("others_put", owner="a").digest
    url = f"grpc://{server.address}/demo.Things/Put"
    shown = {"method": "RPC", "url": url, "headers": {}, "body": {"owner": "a"}}
    assert action("things_put", owner="a").preview() == shown


async def test_a_bound_field_is_hidden_and_filled_and_pages_are_recognised(server, connect):
    async def list_things(request, context):
        return {"things": [{"person": request.owner}], "next_page_token": "" if request.page_token else "two"}

    server.answers["ListThings"] = list_things
    client = await connect(server.address, bind={"owner": {"value": "ann"}})
    assert list(tools_of(client)["list_things"].signature.schema["properties"]) == ["page_token"]
    first, last = await client.result("list_things"), await client.result("list_things", page_token="two")
    assert first["body"]["things"][0]["person"] == "ann"
    assert "The list goes on" in first["warnings"][0]
    assert not last.get("warnings")


async def test_a_descriptor_set_gives_comments_and_a_mock_calls_nothing(server, connect, tmp_path):
    (tmp_path / "set").write_bytes(compiled(PROTO))
    client = await connect(server.address, descriptors=str(tmp_path / "set"), mock=True)
    tool = tools_of(client)["echo"]
    assert tool.description == "Gives the thing back."
    shown = json.dumps(tool.compact_schema)
    assert all(it in shown for it in ("The serial number.", "LARGE: Over a metre.", "at most one of person, shelf"))
    assert (await client.result("echo"))["body"]["serial"] == 1
    assert (await client.result("touch", owner="a"))["outcome"] == "done"
    assert server.calls == []


async def test_a_set_without_its_imports_loads_if_they_are_standard_or_only_options(server, connect, tmp_path):
    (tmp_path / "set").write_bytes(compiled(PROTO, "--include_source_info"))
    client = await connect(server.address, descriptors=str(tmp_path / "set"))
    assert tools_of(client)["list_things"].effect == "read"
    assert (await client.result("echo", lasts="2s"))["body"]["lasts"] == "2s"


LEDGER = """
syntax = "proto3";
import "google/protobuf/any.proto";
import "google/protobuf/wrappers.proto";
service Ledger { rpc Move(Entry) returns (Entry); }
message Entry {
  optional string payee = 1 [json_name = "payer"];
  optional string payer = 2 [json_name = "source"];
  optional float price = 3;
  google.protobuf.DoubleValue total = 4;
  optional int64 minor_units = 5;
  map<string, Entry> parts = 6;
  google.protobuf.Any extra = 7;
}
"""
ENTRY = {"@type": "type.googleapis.com/Entry"}


async def test_a_field_whose_name_is_anothers_json_name_gets_its_own_value(serve, connect):
    client = await connect((await serve(LEDGER, {"Move": echo})).address)
    entry = {"payee": "ann", "payer": "bob", "parts": {}}
    whole = entry | {"parts": {"a": entry}, "extra": ENTRY | entry}
    assert (await client.result("move", **whole))["body"] == whole


async def test_a_value_that_would_arrive_as_another_is_not_sent(serve, connect):
    server = await serve(LEDGER, {"Move": echo})
    client = await connect(server.address)
    for entry in [
        {"price": 1234567.89},
        {"parts": {"a": {"price": 2**24 + 1}}},
        {"total": 2**53 + 1},
        {"extra": ENTRY | {"minor_units": "9007199254740993.0"}},
        {"extra": ENTRY | {"minor_units": 1, "minorUnits": 900}},
    ]:
        assert (await client.tool("move", **entry)).status_code == 422, entry
    assert not server.called("Move")
    for price in (19.99, 0.123456789012, 1234567.9, 1e30):
        assert (await client.result("move", price=price))["outcome"] == "done", price
