"""The operator's Jinja templates and conditions, run in a sandbox."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from gateway.text import json_text

if TYPE_CHECKING:
    import jinja2


class TemplateFailed(ValueError):
    pass


def _shown(value: object) -> object:
    if value is None:
        return ""
    return json_text(value) if isinstance(value, dict | list | bool) else value


@cache
def _environment(strict: bool) -> "jinja2.Environment":
    import jinja2.sandbox

    class Environment(jinja2.sandbox.ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            # `order.items` means the order's items, not the dictionary's method.
            if isinstance(obj, dict) and attribute in obj:
                return obj[attribute]
            return super().getattr(obj, attribute)

    return Environment(
        undefined=jinja2.StrictUndefined if strict else jinja2.ChainableUndefined,
        finalize=_shown,
    )


def variables(template: str) -> set[str]:
    """The names that a template reads. Raises ValueError if it does not compile."""
    import jinja2.meta

    environment = _environment(False)
    try:
        environment.from_string(template)
        return jinja2.meta.find_undeclared_variables(environment.parse(template))
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {error.message}") from None


def condition_variables(condition: str) -> set[str]:
    return variables("{% if " + condition + " %}{% endif %}")


@lru_cache(maxsize=1024)
def _template(template: str) -> "jinja2.Template":
    return _environment(False).from_string(template)


@lru_cache(maxsize=1024)
def _condition(condition: str) -> "jinja2.environment.TemplateExpression":
    return _environment(True).compile_expression(condition, undefined_to_none=False)


def render(template: str, values: Mapping[str, Any]) -> str:
    if "{" not in template:
        return template
    try:
        return _template(template).render(values)
    except Exception as error:  # A template can raise whatever its filters do.
        raise TemplateFailed(f"the template failed: {error}") from error


def holds(condition: str, values: Mapping[str, Any]) -> bool:
    """Raises TemplateFailed if the condition needs a value that is missing or of another type."""
    try:
        return bool(_condition(condition)(values))
    except Exception as error:
        raise TemplateFailed(f"the condition failed: {error}") from error
