"""An operation's parameters and body as one flat object of arguments."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from discovery.binding import Binding, bind, bound_name, without
from discovery.bodies import BodyFormat, choose_format
from discovery.errors import Unusable
from discovery.keywords import as_declared, types_of, with_null
from discovery.names import argument_keys, folded, plain_key
from discovery.operations import LOCATIONS, Operation, Parameter, Style
from discovery.paths import ANY_SEGMENTS, Template, span_of_pattern
from discovery.references import Json, Node
from discovery.schemas import Converter
from discovery.security import is_never_sent, is_reserved_header, takes_call_id
from discovery.shapes import Definitions, branches

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_XML_TEXT: Json = {"type": "string", "pattern": r"^\s*<"}
_OBJECT_RULES = ("minProperties", "maxProperties", "dependentRequired", "dependentSchemas", "not", "allOf")


@dataclass(frozen=True)
class Argument:
    """One argument of a tool, and where its value goes in the request."""

    key: str
    name: str
    location: str
    """A parameter's location, `field` for a property of the body, or `body` for all of it."""
    required: bool
    binding: Binding
    style: Style = field(default_factory=Style)
    bound: str | None = None
    """The bound name that fills it, if the model does not."""
    default: Any = None
    """What is sent for a required parameter that is not given."""
    span: str | None = None
    """The form of a path parameter's value, if that is several segments."""

    @property
    def schema(self) -> Json:
        return self.binding.schema

    @property
    def in_body(self) -> bool:
        return self.location in ("field", "body")


@dataclass(frozen=True)
class Layout:
    """All of an operation's arguments, and the schema that they make."""

    arguments: tuple[Argument, ...]
    body: BodyFormat | None
    body_required: bool
    body_rules: Json
    """What a flattened body must satisfy as a whole, which the flat schema cannot say."""
    id_headers: tuple[str, ...] = ()
    """Declared headers that take the call's id."""
    xml_text: Argument | None = None
    """Takes a flattened XML body as finished text, in place of its fields. Models are not told of it."""

    @property
    def offered(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.bound is None]

    @property
    def required(self) -> list[str]:
        needed = [a for a in self.offered if a.required and a.default is None]
        return [a.key for a in needed if self.body_required or not a.in_body]

    def schema(self) -> Json:
        offered = self.offered
        properties = {
            a.key: a.schema if (a.required and a.default is None) or a.in_body else with_null(a.schema) for a in offered
        }
        schema: Json = {"type": "object", "properties": properties, "additionalProperties": False}
        required = self.required
        fields = [argument for argument in offered if argument.location == "field"]
        if self.xml_text:
            properties[self.xml_text.key] = self.xml_text.schema
            replaced = [a.key for a in fields if a.key in required]
            required = [key for key in required if key not in replaced]
            schema |= {"if": {"required": [self.xml_text.key]}, "else": {"required": replaced}}
        if required:
            schema["required"] = required
        if not self.body_required and (needed := [argument.key for argument in fields if argument.required]):
            schema["dependentRequired"] = {a.key: [key for key in needed if key != a.key] for a in fields}
        return schema


