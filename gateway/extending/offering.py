"""The operator's functions as one more service."""

from typing import Any

from pydantic import PydanticUserError, ValidationError

from gateway.calls.catalog import ServiceTools, service_tools
from gateway.errors import SettingsError
from gateway.extending.functions import Functions, describe
from gateway.extending.registering import REGISTERED
from gateway.extending.running import resolve
from gateway.settings.root import FUNCTIONS, Settings
from gateway.settings.services import ServiceSettings, ToolSettings


def function_tools(settings: Settings) -> dict[str, ServiceTools]:
    section = settings.functions
    for module in section.modules:
        resolve(module, "functions.modules", str(settings.origin.folder))
    if not REGISTERED and not section.tools:
        return {}
    try:
        executor = Functions(describe(code, name) for name, (code, _) in REGISTERED.items())
        bundle = executor.bundle()
        tools = {f"POST /{name}": _tool_settings(name, settings) for name in [*REGISTERED, *section.tools]}
    except (TypeError, NameError, ValidationError, PydanticUserError) as error:
        raise SettingsError(f"functions: {error}") from None
    policy = ServiceSettings(openapi=FUNCTIONS, prefix="", tools=tools)
    return {FUNCTIONS: service_tools(FUNCTIONS, policy, bundle, executor)}


def _tool_settings(name: str, settings: Settings) -> ToolSettings:
    """The settings file has the last word over the decorator."""
    in_code: dict[str, Any] = REGISTERED[name][1] if name in REGISTERED else {}
    in_file = settings.functions.tools.get(name, ToolSettings())
    stated = {key: getattr(in_file, key) for key in in_file.model_fields_set}
    return ToolSettings.model_validate({"name": name, **in_code, **stated})
