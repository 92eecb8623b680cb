"""The operator's hooks. One that fails refuses, except `on_event`, whose failure harms nothing."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import structlog

from discovery import exact_json
from gateway.catalog.entries import Entry
from gateway.domain.calls import Call, Result, Scope
from gateway.domain.extensions import Event, Hooks, Refused, ToolCall
from gateway.domain.secrets import Secrets
from gateway.domain.text import json_text
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.sources.invocation import as_json, context_of, invoke, log_failure, resolve

log = structlog.get_logger()

PATIENCE_SECONDS = 10.0
_MOST_EVENTS_WAITING = 10_000
_POINTS = ("prompt_context", "before_call", "after_call", "check_answer", "on_event")

LoadedHooks = dict[str, list[Callable[..., Any]]]


def load_hooks(settings: Settings) -> LoadedHooks:
    """The methods that the settings' hooks override, by name."""
    loaded: LoadedHooks = {point: [] for point in _POINTS}
    for name in settings.hooks:
        found = resolve(name, "hooks", str(settings.origin.folder))
        try:
            hooks = found() if isinstance(found, type) else found
        except Exception as error:
            raise SettingsError(f"hooks: cannot make {name!r}: {type(error).__name__}: {error}") from None
        overridden = [
            point
            for point in _POINTS
            if isinstance(hooks, Hooks) and getattr(type(hooks), point) is not getattr(Hooks, point)
        ]
        if not overridden:
            raise SettingsError(f"hooks: {name!r} must subclass gateway.Hooks and override one of {', '.join(_POINTS)}")
        for point in overridden:
            loaded[point].append(getattr(hooks, point))
    return loaded


class HookRunner:
    """Calls the operator's hooks, in the order of the settings."""

    def __init__(self, hooks: LoadedHooks) -> None:
        self.hooks = hooks
        self._events: asyncio.Queue[tuple[Scope, object]] = asyncio.Queue(_MOST_EVENTS_WAITING)

    async def prompt_context(self, scope: Scope, message: str) -> str:
        texts = [await _run_hook(hook, str, scope, message) for hook in self.hooks["prompt_context"]]
        return "\n\n".join(filter(None, texts))

    async def before_call(self, scope: Scope, call: Call, entry: Entry) -> dict[str, Any]:
        keys = {name: key for key, name in entry.own_names.items()}
        for hook in self.hooks["before_call"]:
            arguments = await _run_hook(hook, dict, scope, _shown(call, entry), secrets=call.secrets)
            call = call if arguments is None else replace(call, arguments=_renamed(arguments, keys))
        return call.arguments

    async def after_call(self, scope: Scope, call: Call, entry: Entry, result: Result) -> Result:
        """A refusal hides the body but not the outcome: the call has been made."""
        for hook in self.hooks["after_call"]:
            try:
                body = await _run_hook(hook, object, scope, _shown(call, entry), copy.deepcopy(result.body))
            except Refused as refusal:
                error = f"The result is withheld. {refusal}"
                return replace(result, body=None, files=(), headers={}, warnings=(), error=error)
            if body is not None:
                result = replace(result, body=body, files=result.files if body == result.body else ())
        return result

    async def check_answer(self, scope: Scope, text: str) -> str:
        for hook in self.hooks["check_answer"]:
            checked = await _run_hook(hook, str, scope, text)
            text = text if checked is None else checked
        return text

    def observe(self, scope: Scope, event: object) -> None:
        if self.hooks["on_event"]:
            try:
                self._events.put_nowait((scope, event))
            except asyncio.QueueFull:
                log.warning("on_event hooks are too slow, so an event was not shown to them")

    async def tell_observers(self, recall: Callable[[Scope], Awaitable[tuple[str, ...]]]) -> None:
        """`recall` gives the user's facts, which are stored with no event."""
        while True:
            scope, event = await self._events.get()
            try:
                scope = replace(scope, user_memory=await recall(scope))
            except Exception:
                log.warning("on_event hooks were shown an event without the user's memory", exc_info=True)
            for hook in self.hooks["on_event"]:
                data = exact_json.loads(json_text(event))
                try:
                    await _run_hook(hook, object, scope, Event(type=data.pop("type"), data=data))
                except Refused:
                    continue
            self._events.task_done()

    async def flush(self) -> None:
        """Give the observers a moment to catch up before shutdown."""
        waiting = asyncio.create_task(self._events.join())
        await asyncio.wait([waiting], timeout=2)
        waiting.cancel()


def _shown(call: Call, entry: Entry) -> ToolCall:
    arguments = _renamed(copy.deepcopy(call.arguments), entry.own_names)
    return ToolCall(id=call.id, name=call.name, arguments=arguments, writes=entry.writes)


def _renamed(arguments: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in arguments.items()}


async def _run_hook(
    hook: Callable[..., Any], kind: type, scope: Scope, *arguments: Any, secrets: Secrets | None = None
) -> Any:
    """What the hook returned, as JSON data of the kind expected, or None."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            value = await invoke(hook, context_of(scope), *arguments)
        if not isinstance(value, kind | None):
            raise TypeError(f"it returned a {type(value).__name__}, not a {kind.__name__} or None")
        return as_json(value)
    except Refused:
        raise
    except Exception:
        log_failure("a hook failed", secrets, hook=hook.__qualname__)
        raise Refused("A check could not be made.") from None