def lay_out(
    operation: Operation,
    template: Template,
    converter: Converter,
    bound: frozenset[str],
    credentials: frozenset[tuple[str, str]],
    warn: Callable[[str], None],
) -> Layout:
    """The body's fields stand beside the parameters where they can, and otherwise the body is one argument."""
    definitions = converter.definitions
    listed = operation.parameters()
    parameters = _parameters(listed, template, credentials, warn)
    declared = operation.body()
    body = choose_format(declared, converter) if declared else None
    if body and (stuck := bind(body.opaque, bound, definitions).names):
        raise Unusable(f"the bound argument {min(stuck)} cannot be set in a {body.media_type} body")
    core = definitions.core(body.schema) if body else {}
    fields = _flattened(body, core, parameters) if body else None
    inner = [("field", name) for name in fields or ()] if fields is not None or not body else [("body", "body")]
    keys = argument_keys(inner + [(parameter.location, parameter.name) for parameter in parameters])

    arguments = [
        _of_parameter(key, parameter, template, converter, bound, credentials)
        for key, parameter in zip(keys[len(inner) :], parameters, strict=True)
    ]
    rules: Json = {}
    if fields is not None:
        required = set(core.get("required", ()))
        for key, (wire, schema) in zip(keys, fields.items(), strict=False):
            name = bound_name(bound, wire, key, plain_key(wire))
            arguments.append(Argument(key, wire, "field", wire in required, Binding(schema, definitions), bound=name))
        rules = body_rules(core)
    elif body and declared:
        arguments.append(_whole_body(body, declared.description, declared.required, bound, definitions))
    warn_of_lookalikes(arguments, bound, warn)
    headers = [p for p in listed if p.location == "header" and ("header", p.name.lower()) not in credentials]
    id_headers = tuple(p.name for p in headers if takes_call_id(p.name, required=p.required))
    # Text is not inspected, so it could carry a field that is bound.
    as_text = body and body.kind == "xml" and fields is not None and not any(a.bound for a in arguments if a.in_body)
    xml_text = Argument("body", "body", "body", False, Binding(_XML_TEXT, definitions)) if as_text else None
    return Layout(tuple(arguments), body, bool(declared and declared.required), rules, id_headers, xml_text)


def _flattened(body: BodyFormat, core: Json, parameters: list[Parameter]) -> dict[str, Json] | None:
    """The body's fields, or None if it has none that can stand beside these parameters without a clash of names."""
    fields = body_fields(core) if body.kind in ("json", "form", "multipart", "xml") else None
    if not fields:
        return fields
    own, others = set(map(plain_key, fields)), {plain_key(parameter.name) for parameter in parameters}
    # An XML body can also be given as text, which takes the name `body`.
    return None if own & others or (body.kind == "xml" and "body" in own | others) else fields


def _of_parameter(
    key: str,
    parameter: Parameter,
    template: Template,
    converter: Converter,
    bound: frozenset[str],
    credentials: frozenset[tuple[str, str]],
) -> Argument:
    definitions = converter.definitions
    schema = definitions.core(converter.convert(parameter.schema, parameter=True))
    if parameter.style.spreads or parameter.location == "querystring":
        place = "query" if parameter.location == "querystring" else parameter.location
        if reserved := frozenset(name for location, name in credentials if location == place):
            schema = without(schema, reserved, definitions)
    if parameter.description:
        schema = schema | {"description": parameter.description}
    span = _span(parameter, schema, template)
    if span and span != ANY_SEGMENTS:
        schema = schema | {"description": f"Form: {span}. {schema.get('description', '')}".strip()}
    name = bound_name(bound, parameter.name, key, plain_key(parameter.name))
    if not name and parameter.location == "header":
        spellings = (parameter.name.lower(), key.lower())
        name = next((other for other in sorted(bound) if other.lower() in spellings), None)
    binding = bind(schema, frozenset() if name else bound, definitions)
    argument = Argument(key, parameter.name, parameter.location, parameter.required, binding, parameter.style, name)
    return replace(argument, default=sent_default(argument), span=span)


def _span(parameter: Parameter, schema: Json, template: Template) -> str | None:
    if parameter.location != "path" or types_of(schema) not in ([], ["string"]):
        return None
    stated = template.spans.get(parameter.name) or span_of_pattern(schema.get("pattern", ""))
    return stated or (ANY_SEGMENTS if parameter.keeps_slashes else None)


def sent_default(argument: Argument) -> Any:
    """A required parameter's default, unless the parameter's own schema would refuse it."""
    if not argument.required or argument.bound or argument.schema.get("default") in (None, "", [], {}):
        return None
    default = as_declared(argument.schema["default"], types_of(argument.schema))
    return default if argument.binding.definitions.validator(argument.schema).is_valid(default) else None


