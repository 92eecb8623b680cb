"""Verify X-Agent-Context, so that a service knows who asked, through which agent, and who approved."""

from sidecar.context import AgentContext, current_context
from sidecar.middleware import AgentContextMiddleware

__all__ = ["AgentContext", "AgentContextMiddleware", "current_context"]
