"""openapi-core accepts our requests, or the disagreement is of a known kind. `pytest -s` prints the counts."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from jsonschema_rs import Draft202012Validator
from referencing.exceptions import Unresolvable

import discovery
from discovery.bundle import Bundle
from discovery.loose_objects import is_bare
from tests.discovery.documents import WHOLE, fields, parameter
from tests.discovery.judging import chain, documents, judge_for, judged_requests, verdict
from tests.support.shared import needs_shared

pytestmark = [pytest.mark.usefixtures("offline"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


class Disagreement:
    def __init__(self, case, error, fault=None):
        """`fault` is one broken rule of a schema."""
        self.fault, self.rule = fault, fault and fault.validator
        self.case, self.path, self.request = case, case.tool.path, case.request
        cause = list(chain(error))[-1]
        self.cause, self.message = type(cause).__name__, fault.message if fault else str(cause)
        self.parameter = case.parameter(error) if hasattr(error, "location") else {"schema": {}}
        self.name, self.location, self.style = map(self.parameter.get, ("name", "in", "style"))
        self.schema = self.parameter["schema"]
        self.media = dict(self.request.headers).get("Content-Type", "").partition(";")[0]
        self.query = parse_qs(urlsplit(self.request.target).query, keep_blank_values=True)
        self.dangles = any(isinstance(link, Unresolvable) for link in chain(error))
        self.missing = self.cause == "MissingRequiredParameter"

    @property
    def content(self):
        return (self.case.operation / "requestBody" / "content").read_value()

    @property
    def field_styles(self):
        encodings = {} if self.name or not self.media else self.content.get(self.media, {}).get("encoding", {})
        return {encoding.get("style") for encoding in encodings.values()}

    @property
    def absent(self):
        return self.message.split("'")[1]

    @property
    def is_read_only(self):
        field = self.fault.schema.get("properties", {}).get(self.absent, {})
        with self.case.item.resolve() as resolved:
            return (resolved.resolver.lookup(field["$ref"]).contents if "$ref" in field else field).get("readOnly")

    @property
    def is_uncast(self):
        value, wanted = self.fault.instance, self.fault.validator_value
        if isinstance(value, bytes) and "string" in wanted:
            return True
        return isinstance(value, str | bytes) and Draft202012Validator({"type": wanted}).is_valid(_json(value))


def _json(text):
    try:
        return json.loads(text)
    except ValueError:
        return ""


# Each reason, with the test for its kind.
LIMITS_OF_THE_JUDGE = {
    "deepObject is read only with `type: object`; the specification leaves arrays open": lambda d: (
        d.style == "deepObject" and d.message == "not available" and d.schema.get("type") != "object"
    ),
    "explode has no effect on deepObject (3.2), but the judge needs it set": lambda d: (
        d.style == "deepObject" and d.message == "not available" and not d.parameter.get("explode")
    ),
    "text is not split or cast for a schema that has its types in anyOf or oneOf": lambda d: (
        d.name and "type" not in d.schema and d.rule in ("anyOf", "oneOf")
    ),
    "a spread object has no name on the wire, but the judge looks for one": lambda d: (
        d.missing and d.location == "query" and d.schema.get("type") == "object" and d.name not in d.query
    ),
    "matrix and label values are looked up under `;name` and `.name`, which no template has": lambda d: (
        d.missing and d.style in ("matrix", "label")
    ),
    "a dot in a placeholder is read as an attribute": lambda d: (
        d.cause == "KeyError" and "{" + d.message.strip("'") + "." in d.path
    ),
    "a deepObject form field is read only with `type: object` and one level": lambda d: (
        d.message in ("not available", "not an object format", "not an array format")
        and "deepObject" in d.field_styles | {d.style}
    ),
    "multipart fields and text bodies are not decoded or cast": lambda d: (
        d.rule == "type" and not d.name and d.media in ("multipart/form-data", "text/plain") and d.is_uncast
    ),
    "a multipart field with a style is not decoded": lambda d: (
        d.media == "multipart/form-data" and any(d.field_styles) and "a bytes-like object is required" in d.message
    ),
    "a multipart field with a list of types (3.1) crashes the judge": lambda d: (
        d.media == "multipart/form-data" and d.message == "Expected a string value, got <class 'list'>"
    ),
    "Python cannot compile an ECMAScript pattern": lambda d: d.message.startswith("bad character range \\w-"),
    "a readOnly field is not sent, but the judge still requires it": lambda d: d.rule == "required" and d.is_read_only,
    "a form field that is required but has no schema is dropped": lambda d: (
        d.rule == "required" and "urlencoded" in d.media and d.absent in parse_qs(d.request.body.decode())
    ),
    "a form with no fields is zero bytes, which the judge takes for no body": lambda d: (
        d.cause == "MissingRequiredRequestBody" and "urlencoded" in d.media
    ),
    "an operation's servers override its path's, but the judge prefers the path's": lambda d: (
        d.cause == "ServerNotFound" and "servers" in d.case.operation and "servers" in d.case.item
    ),
    "additionalOperations (3.2) are unknown to the judge": lambda d: (
        d.cause == "OperationNotFound" and d.request.method in d.case.item / "additionalOperations"
    ),
    "a header object's value is split at every `=`": lambda d: (
        d.location == "header" and d.schema.get("type") == "object" and "has length 3; 2 is required" in d.message
    ),
}
LEFT_OPEN = {
    "no style defines an array of objects": lambda d: (
        d.message == "not an object format" and d.schema.get("type") == "array"
    ),
    "an empty value is sent where the enum lists it": lambda d: (
        d.cause == "EmptyQueryParameterValue" and "" in d.schema.get("enum", ())
    ),
    "readOnly applies to properties, not to a parameter's own schema": lambda d: d.name and d.rule == "readOnly",
    "header parameters named Accept, Content-Type or Authorization are to be ignored": lambda d: (
        d.location == "header" and d.name in ("Accept", "Content-Type", "Authorization")
    ),
    "a file declared as JSON is sent as given, and the generated one is not JSON": lambda d: (
        "Deserialize" in d.cause and d.content.get(d.media, {}).get("schema", {}).get("format") == "binary"
    ),
}
FAULTS_OF_THE_DOCUMENT = {
    "the branches of a oneOf overlap by nature (docs/topics/tools.md)": lambda d: (
        d.rule == "oneOf" and "is valid under each of" in d.message
    ),
    "a #fragment in a path is not sent, so the judge picks a sibling operation": lambda d: (
        "#" in d.path
        and (
            d.cause == "MediaTypeNotFound" or d.message.startswith(("dictionary update", "'' is not of type 'object'"))
        )
    ),
    "the default, which we do not send, breaks its own schema": lambda d: (
        d.location == "query" and d.name not in d.query and "default" in d.schema and d.rule in ("type", "enum")
    ),
    "a reference dangles, so any value is accepted there": lambda d: d.dangles,
    "a discriminator's value leads to no schema, so the branches decide": lambda d: (
        d.rule in ("oneOf", "anyOf") and "discriminator" in d.fault.schema and d.message.endswith("not be resolved")
    ),
    "a pattern is written as /^a JavaScript literal$/": lambda d: d.rule == "pattern" and "match '/^" in d.message,
    "a nullable object with no content may stand for any value (docs/topics/tools.md)": lambda d: (
        d.rule == "type" and d.fault.schema.get("nullable") and is_bare(d.fault.schema)
    ),
    "an empty enum would refuse everything": lambda d: d.rule == "enum" and "is not one of []" in d.message,
    "a path parameter is not in the path": lambda d: (
        d.missing and d.location == "path" and f"{{{d.name}}}" not in d.path
    ),
    "the server's host is left to the reader, so base_url is needed": lambda d: (
        d.cause == "ServerNotFound" and d.case.tool.base_url is None and "servers" in d.case.operation
    ),
}
KINDS = LIMITS_OF_THE_JUDGE | LEFT_OPEN | FAULTS_OF_THE_DOCUMENT


def faults(error):
    return getattr(list(chain(error))[-1], "schema_errors", None) or [None]


def reasons(case, error, fault):
    """Kinds, or the disagreements that have none. A choice is explained if all faults of one branch are."""
    found = Disagreement(case, error, fault)
    if kind := next((kind for kind, fits in KINDS.items() if fits(found)), None):
        return [kind]
    branches = defaultdict(list)
    for inner in fault.context if fault else ():
        branches[inner.relative_schema_path[0] if inner.relative_schema_path else 0] += reasons(case, error, inner)
    return min(branches.values(), key=lambda said: sum(one not in KINDS for one in said), default=[found])


@needs_shared
@pytest.mark.real
@pytest.mark.timeout(300)
def test_requests_for_public_documents():
    counts, kinds, unexplained = Counter(), Counter(), []
    for file in documents():
        cases = list(judged_requests(file))
        counts["documents"] += bool(cases)
        for case in cases:
            counts["no arguments" if not case.request else "disputed" if case.errors else "accepted"] += 1
            said = [one for error in case.errors for fault in faults(error) for one in reasons(case, error, fault)]
            kinds.update({one for one in said if one in KINDS})
            where = f"{file.name} {case.tool.method} {case.tool.path}"
            unexplained += [
                f"{where} {one.rule or one.cause}: {one.message[-200:]}" for one in said if one not in KINDS
            ]
    print(dict(counts), *(f"{count:5} {kind}" for kind, count in kinds.most_common()), sep="\n")
    assert not unexplained, "\n".join(unexplained[:30])
    assert kinds.keys() == KINDS.keys()
    assert counts["no arguments"] < counts["accepted"] / 100


@pytest.mark.parametrize(
    "media", ["application/json", "application/x-www-form-urlencoded", "application/vnd.a+json", "*/*"]
)
def test_the_judge_refuses_wrong_requests(media):
    operation = {"parameters": [parameter("q", schema=WHOLE, required=True)]}
    operation["requestBody"] = {"content": {media: {"schema": fields("n", n=WHOLE | {"maximum": 5})}}}
    bundle = Bundle("file:///a", {"file:///a": {"openapi": "3.1.0", "paths": {"/a": {"post": operation}}}})
    judge, (tool,) = judge_for(bundle), discovery.build(bundle).tools
    good = tool.request({"q": 1, "n": 5})
    assert not verdict(judge, good)
    for wrong in (tool.request({"q": "x", "n": 5}), tool.request({"q": 1, "n": 6}), replace(good, url="/b?q=1")):
        assert verdict(judge, wrong)
