"""Documents held to the specification."""

import socket

import pytest

from discovery.bundle import Bundle
from discovery.conformance import MAX_VIOLATIONS, violations
from tests.discovery.documents import parameter, ref

ROOT = "http://127.0.0.1/api.json"


def judged(operation, version="3.1.0", path="/things", others=None, **root):
    document = {"swagger" if version == "2.0" else "openapi": version, "info": {"title": "t", "version": "1"}}
    document["paths"] = {path: {"post": {"responses": {"200": {"description": "ok"}}} | operation}}
    return violations(Bundle(ROOT, {ROOT: document | root} | (others or {})))


@pytest.mark.parametrize("version", ["2.0", "3.0.3", "3.1.0", "3.2.0"])
def test_faults_have_their_place(version):
    assert judged({}, version) == []
    assert judged({"tags": "a"}, version) == ["#/paths/~1things/post/tags: 'a' is not of type 'array'"]
    (undeclared,) = judged({}, version, path="/{id}")
    assert undeclared.startswith("#/paths/~1{id}/post: Path parameter 'id'")


def test_an_unknown_version_is_not_passed():
    (said,) = judged({}, "3.9.0")
    assert "not checked" in said and "3.9.0" in said


def test_swagger_definitions_are_checked():
    (said,) = judged({}, "2.0", definitions={"A": {"type": "integer", "default": "x"}})
    assert said == "#/definitions/A/default: 'x' is not of type 'integer'"


def test_a_swagger_reply_may_be_a_file():
    assert judged({"responses": {"200": {"description": "ok", "schema": {"type": "file"}}}}, "2.0") == []


def test_a_parameter_is_judged_as_the_kind_that_it_says_it_is():
    (said,) = judged({"parameters": [{"name": "id", "in": "path", "type": "string"}]}, "2.0", path="/{id}")
    assert said == "#/paths/~1{id}/post/parameters/0: 'required' is a required property"


def test_a_dangling_reference_in_a_request_body():
    (said,) = judged({"requestBody": {"content": {"application/json": {"schema": ref("Gone")}}}})
    assert said.startswith("#/paths/~1things/post/requestBody/") and "Gone leads nowhere" in said


def test_references_come_from_the_bundle_alone(monkeypatch):
    looked_up = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: looked_up.append(address) or [])
    operation = {"parameters": [{"$ref": "parts.json#/q"}]}
    assert judged(operation, others={"http://127.0.0.1/parts.json": {"q": parameter("q")}}) == []
    assert "parts.json#/q leads nowhere" in judged(operation)[0]
    assert not looked_up


def test_a_part_that_breaks_the_validator_is_reported():
    assert any("#/paths/~1things/post/parameters: not checked" in said for said in judged({"parameters": [7]}))


def test_the_list_and_its_messages_are_short():
    found = judged({"tags": [{"n": index, "text": "x" * 5000} for index in range(200)]})
    assert len(found) == MAX_VIOLATIONS + 1
    assert "there are more" in found[-1]
    assert max(map(len, found)) < 200
