"""`@gateway.tool`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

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
