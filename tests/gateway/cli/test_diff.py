"""`toolway diff`, and the same comparison at a reload."""

import copy
import json
import subprocess

import pytest
import yaml

from gateway.app.settings_file import check_settings
from gateway.catalog import diff as comparison
from gateway.cli import main
from gateway.cli.log import _change_line
from gateway.store.changes import recent_changes
from tests.support.bank import DOCUMENT
from tests.support.sockets import eventually

TEXT, NUMBER, NODE = {"type": "string"}, {"type": "integer"}, {"$ref": "#/components/schemas/Node"}


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)

    def run(old, new, *arguments, settings=None):
        (tmp_path / "old.json").write_text(json.dumps(old))
        (tmp_path / "new.yaml").write_text(yaml.safe_dump(new))
        if settings:
            (tmp_path / "toolway.yaml").write_text(yaml.safe_dump(settings))
        monkeypatch.setattr("sys.argv", ["toolway", "diff", *(arguments or ("old.json", "new.yaml", "--json"))])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return run


def payment(document):
    return document["paths"]["/payments"]["post"]["requestBody"]["content"]["application/json"]["schema"]


def bank(node=None, **fields):
    document = copy.deepcopy(DOCUMENT) | {"components": {"schemas": {"Node": node or TEXT}}}
    payment(document)["properties"] |= fields
    return document


def having(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def changes(done):
    return {(it["kind"], it["argument"] or it["tool"], it["breaking"]) for it in json.loads(done.stdout)["changes"]}


def pet(kind, **fields):
    return having("kind", kind={"const": kind}, **fields)


@pytest.mark.parametrize(
    ("wide", "narrow", "kind", "place"),
    [
        ({"type": "number"}, NUMBER, "narrowed", "x"),
        ({"type": ["string", "null"]}, TEXT, "narrowed", "x"),
        ({"enum": ["a", "b"]}, {"enum": ["a"]}, "narrowed", "x"),
        (NUMBER | {"maximum": 5}, NUMBER | {"exclusiveMaximum": 5}, "narrowed", "x"),
        (TEXT, TEXT | {"pattern": "^a"}, "narrowed", "x"),
        (TEXT, TEXT | {"format": "uuid"}, "narrowed", "x"),
        (NUMBER | {"format": "int64"}, NUMBER | {"format": "int32"}, "narrowed", "x"),
        ({"anyOf": [TEXT, NUMBER]}, TEXT, "narrowed", "x"),
        ({"oneOf": [pet("cat"), pet("dog"), pet("hen")]}, {"oneOf": [pet("dog"), pet("cat")]}, "narrowed", "x"),
        (having(a=TEXT), having(a=TEXT) | {"additionalProperties": False}, "narrowed", "x"),
        (
            {"type": "array", "items": having(a=TEXT)},
            {"type": "array", "items": having("a", a=TEXT)},
            "required",
            "x[].a",
        ),
        (TEXT, TEXT | {"not": {"const": "a"}}, "unjudged", "x"),
    ],
)
def test_a_narrowing_breaks_and_the_same_widening_does_not(diff, wide, narrow, kind, place):
    narrowed, widened = diff(bank(x=wide), bank(x=narrow)), diff(bank(x=narrow), bank(x=wide))
    assert (narrowed.returncode, changes(narrowed)) == (1, {(kind, place, True)})
    assert (widened.returncode, changes(widened)) == (0, set())


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (having(a=TEXT, b=TEXT), having(a=TEXT), ("argument_removed", "x.b", True)),
        (having(a=TEXT), having(a=TEXT, b=TEXT), ("argument_added", "x.b", False)),
        (TEXT | {"pattern": "^a"}, TEXT | {"pattern": "^b"}, ("unjudged", "x", True)),
        (NUMBER | {"default": 1}, NUMBER | {"default": 2}, ("default", "x", True)),
        (having(a=TEXT | {"format": "password"}), having(a=TEXT), ("secret", "x.a", True)),
    ],
)
def test_other_changes_of_an_argument(diff, old, new, expected):
    assert changes(diff(bank(x=old), bank(x=new))) == {expected}


def test_a_cycle_is_followed_and_inlining_or_rewording_changes_nothing(diff):
    tree = having(name=TEXT, children={"type": "array", "items": NODE})
    inlined = bank(tree, x=tree | {"description": "A tree"})
    assert changes(diff(bank(tree, x=NODE), inlined)) == set()
    assert ("required", "x.name", True) in changes(diff(inlined, bank(tree | {"required": ["name"]}, x=NODE)))


def test_tools_that_come_go_move_and_change_their_effect(diff):
    new = bank()
    accounts, payments = new["paths"]["/accounts/{account_id}"], new["paths"]["/payments"]
    del accounts["patch"]
    accounts["get"]["operationId"] = "show_account"
    new["paths"]["/v2/payments"] = {"post": payments.pop("post")}
    new["paths"]["/search"] = {"post": payments.pop("get"), "get": {"operationId": "search", "responses": {}}}
    assert changes(diff(bank(), new)) == {
        ("removed", "edit_account", True),
        ("renamed", "get_account", True),
        ("moved", "pay", False),
        ("moved", "list_payments", False),
        ("effect", "list_payments", True),
        ("added", "search", False),
    }


def test_settings_that_no_longer_match_are_named(diff):
    service = {"openapi": "old.json", "tools": {"pay": {"approval": [{"when": "x == 'large'"}]}}}
    agent = {"tools": ["pay", "get_*"], "rules": [{"pattern": "show", "tool": "get_account"}]}
    new = bank(x={"enum": ["small"]})
    del new["paths"]["/accounts/{account_id}"]["get"]
    settings = {"services": {"bank": service}, "agents": {"default": agent}}
    for arguments in (("bank", "new.yaml"), ("old.json", "new.yaml")):
        done = diff(bank(x={"enum": ["small", "large"]}), new, *arguments, settings=settings)
        assert done.returncode == 1
        for words in (
            "can never be true",
            "'get_*' matches no tool",
            "rules.0.tool",
            'bank_pay: x no longer takes "large"',
        ):
            assert words in done.stdout


def test_a_source_that_cannot_be_read_is_bad_input(diff):
    for done in (diff(bank(), ["no document"]), diff(bank(), bank(), "missing.json", "new.yaml")):
        assert (done.returncode, done.stdout) == (2, "")


async def test_a_reload_records_what_it_did_and_compares_only_changed_tools(world, monkeypatch):
    compared, narrowings = [], comparison.narrowings
    monkeypatch.setattr(comparison, "narrowings", lambda *schemas: compared.append(schemas) or narrowings(*schemas))
    client = await world.start(service={"poll": 0.05}, agent={"rules": [{"pattern": "all", "tool": "list_payments"}]})
    new = bank(amount=NUMBER | {"maximum": 9})
    del new["paths"]["/payments"]["get"]
    world.bank.document = new

    async def recorded():
        return (await client.get("/v1/health")).json()["services"]["bank"].get("diff")

    await eventually(recorded)
    assert [it["kind"] for it in (await recorded())["differences"]] == ["settings", "removed", "narrowed"]
    assert len(compared) == 1
    latest = (await recent_changes(client.gateway.database, 0, 1))[0]
    assert "BREAKS  pay: amount now has maximum 9" in _change_line(latest)

    (world.folder / "next.json").write_text(json.dumps(bank(amount=NUMBER | {"maximum": 9})))
    moved = world.settings({"openapi": "next.json", "base_url": world.bank_url})
    await client.gateway.apply(check_settings(moved, world.folder))
    assert [it["message"] for it in (await recorded())["differences"]] == ["list_payments is new (read, GET /payments)"]
