"""prance resolves the same parameters, or the difference is of a known kind. `pytest -s` prints the counts."""

from collections import Counter

import pytest
from prance.util.formats import ParseError
from prance.util.resolver import RESOLVE_FILES, RESOLVE_INTERNAL, RefResolver
from prance.util.url import ResolutionError, urlresource

import discovery
from discovery.sources import read
from tests.discovery.judging import documents
from tests.support.shared import needs_shared

pytestmark = [needs_shared, pytest.mark.real, pytest.mark.usefixtures("offline")]

COMPARED = ("type", "enum", "format", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
GATEWAY_HEADERS = {"accept", "accept-encoding", "authorization", "cookie", "content-type", "content-length"}
GATEWAY_HEADERS |= {"content-encoding", "idempotency-key", "x-request-id"}

# Each reason, with a test of (what differs, prance's parameter or schema, our value).
KINDS = {
    "the gateway or the transport sets the header": lambda what, theirs, ours: (
        what == "absent" and theirs["in"] == "header" and theirs["name"].lower() in GATEWAY_HEADERS
    ),
    "a path parameter is not in the path": lambda what, theirs, ours: (
        what == "absent" and theirs["in"] == "path" and f"{{{theirs['name']}}}" not in ours.path
    ),
    "a placeholder is not declared": lambda what, theirs, ours: what == "added" and f"{{{ours}}}" in theirs,
    "nullable adds null": lambda what, theirs, ours: (
        what in ("type", "enum") and theirs.get("nullable") and ours in ([theirs[what], "null"], [*theirs[what], None])
    ),
    "a pattern is written as /^a JavaScript literal$/": lambda what, theirs, ours: (
        what == "pattern" and theirs[what] == f"/{ours}/"
    ),
    "an empty enum would refuse everything": lambda what, theirs, ours: what == "enum" and theirs[what] == [],
}


def resolved_parameters(file, document, tool, cache):
    """Only what leads to the parameters is resolved: inlining all of a large document does not end."""

    def resolve(value):
        resolver = RefResolver(
            {"part": value},
            str(file),
            reference_cache=cache,
            resolve_types=RESOLVE_INTERNAL | RESOLVE_FILES,
            recursion_limit_handler=lambda *_: {},
            strict=False,
        )
        # The resolver has just filed the part under the document's address.
        cache[urlresource(resolver.parsed_url), False] = document
        resolver.resolve_references()
        return resolver.specs["part"]

    item = document["paths"][tool.path]
    item = resolve(item) if "$ref" in item else item
    operation = item.get(tool.method.lower(), item.get("additionalOperations", {}).get(tool.method))
    operation = resolve(operation) if "$ref" in operation else operation
    listed = [*(item.get("parameters") or ()), *(operation.get("parameters") or ())]
    found = [resolve(parameter) for parameter in listed if parameter.get("in") != "body"]
    return {(p["in"], p["name"]): p for p in found if p["in"] not in ("body", "formData")}


def differences(declared, tool):
    ours = {(a.location, a.name): a for a in tool._recipe.layout.arguments if not a.in_body}
    for _, name in ours.keys() - declared.keys():
        yield "added", tool.path, name
    for key, theirs in declared.items():
        if key not in ours:
            yield "absent", theirs, tool
            continue
        if ours[key].required != (theirs.get("required", False) or theirs["in"] == "path"):
            yield "required", theirs, ours[key].required
        holder = next(iter(theirs.get("content", {}).values()), theirs)
        yield from schema_differences(holder.get("schema", holder), ours[key].schema, tool._recipe.definitions)


def schema_differences(theirs, ours, definitions):
    ours = definitions.core(ours)
    for keyword in COMPARED:
        if keyword in theirs and theirs[keyword] not in [part.get(keyword) for part in (ours, *ours.get("allOf", ()))]:
            yield keyword, theirs, ours.get(keyword)
    if "items" in theirs:
        yield from schema_differences(theirs["items"], ours.get("items", {}), definitions)
    for name, part in theirs.get("properties", {}).items():
        if not part.get("readOnly"):
            yield from schema_differences(part, ours.get("properties", {}).get(name, {}), definitions)
    for part in theirs.get("allOf", ()):
        yield from schema_differences(part, ours, definitions)
    parts, own = (
        [p for p in s.get("anyOf") or s.get("oneOf") or () if p.get("type") != "null"] for s in (theirs, ours)
    )
    if len(parts) > 1 and len(parts) != len(own):
        yield "alternatives", theirs, own
    for part, mine in zip(parts, own or [ours], strict=False):
        yield from schema_differences(part, mine, definitions)


@pytest.mark.timeout(300)
def test_parameters_of_public_documents():
    counts, kinds, unexplained, unloaded = Counter(), Counter(), [], []
    for file in documents():
        bundle = read(str(file))
        cache = {}
        counts["documents"] += 1
        for tool in discovery.build(bundle).tools:
            try:
                declared = resolved_parameters(file, bundle.documents[bundle.root], tool, cache)
            except (ResolutionError, ParseError):
                unloaded.append(file.name)
                break
            counts.update(operations=1, parameters=len(declared))
            for difference in differences(declared, tool):
                if kind := next((kind for kind, fits in KINDS.items() if fits(*difference)), None):
                    kinds[kind] += 1
                else:
                    unexplained.append(f"{file.name} {tool.path}: {str(difference)[:260]}")
    print(
        dict(counts),
        f"prance cannot load {unloaded}",
        *(f"{count:5} {kind}" for kind, count in kinds.most_common()),
        sep="\n",
    )
    assert not unexplained, "\n".join(unexplained[:30])
    assert kinds.keys() == KINDS.keys()
    assert len(unloaded) <= 2
