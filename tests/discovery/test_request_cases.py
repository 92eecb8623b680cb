"""The shared cases: a document and a model's arguments in, what the service must receive out."""

import json
from email import message_from_bytes
from urllib.parse import parse_qsl

import pytest

import discovery
import parsing
from tests.support.shared import SHARED, needs_shared

FILE = SHARED / "cases" / "requests.jsonl"
CASES = [json.loads(line) for line in FILE.read_text("utf-8").splitlines()] if FILE.exists() else []


def pairs(encoded):
    return sorted(map(list, parse_qsl(encoded, keep_blank_values=True)))


def parts(request):
    head = f"Content-Type: {dict(request.headers)['Content-Type']}\r\n\r\n".encode()
    return {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True).decode()
        for part in message_from_bytes(head + request.body).get_payload()
    }


@needs_shared
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, tmp_path):
    document, expect = case["document"], case["expect"]
    file = tmp_path / "openapi.yaml"
    file.write_text(document if isinstance(document, str) else json.dumps(document), "utf-8")
    (tool,) = discovery.load(file).tools
    assert tool.name == "act"

    def call():
        parser = parsing.Schema(tool.schema, tool.aliases).parser()
        parser.feed(json.dumps(case["arguments"]))
        return tool.request(parser.close().value)

    if "refused" in expect:
        with pytest.raises((parsing.InvalidCall, discovery.InvalidArgument), match=expect["refused"]):
            call()
        return
    request = call()
    path, _, query = request.target.partition("?")
    headers = {name.lower(): value for name, value in request.headers}
    readings = {
        "method": lambda: request.method,
        "path": lambda: path,
        "raw_query": lambda: query,
        "query": lambda: pairs(query),
        "query_json": lambda: {name: json.loads(value) for name, value in pairs(query)},
        "headers": lambda: {name: headers.get(name) for name in expect["headers"]},
        "content_type": lambda: headers["content-type"].partition(";")[0],
        "json": lambda: json.loads(request.body),
        "text": lambda: request.body.decode(),
        "form": lambda: pairs(request.body.decode()),
        "parts": lambda: parts(request),
    }
    wanted = {key: sorted(value) if key in ("query", "form") else value for key, value in expect.items()}
    assert {key: readings[key]() for key in expect} == wanted
