"""Requests for every operation of an OpenAPI document, filled from values that a test knows by name."""

import itertools
import re
from dataclasses import dataclass, field

METHODS = ("get", "post", "put", "patch", "delete")


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    options: dict = field(default_factory=dict)


class Operation:
    """`known` gives a list of values for each name of a parameter or a body's member."""

    def __init__(self, document, path, method):
        self.path, self.method, self._document = path, method.upper(), document
        item = document["paths"][path]
        listed = [*item.get("parameters", ()), *item[method].get("parameters", ())]
        self._parameters = [self._resolved(parameter) for parameter in listed]
        self._content = self._resolved(item[method].get("requestBody", {})).get("content", {})

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def path_names(self):
        return re.findall(r"\{(\w+)\}", self.path)

    def requests(self, known):
        """For each filling of the path, each query with the plain body, and each body with the plain query."""
        queries, bodies = self._queries(known), self._bodies(known)
        for values in itertools.product(*(self._values(name, {}, known, needed=True) for name in self.path_names)):
            url = self.path.format(**dict(zip(self.path_names, values, strict=True)))
            yield from (Request(self.method, url, query | bodies[0]) for query in queries)
            yield from (Request(self.method, url, queries[0] | body) for body in bodies[1:])

    def _queries(self, known):
        listed = [it for it in self._parameters if it["in"] != "path"]
        places = {it["name"]: "params" if it["in"] == "query" else "headers" for it in listed}
        schema = {
            "properties": {it["name"]: it.get("schema", {}) for it in listed},
            "required": [it["name"] for it in listed if it.get("required")],
        }
        return [
            {place: {name: it for name, it in filled.items() if places[name] == place} for place in places.values()}
            for filled in self._fillings(schema, known)
        ]

    def _bodies(self, known):
        if str(self) in known:
            return [{"json": body} for body in known[str(self)]]
        if "multipart/form-data" in self._content:
            return [{"files": {"file": ("note.txt", b"A note")}}]
        if not self._content:
            return [{}]
        assert "application/json" in self._content, f"{self}: no way to fill its body"
        schema = self._resolved(self._content["application/json"]["schema"])
        return [{"json": body} for body in self._fillings(schema, known)]

    def _fillings(self, schema, known):
        """The least that is valid; that with each further value in turn; and that with all known names at once."""
        members, [example, *_] = schema.get("properties", {}), schema.get("examples", [{}])
        needed = (name for name in schema.get("required", ()) if name not in example)
        least = example | {name: self._values(name, members[name], known, needed=True)[0] for name in needed}
        each = [{name: value} for name, member in members.items() for value in self._values(name, member, known)]
        together = {name: known[name][0] for name in members if name in known}
        return [least, *(least | more for more in [*each, *([together] if len(together) > 1 else [])])]

    def _values(self, name, schema, known, needed=False):
        values = known.get(name) or self._resolved(schema).get("enum", [])
        assert values or not needed, f"{self}: no value is known for {name!r}"
        return values

    def _resolved(self, node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return self._resolved(self._document["components"][kind][name])


def operations(document):
    """Reads come first and deletions last."""
    paths = document["paths"]
    return [Operation(document, path, method) for method in METHODS for path in paths if method in paths[path]]
