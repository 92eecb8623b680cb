"""The verified identity of the request in hand."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class AgentContext:
    """Who asked, through which agent, and who approved. What the token leaves out is None."""

    user: str
    tenant: str | None = None
    roles: tuple[str, ...] = ()
    agent: str | None = None
    conversation: str | None = None
    trace: str | None = None
    tool: str | None = None
    call: str | None = None
    deadline: float | None = None
    approved_by: Mapping[str, str] | None = None
    forwarded_by: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)
    token: str | None = field(default=None, repr=False)

    @classmethod
    def from_claims(cls, claims: Mapping[str, Any], token: str | None = None, *, forwarded: bool = False) -> Self:
        if forwarded:
            # The approval was for the first hop's request, not for whatever that service asks next.
            claims = {name: value for name, value in claims.items() if name != "approved_by"}
        return cls(
            user=claims["sub"],
            tenant=claims.get("tenant"),
            roles=tuple(claims.get("roles") or ()),
            agent=(claims.get("act") or {}).get("sub"),
            conversation=claims.get("conversation"),
            trace=claims.get("trace"),
            tool=claims.get("tool"),
            call=claims.get("call"),
            deadline=claims.get("deadline"),
            approved_by=claims.get("approved_by"),
            forwarded_by=claims["aud"] if forwarded else None,
            claims=MappingProxyType(claims),
            token=token,
        )

    def time_left(self) -> float | None:
        """Seconds until the gateway stops waiting (never below zero), or None with no deadline."""
        return None if self.deadline is None else max(0.0, self.deadline - time.time())


_current: ContextVar[AgentContext | None] = ContextVar("agent_context", default=None)


def current_context() -> AgentContext | None:
    """The identity that the middleware verified, or None outside a signed request."""
    return _current.get()


@contextmanager
def using_context(context: AgentContext | None) -> Iterator[None]:
    previous = _current.set(context)
    try:
        yield
    finally:
        _current.reset(previous)
