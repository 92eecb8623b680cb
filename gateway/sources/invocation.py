"""Finding and calling the operator's Python."""

import asyncio
import contextvars
import copy
import inspect
import pkgutil
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pydantic_core
import structlog

from discovery import exact_json
from gateway.domain.calls import Scope
from gateway.domain.extensions import CallFailed, Context
from gateway.domain.secrets import Secrets
from gateway.settings.base import SettingsError
from gateway.sources.interface import CallContext

# Operators' code gets its own threads. In the loop's small pool, slow code would hold up every user's calls.
_THREADS = ThreadPoolExecutor(64, thread_name_prefix="toolway-extension")


def resolve(name: str, setting: str, folder: str) -> Any:
    """A `module` or `module:object`, which may lie beside the settings file."""
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the operator's code.
        raise SettingsError(f"{setting}: cannot load {name!r}: {type(error).__name__}: {error}") from None


async def invoke(
    function: Callable[..., Any],
    *arguments: Any,
    named: dict[str, Any] | None = None,
    just_before: Callable[[], object] = object,
) -> Any:
    """Calls any kind of function. A failure is always an `Exception`, so the operator's code cannot end its run."""

    def call() -> Any:
        just_before()  # After any wait for a thread.
        try:
            value = function(*arguments, **named or {})
        except StopIteration as error:  # A future cannot carry it, and would never finish.
            raise RuntimeError("it raised StopIteration") from error
        return list(value) if inspect.isgenerator(value) else value

    try:
        if inspect.iscoroutinefunction(function):
            return await call()
        value = await asyncio.wrap_future(_THREADS.submit(contextvars.copy_context().run, call))
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await value if inspect.isawaitable(value) else value
    except SystemExit as error:
        raise RuntimeError("it tried to end the process") from error
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it awaited was cancelled") from error


def tool_caller(context: CallContext) -> Callable[[str, dict[str, Any]], Any]:
    """For `Context.call`: it gives a coroutine on the event loop, and blocks in a function's own thread."""
    loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()

    async def body_of(name: str, arguments: dict[str, Any]) -> Any:
        result = await context.call_tool(name, as_json(arguments))
        if result.outcome != "done":
            raise CallFailed(f"{name}: {result.reason}", result.outcome, result.status, result.body)
        return copy.deepcopy(result.body)  # The cache may hold it too.

    def call(name: str, arguments: dict[str, Any]) -> Any:
        coming = body_of(name, arguments)
        return (
            coming if threading.get_ident() == loop_thread else asyncio.run_coroutine_threadsafe(coming, loop).result()
        )

    return call


def context_of(scope: Scope, call: Callable[[str, dict[str, Any]], Any] | None = None) -> Context:
    caller = scope.caller
    return Context(
        user=caller.user,
        tenant=caller.tenant,
        roles=caller.roles,
        claims=copy.deepcopy(caller.claims),  # All the users of one key share the original.
        agent=scope.agent,
        conversation=scope.conversation,
        trace=scope.trace.id,
        memory=scope.memory,
        user_memory=scope.user_memory,
        dry_run=scope.stand_in is not None,
        _call=call,
    )


def as_json(value: Any, fallback: Callable[[Any], Any] | None = None) -> Any:
    """The value as JSON data. pydantic alone would round the numbers that the operator's code took from a reply."""
    if isinstance(value, list | tuple):
        return [as_json(item, fallback) for item in value]
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {key: as_json(item, fallback) for key, item in value.items()}
    if isinstance(value, exact_json.ExactNumber):
        return value
    return pydantic_core.to_jsonable_python(value, inf_nan_mode="null", fallback=fallback)


def log_failure(message: str, secrets: Secrets | None, **fields: str) -> None:
    """Logs the exception that the operator's code has raised, whose text may quote a secret argument."""
    if secrets:
        structlog.get_logger().error(message, exception=secrets.scrub(traceback.format_exc()), **fields)
    else:
        structlog.get_logger().exception(message, **fields)
