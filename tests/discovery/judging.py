"""The public documents, and openapi-core's verdict on the requests that we build for them."""

import csv
import json
import re
from dataclasses import dataclass, field
from random import Random
from urllib.parse import parse_qsl, unquote, urlsplit

import jsonschema_rs
import openapi_core
from openapi_core.datatypes import RequestParameters
from openapi_core.testing import MockRequest
from werkzeug.datastructures import Headers, ImmutableMultiDict

import discovery
from discovery.conformance import spec_path
from discovery.shapes import Definitions
from discovery.sources import read
from tests.discovery.generating import generate
from tests.support.shared import SHARED

CORPUS = SHARED / "corpus"
VALIDATORS = {
    "3.0": openapi_core.V30RequestValidator,
    "3.1": openapi_core.V31RequestValidator,
    "3.2": openapi_core.V32RequestValidator,
}


def documents():
    rows = csv.DictReader((CORPUS / "documents.tsv").read_text("utf-8").splitlines(), delimiter="\t")
    examples = [
        file
        for file in sorted((CORPUS / "oas-examples").rglob("*"))
        if file.suffix in (".json", ".yaml") and file.stem != "overlay"
        if "petstore-separate" not in file.parts or file.stem == "swagger"
    ]
    return [CORPUS / "documents" / row["file"] for row in rows] + examples


@dataclass
class Case:
    tool: discovery.Tool
    arguments: dict | None = None
    request: discovery.Request | None = None
    """None if no valid arguments were found."""
    errors: list = field(default_factory=list)
    item: object = None
    """The operation's path item, as openapi-core reads it."""

    @property
    def operation(self):
        return self.item / self.tool.method.lower()

    def parameter(self, error):
        """The declaration of the parameter that an error is about, with its schema's reference followed."""
        for holder in (self.operation, self.item):
            for declared in holder / "parameters" if "parameters" in holder else ():
                raw = declared.read_value()
                if (raw["name"], raw["in"]) == (error.name, error.location):
                    return raw | {"schema": (declared / "schema").read_value() if "schema" in raw else {}}
        return {"schema": {}}


def judged_requests(file):
    """Two cases, one sparse and one full, for each tool. Swagger 2.0 has none."""
    bundle = read(str(file))
    if (validator := judge_for(bundle)) is None:
        return
    for tool in discovery.build(bundle).tools:
        for fullness in (0, 1):
            case = _case(tool, fullness)
            if case.request:
                case.item = validator.spec / "paths" / tool.path
                case.errors = verdict(validator, case.request)
            yield case


def judge_for(bundle):
    """The document need not be valid itself, so that more of them are judged."""
    base = VALIDATORS.get(str(bundle.documents[bundle.root].get("openapi"))[:3])
    if base is None:
        return None
    # By itself it parses few JSON types, and goes by the declared type, not the one that was sent.
    named = re.findall(r'"([\w.-]+/[\w.-]+\+json)"', json.dumps(bundle.documents))
    parsers = dict.fromkeys(named, lambda body, **_: json.loads(body))
    parsers["*/*"] = lambda body, **_: json.loads(body) if body.startswith((b"{", b"[")) else body
    # The gateway adds credentials after the request is built.
    judge = type(base.__name__, (base,), {"_get_security": lambda *_: {}})
    return judge(spec_path(bundle), extra_media_type_deserializers=parsers)


def _case(tool, fullness):
    definitions = Definitions()
    definitions.schemas = tool.schema.get("$defs", {})
    validator = jsonschema_rs.Draft202012Validator(tool.schema)
    random = Random(f"{tool.method} {tool.path} {fullness}")
    for attempt in range(20):
        arguments = generate(tool.schema, definitions, random, fullness * 0.85**attempt)
        if validator.is_valid(arguments):
            try:
                return Case(tool, arguments, tool.request(arguments))
            except discovery.InvalidArgument:
                continue
    return Case(tool)


def verdict(validator, request):
    """The request is read back from its bytes, as a server would."""
    url, headers = urlsplit(request.url), Headers(list(request.headers))
    origin = f"{url.scheme}://{url.netloc}" if url.netloc else "http://localhost"
    received = MockRequest(origin, request.method, unquote(url.path), data=request.body or None)
    received.content_type = headers.get("Content-Type", "")
    cookies = [pair.partition("=") for pair in headers.get("Cookie", "").split("; ") if pair]
    received.parameters = RequestParameters(
        query=ImmutableMultiDict(parse_qsl(url.query, keep_blank_values=True)),
        header=headers,
        cookie=ImmutableMultiDict([(name, unquote(value)) for name, _, value in cookies]),
    )
    try:
        errors = list(validator.iter_errors(received))
    except Exception as crash:
        return [crash]
    return [single for error in errors for single in getattr(error, "errors", [error])]


def chain(error):
    while error is not None:
        yield error
        error = error.__cause__
