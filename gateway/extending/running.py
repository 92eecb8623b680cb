"""Finding and calling the operator's Python."""

import asyncio
import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from gateway.calls.values import Scope
from gateway.errors import SettingsError
from gateway.extending.types import Context


def resolve(name: str, setting: str, folder: str) -> Any:
    """A `module` or `module:object`, which may lie beside the settings file."""
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the operator's code.
        raise SettingsError(f"{setting}: cannot load {name!r}: {type(error).__name__}: {error}") from None


async def invoke(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    value = await asyncio.to_thread(function, *arguments, **named)
    return await value if inspect.isawaitable(value) else value


def context_of(scope: Scope) -> Context:
    caller = scope.caller
    return Context(
        user=caller.user,
        tenant=caller.tenant,
        roles=caller.roles,
        claims=caller.claims,
        agent=scope.agent,
        conversation=scope.conversation,
        trace=scope.trace.id,
        memory=scope.memory,
    )
