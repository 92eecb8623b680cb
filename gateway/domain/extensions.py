"""What an operator's functions and hooks are given. These names are public: only add to them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar, overload

T = TypeVar("T")
Given: TypeAlias = T | Awaitable[T]
"""A hook may be a plain function, which runs in a thread, or a coroutine function."""


class Refused(Exception):
    """Raise it to refuse a call or an answer. Its message is shown to the model or the user."""


class CallFailed(Refused):
    """`Context.call` raises it for any outcome but `done`. If the function lets it pass, the model is told why."""

    def __init__(self, message: str, outcome: str, status: int | None = None, body: Any = None) -> None:
        super().__init__(message)
        self.outcome, self.status, self.body = outcome, status, body


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """Who is asking, and in which conversation."""

    user: str
    tenant: str
    roles: tuple[str, ...]
    claims: Mapping[str, Any]
    agent: str | None
    conversation: str | None
    trace: str
    memory: dict[str, Any]
    """The conversation's working memory: up to 4 KB of JSON. Changes are stored with its next event."""
    user_memory: tuple[str, ...] = ()
    """The facts that are kept about the user across conversations, if the agent has `user_memory`."""
    dry_run: bool = False
    """Set in a shadow or an evaluation, whose writes are never sent. Code that finds it set should change nothing."""
    _call: Callable[[str, dict[str, Any]], Any] | None = field(default=None, repr=False, compare=False)

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
        """Use another tool as this caller, and get its reply's body. In a coroutine function, await it."""
        if self._call is None:
            raise CallFailed("Only a tool's function can call other tools.", "refused")
        return self._call(tool, {**(arguments or {}), **named})


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    """A validated call, as a hook sees it."""

    id: str
    name: str
    arguments: dict[str, Any]
    writes: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened in a conversation, as `on_event` is told it."""

    type: str
    data: dict[str, Any]


class Hooks:
    """Override any of these. Each but `on_event` refuses if it fails, or takes over 10 seconds."""

    def prompt_context(self, context: Context, message: str) -> Given[str | None]:
        """Text for the model to read with this message: long-term memory, retrieved passages."""
        return None

    def before_call(self, context: Context, call: ToolCall) -> Given[dict[str, Any] | None]:
        """Runs before approval. Return other arguments, which are validated again, or raise `Refused`."""
        return None

    def after_call(self, context: Context, call: ToolCall, body: Any) -> Given[Any]:
        """Return the result's body as the model, the logs and the frontend are to see it, or None to keep it."""
        return None

    def check_answer(self, context: Context, text: str) -> Given[str | None]:
        """The model's text is held until this passes. Return other text, or raise `Refused`."""
        return None

    def on_event(self, context: Context, event: Event) -> Given[None]:
        """Told of each stored event, in order, and of each direct call. It holds nothing up."""
        return None


F = TypeVar("F", bound=Callable[..., Any])

REGISTERED: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {}
"""By name: each function, and its settings as a tool."""


@overload
def tool(function: F, /) -> F: ...


@overload
def tool(
    *,
    name: str | None = None,
    effect: Literal["read", "write"] = "write",
    confirm: str | None = None,
    roles: Sequence[str] = (),
    secret: Sequence[str] = (),
) -> Callable[[F], F]: ...


def tool(function: F | None = None, /, *, name: str | None = None, **settings: Any) -> F | Callable[[F], F]:
    """Offer a typed function as a tool in every gateway that this process starts afterwards.

    Its docstring describes it. Unless `effect` is `read`, it is a write and waits for approval.
    """

    def register(function: F) -> F:
        key = name or function.__name__
        other = REGISTERED.get(key, (function,))[0]
        if (other.__module__, other.__qualname__) != (function.__module__, function.__qualname__):
            raise ValueError(f"{other.__module__} already has a tool named {key!r}: give this one another name")
        REGISTERED[key] = function, settings
        return function

    return register(function) if function else register
