"""A JSON Schema of the settings file, for editors.

pydantic's own schema describes the values after they are read. This one describes the file as people write it: with
units, shorthands and variables. The rules that span several keys are left to `toolway check`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, JsonValue, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from gateway.settings import base, kubernetes, limits, network, root, services, sources, storage, tools
from gateway.settings.agents import AgentSettings
from gateway.settings.base import Section
from gateway.settings.descriptions import description
from gateway.settings.models import ModelSettings

Schema = dict[str, Any]
Forms = list[Schema]
"""The ways in which one value may be written."""


def _named(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _matching(pattern: str, expected: str) -> Schema:
    """Editors show the message in place of the pattern."""
    return {"type": "string", "pattern": pattern, "patternErrorMessage": f"Expected {expected}."}


def _with_unit(units: Iterable[str], number: str, expected: str) -> Schema:
    # JSON Schema's patterns have no flag for letter case.
    spelt = "|".join(re.sub(".", lambda letter: f"[{letter[0]}{letter[0].upper()}]", unit) for unit in units)
    return _matching(rf"^\s*\d+(\.\d+)?\s*({spelt})?\s*$", expected) | {
        "type": [number, "string"],
        "exclusiveMinimum": 0,
    }


_SCALARS: dict[str, Schema] = {
    "variable": _matching(r"\$\{.+\}", "a value of this key's type, or a variable such as ${NAME}"),
    "text": {"type": ["string", "number"]},
    "secret": {"type": ["string", "number"]},
    "path": {"type": "string", "minLength": 1},
    "url": _matching("^[Hh][Tt][Tt][Pp][Ss]?://", "a URL that starts with http:// or https://"),
    "rate": _matching(f"^{limits.RATE}$", "a rate such as 60/minute"),
    "duration": _with_unit(base.TIME_UNITS, "number", "a duration such as 500ms, 10s, 5m, 2h or 30d"),
    "size": _with_unit(base.SIZE_UNITS, "integer", "a size such as 64KB or 8MB"),
}
_VARIABLE, _TEXT, _NULL = _named("variable"), _named("text"), {"type": "null"}

_PLAIN: dict[object, Forms] = {
    str: [_TEXT],
    SecretStr: [_named("secret")],
    ZoneInfo: [{"type": "string"}],
    datetime: [{"type": "string"}],
    bool: [{"type": "boolean"}, _VARIABLE],
    int: [{"type": "integer"}, _VARIABLE],
    float: [{"type": "number"}, _VARIABLE],
    Decimal: [{"type": ["number", "string"], "pattern": r"^\d+(\.\d+)?$"}, _VARIABLE],
    NoneType: [_NULL],
    Any: [{}],
    JsonValue: [{}],
}


def _as(name: str) -> Callable[[Forms], Forms]:
    return lambda _: [_named(name), _VARIABLE]


def _or_one_item(forms: Forms) -> Forms:
    return [*forms, *_forms_of(forms[0]["items"])]


# What each validator that runs before the type's own makes of the type's forms. All of them must be here.
_SHORTHANDS: dict[object, Callable[[Forms], Forms]] = {
    base.duration: _as("duration"),
    base.size: _as("size"),
    base.path_as_text: lambda _: [_named("path")],
    base.one_or_many: _or_one_item,
    tools.one_or_many_rules: _or_one_item,
    network.no_proxy_entries: _or_one_item,
    kubernetes.names_or_mapping: lambda forms: [*forms, {"type": "array", "items": _TEXT, "minItems": 1}, _TEXT],
    storage.flag_as_text: lambda forms: [*forms, {"type": "boolean"}],
    root.on_or_off: lambda forms: [*forms, {"type": "boolean"}],
    **dict.fromkeys((base.as_secret, network.none_if_empty, sources.url_or_command, sources.of_one_kind), list),
}
# The later checks that a pattern can express.
_CHECKS: dict[object, Callable[[Forms], Forms]] = {
    base.http_url: _as("url"),
    limits.checked_rate: _as("rate"),
    services.checked_source: lambda _: [{"type": "string", "pattern": f"^({services.BINDING_SOURCE})$"}, _VARIABLE],
}
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "le": "maximum"}
# An entry of these may be a name with nothing after it.
_MAY_BE_BARE = (AgentSettings, tools.ToolSettings, kubernetes.NamespaceSettings)


def settings_schema() -> Schema:
    """It is of draft 7, which every editor reads."""
    sections: dict[str, Schema] = {}
    top = _section(root.Settings, sections)
    head = {"$schema": "http://json-schema.org/draft-07/schema#"}
    # The copy shares nothing with this module's constants.
    schema: Schema = to_jsonable_python(head | top | {"definitions": _SCALARS | sections})
    return schema


def _section(section: type[Section], sections: dict[str, Schema]) -> Schema:
    keys = {key: _key(section, key, field, sections) for key, field in section.model_fields.items()}
    schema: Schema = {"type": "object", "properties": keys, "additionalProperties": False}
    required = {"required": [key for key, field in section.model_fields.items() if field.is_required()]}
    if section is ModelSettings:
        maybe_mock = {"required": ["api"], "properties": {"api": _either([{"const": "mock"}, _VARIABLE])}}
        return schema | {"if": maybe_mock, "else": required}
    if section is sources.OpenApiService:
        return schema  # The command line may give its `openapi`.
    return schema | required if required["required"] else schema


def _key(section: type[Section], key: str, field: FieldInfo, sections: dict[str, Schema]) -> Schema:
    forms = _refined(_forms(field.annotation, sections), field.metadata)
    # A key whose lines are all commented out counts as absent, unless that would let more through.
    if key == "auth":
        forms = [form for form in forms if form != _NULL]
    elif not field.is_required():
        forms = [*forms, _NULL]
    # Draft 7 ignores whatever stands beside a reference.
    schema = {"description": description(section, key), "anyOf": _distinct(forms)}
    if field.is_required() or field.default_factory or isinstance(field.default, Section):
        return schema
    return schema if field.default in (None, "", (), {}) else schema | {"default": _written(field.default, forms)}


def _forms(annotation: Any, sections: dict[str, Schema]) -> Forms:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _refined(_forms(arguments[0], sections), arguments[1:])
    if origin in (Union, UnionType):
        return [form for member in arguments for form in _forms(member, sections)]
    if origin is Literal:
        return [{"enum": list(arguments)}, *([_VARIABLE] if isinstance(arguments[0], str) else [])]
    if origin is tuple:
        return [{"type": "array", "items": _either(_forms(arguments[0], sections))}]
    if origin is dict:
        values = _forms(arguments[1], sections) + ([_NULL] if arguments[1] in _MAY_BE_BARE else [])
        names = _forms(arguments[0], sections)[0]
        mapping = {"type": "object", "additionalProperties": _either(values)}
        return [mapping | {"propertyNames": {"pattern": names["pattern"]}} if "pattern" in names else mapping]
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    if annotation.__name__ not in sections:
        sections[annotation.__name__] = _section(annotation, sections)
    return [_named(annotation.__name__)]


def _refined(forms: Forms, metadata: Iterable[Any]) -> Forms:
    for item in metadata:
        if isinstance(item, FieldInfo):
            forms = _refined(forms, item.metadata)
        elif isinstance(item, BeforeValidator):
            forms = [*forms, _TEXT] if isinstance(item.func, base.ShortFor) else _SHORTHANDS[item.func](forms)
        elif isinstance(item, AfterValidator):
            forms = _CHECKS.get(item.func, list)(forms)
        elif pattern := getattr(item, "pattern", None):
            forms = [{"type": ["string", "number"], "pattern": pattern}, _VARIABLE]
        elif "type" in forms[0]:
            forms = [forms[0] | dict(_bounds(item, forms[0])), *forms[1:]]
    return forms


def _bounds(constraint: object, form: Schema) -> Iterator[tuple[str, object]]:
    length = "minItems" if form["type"] == "array" else "minProperties" if form["type"] == "object" else "minLength"
    for name, keyword in (_BOUNDS | {"min_length": length}).items():
        if (bound := getattr(constraint, name, None)) is not None:
            yield keyword, bound


def _distinct(forms: Forms) -> Forms:
    return [form for index, form in enumerate(forms) if form not in forms[:index]]


def _either(forms: Forms) -> Schema:
    return {"anyOf": _distinct(forms)} if len(forms) > 1 else forms[0]


def _forms_of(schema: Schema) -> Forms:
    return list(schema.get("anyOf", [schema]))


def _written(default: Any, forms: Forms) -> object:
    if _named("duration") in forms:
        return _in_largest_unit(default, base.TIME_UNITS)
    return _in_largest_unit(default, base.SIZE_UNITS).upper() if _named("size") in forms else default


def _in_largest_unit(amount: float, units: Mapping[str, float]) -> str:
    unit = max((unit for unit in units if (amount / units[unit]).is_integer()), key=units.__getitem__)
    return f"{amount / units[unit]:.0f}{unit}"