def _whole_body(
    body: BodyFormat, description: str, required: bool, bound: frozenset[str], definitions: Definitions
) -> Argument:
    schema = body.schema
    if body.kind in ("form", "multipart") and "type" not in definitions.merged(schema):
        schema = schema | {"type": "object"}
    if description and "description" not in schema:
        schema = schema | {"description": description}
    binding = bind(schema, bound, definitions)
    if body.kind == "xml" and not binding.names:
        notes = {"description": schema["description"]} if "description" in schema else {}
        binding = Binding(notes | {"anyOf": [body.schema, _XML_TEXT]}, definitions)
    return Argument("body", "body", "body", required, binding)


def body_rules(core: Json) -> Json:
    """What a flattened body must satisfy as a whole."""
    return {k: core[k] for k in (*_OBJECT_RULES, "if", "then", "else") if k in core}


def body_fields(core: Json) -> dict[str, Json] | None:
    """An object body's properties, or None for a body that must stay whole."""
    if set(types_of(core)) - {"object", "null"} or branches(core):
        return None
    extra = core.get("additionalProperties")
    if "patternProperties" in core or (extra and extra is not True):
        return None
    if "properties" not in core and extra is not False:
        return None
    properties: dict[str, Json] = core.get("properties", {})
    return properties | {name: {} for name in core.get("required", ()) if name not in properties}


def _parameters(
    declared: list[Parameter],
    template: Template,
    credentials: frozenset[tuple[str, str]],
    warn: Callable[[str], None],
) -> list[Parameter]:
    fixed = {unquote(pair.partition("=")[0]) for pair in template.query}
    declared = _matched_to_path(declared, template)
    kept = []
    for parameter in declared:
        location, name = parameter.location, parameter.name
        if (location, name.lower()) in credentials or (location == "query" and name in fixed):
            continue
        if location == "header" and is_reserved_header(name):
            if parameter.required and is_never_sent(name):
                warn(f"the required header {name} is never taken from a model; give its value in `auth.headers`")
            continue
        if location == "path" and name not in template.names:
            warn(f"the path parameter {name} is not in the path and is left out")
        elif location in ("header", "cookie") and not _TOKEN.fullmatch(name):
            if parameter.required:
                raise Unusable(f"{name!r} is not a valid name for a {location}")
            warn(f"{name!r} is not a valid name for a {location} and is left out")
        else:
            kept.append(parameter)
    known = {(parameter.location, parameter.name) for parameter in declared}
    implied = [("path", name) for name in template.names] + [("query", name) for name in template.query_names]
    for location, name in dict.fromkeys(implied):
        if (location, name) not in known and (location, name.lower()) not in credentials:
            warn(f"the {location} parameter {name} is not declared; it is taken as text")
            style = Style("simple", explode=False) if location == "path" else Style()
            kept.append(Parameter(name, location, True, Node({"type": "string"}, ""), style))
    return sorted(kept, key=lambda parameter: LOCATIONS.index(parameter.location))


def _matched_to_path(declared: list[Parameter], template: Template) -> list[Parameter]:
    """ASP.NET ignores case, so its documents may declare `Id` for `{id}`."""
    exact = {parameter.name for parameter in declared if parameter.location == "path"}
    unclaimed = {name.lower(): name for name in template.names if name not in exact}
    return [
        replace(p, name=unclaimed.pop(p.name.lower(), p.name))
        if p.location == "path" and p.name not in template.names
        else p
        for p in declared
    ]


def warn_of_lookalikes(arguments: list[Argument], bound: frozenset[str], warn: Callable[[str], None]) -> None:
    similar = {folded(name): name for name in sorted(bound)}
    for argument in arguments if bound else ():
        if argument.bound is None and (name := similar.get(folded(argument.name))):
            warn(f"{argument.name} looks like the bound {name} but is offered to the model; bind it too")
