"""Verify X-Agent-Context, so that a service knows who asked, through which agent, and who approved."""

from sidecar.carrying import ContextFilter, carry_context, forward_context
from sidecar.context import AgentContext, current_context
from sidecar.middleware import AgentContextMiddleware

__all__ = [
    "AgentContext",
    "AgentContextMiddleware",
    "ContextFilter",
    "carry_context",
    "current_context",
    "forward_context",
]
