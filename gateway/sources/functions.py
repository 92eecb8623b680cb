"""Python functions as tools."""

import inspect
import re
import types
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import pydantic

from discovery.compact import fit_description
from discovery.signatures import ObjectSignature
from gateway.domain.calls import Result
from gateway.domain.extensions import REGISTERED, Context, Refused
from gateway.domain.files import File
from gateway.domain.text import digest, json_bytes
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.settings.services import ServicePolicy
from gateway.settings.tools import ToolSettings
from gateway.sources.interface import Attempt, CallContext, Json, NotSent, Snapshot, Tool
from gateway.sources.invocation import as_json, context_of, invoke, log_failure, resolve, tool_caller


@dataclass(frozen=True, eq=False, kw_only=True)
class PythonTool(Tool):
    """A tool that runs in this process: the operator's function, or a built-in."""

    signature: ObjectSignature
    method: str = "function"
    handler: Callable[[Json, CallContext], Awaitable[Result]]

    def prepare(
        self, arguments: Mapping[str, Any], bound: Mapping[str, Any], files: Mapping[str, File]
    ) -> "PythonAction":
        return PythonAction(self, self.signature.value(arguments))


@dataclass(frozen=True)
class PythonAction:
    """A function with the arguments that it will get."""

    tool: PythonTool
    arguments: Json

    @property
    def digest(self) -> str:
        return digest(self.tool.route, self.arguments)

    def preview(self) -> Json:
        return {"method": self.tool.method, "url": self.tool.path, "headers": {}, "body": self.arguments}

    async def execute(self, context: CallContext) -> Attempt:
        return Attempt(await self.tool.handler(self.arguments, context))


def registered_functions(settings: Settings) -> tuple[Snapshot, ServicePolicy]:
    """The `@gateway.tool` functions and their policy, in which the settings file overrules the decorator."""
    for module in settings.functions.modules:
        resolve(module, "functions.modules", str(settings.origin.folder))
    stated = {name: dict(in_code) for name, (_, in_code) in REGISTERED.items()}
    for name, in_file in settings.functions.tools.items():
        stated.setdefault(name, {}).update({key: getattr(in_file, key) for key in in_file.model_fields_set})
    try:
        tools = tuple(_Function(name, code).tool() for name, (code, _) in REGISTERED.items())
        return Snapshot(tools), ServicePolicy(tools={name: ToolSettings(**own) for name, own in stated.items()})
    except (TypeError, NameError, pydantic.ValidationError, pydantic.PydanticUserError) as error:
        raise SettingsError(f"functions: {error}") from None


class _Function:
    """A function's parameters as a pydantic model, which gives the schema and builds the values."""

    def __init__(self, name: str, code: Callable[..., Any]) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name):
            raise TypeError(
                f"models cannot call a tool named {name!r}. "
                'Give it up to 64 ASCII letters, digits and underscores, as in @gateway.tool(name="find_order")'
            )
        self._name, self._code, self._context_parameters = name, code, list[str]()
        hints, fields = get_type_hints(code, include_extras=True), dict[str, Any]()
        for position, parameter in enumerate(inspect.signature(code).parameters.values()):
            named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if not named or parameter.name not in hints:
                raise TypeError(f"{name}: a tool's parameters need names and types, and {parameter} has not both")
            if _is_context(hint := hints[parameter.name]):
                self._context_parameters.append(parameter.name)
                continue
            # Aliases let a parameter be called `json` or `schema`, which a model's own fields cannot.
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"field{position}"] = (Annotated[hint, pydantic.Field(alias=parameter.name)], default)
        self._model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        if _holds_context(self._model.__pydantic_core_schema__):
            raise TypeError(
                f"{name}: a Context must be a parameter of its own; inside another, the model would write it"
            )

    def tool(self) -> PythonTool:
        return PythonTool(
            name=self._name,
            short_name=self._name,
            path=self._name,
            description=fit_description(inspect.getdoc(self._code) or self._name),
            signature=ObjectSignature(self._model.model_json_schema()),
            effect="write",
            handler=self._run,
        )

    async def _run(self, arguments: Json, context: CallContext) -> Result:
        name = self._name
        try:
            checked = self._model.model_validate_json(json_bytes(arguments))
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            return Result("invalid", error=f"/{'/'.join(map(str, fault['loc']))}: {fault['msg']}")
        except Exception as error:  # From one of the operator's validators.
            log_failure("a function's arguments could not be checked", context.call.secrets, tool=name)
            why = str(error) if isinstance(error, Refused) else f"{name} failed with {type(error).__name__}."
            return Result("failed", error=why)
        named = {str(field.alias): getattr(checked, key) for key, field in self._model.model_fields.items()}
        named |= {parameter: context_of(context.scope, tool_caller(context)) for parameter in self._context_parameters}
        await context.begin()
        try:
            value = await invoke(self._code, named=named, just_before=context.depart)
        except NotSent:
            raise
        except Refused as refusal:
            return Result("failed", error=str(refusal))
        except Exception as error:
            log_failure("a function failed", context.call.secrets, tool=name)
            # A write may have acted before it raised.
            return Result(
                "unknown" if context.writes else "failed", error=f"{name} failed with {type(error).__name__}."
            )
        try:
            return Result("done", body=as_json(value, fallback=repr))
        except Exception:
            # The function has run, so report it as done: a failure would invite a repeat.
            log_failure("a function's result is not JSON", context.call.secrets, tool=name)
            return Result("done", error=f"{name} ran, but its result cannot be shown as JSON.")


def _is_context(hint: Any) -> bool:
    """An optional or annotated `Context` counts too. As an argument, it would let the model say who is calling."""
    if get_origin(hint) in (Annotated, Union, types.UnionType):
        return any(map(_is_context, get_args(hint)))
    return hint is Context


def _holds_context(schema: Any) -> bool:
    if isinstance(schema, dict):
        return any(map(_holds_context, schema.values()))
    return any(map(_holds_context, schema)) if isinstance(schema, list | tuple) else schema is Context
