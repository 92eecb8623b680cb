"""The operator's Jinja templates, run in a sandbox."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache, partial, reduce
from operator import add
from typing import Any

import jinja2
import jinja2.filters
import jinja2.meta
import jinja2.runtime
import jinja2.sandbox
from jinja2 import nodes

from discovery import exact_json
from discovery.exact_json import ExactEncoder


class TemplateFailed(ValueError):
    """A template could not be evaluated with the values given."""


def _shown(value: object) -> object:
    if value is None:
        return ""
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), cls=ExactEncoder)
    return value


class _Environment(jinja2.sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("+-*/")

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `order.items` means the order's items, not the dictionary's method.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: jinja2.runtime.Context, operator: str, left: Any, right: Any) -> Any:
        return _calculated(self.binop_table[operator], left, right, is_exact=operator != "/")


def _calculated(operate: Callable[[Any, Any], Any], left: Any, right: Any, is_exact: bool = True) -> Any:
    """As decimals: with floats, a refund of 19.90 * 3 would be sent as 59.699999999999996."""
    are_numbers = all(isinstance(each, int | float) and not isinstance(each, bool) for each in (left, right))
    if not are_numbers or not (isinstance(left, float) or isinstance(right, float)):
        return operate(left, right)
    result = operate(Decimal(repr(left)), Decimal(repr(right)))
    is_rounded = is_exact and Decimal(repr(float(result))) != result
    return exact_json.ExactNumber(str(result)) if is_rounded else float(result)


def _sum(items: Iterable[Any], attribute: str | int | None = None, start: Any = 0) -> Any:
    amounts = map(jinja2.filters.make_attrgetter(_TEMPLATES, attribute), items)
    return reduce(partial(_calculated, add), amounts, start)


_TEMPLATES = _Environment(undefined=jinja2.ChainableUndefined, finalize=_shown)
_TEMPLATES.filters["sum"] = _sum
_TEMPLATES.policies["json.dumps_kwargs"] = {"sort_keys": True, "cls": ExactEncoder}
_WHOLE = re.compile(r"\{\{[-+]?(.*?)-?\}\}", re.DOTALL)


def variables(template: str) -> set[str]:
    """The names that a template reads. Raises ValueError if it does not compile."""
    try:
        _TEMPLATES.from_string(template)
        return jinja2.meta.find_undeclared_variables(_TEMPLATES.parse(template))
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {error.message}") from None


@lru_cache(maxsize=1024)
def _template(template: str) -> jinja2.Template:
    return _TEMPLATES.from_string(template)


def render(template: str, values: Mapping[str, Any]) -> str:
    if "{" not in template:
        return template
    try:
        return _template(template).render(values)
    except Exception as error:  # A template can raise whatever its filters do.
        raise TemplateFailed(f"the template failed: {error}") from error


def variables_in(value: Any) -> set[str]:
    """Of all the templates in a value that `fill` takes."""
    if isinstance(value, dict | list):
        return {name for item in (value.values() if isinstance(value, dict) else value) for name in variables_in(item)}
    return set(_kept_variables(value)) if isinstance(value, str) else set()


_kept_variables = lru_cache(maxsize=1024)(variables)


def fill(value: Any, values: Mapping[str, Any]) -> Any:
    """Arguments from templates. One whole `{{ expression }}` keeps its type, and a missing value is never blank."""
    if isinstance(value, dict):
        return {name: fill(item, values) for name, item in value.items()}
    if isinstance(value, list):
        return [fill(item, values) for item in value]
    if not isinstance(value, str) or "{" not in value:
        return value
    try:
        return _filler(value)(values)
    except Exception as error:  # Its own message could quote a value, which is not masked.
        why = "has no value" if isinstance(error, jinja2.UndefinedError) else f"met a {type(error).__name__}"
        raise TemplateFailed(f"`{value}` {why}") from None


def _present(value: object) -> object:
    if value is None or isinstance(value, jinja2.Undefined):
        raise jinja2.UndefinedError
    return value


@lru_cache(maxsize=1024)
def _filler(template: str) -> Callable[[Mapping[str, Any]], Any]:
    match _TEMPLATES.parse(template).body, _WHOLE.fullmatch(template.strip()):
        case [nodes.Output(nodes=[_])], re.Match() as whole:
            expression = _TEMPLATES.compile_expression(whole[1])
            return lambda values: exact_json.loads(json.dumps(_present(expression(values)), cls=ExactEncoder))
    return _TEMPLATES.overlay(finalize=lambda value: _shown(_present(value))).from_string(template).render
