"""The Toolway gateway."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gateway.domain.extensions import CallFailed, Context, Event, Hooks, Refused, ToolCall, tool

if TYPE_CHECKING:
    from gateway.api.app import App
    from gateway.settings.root import Settings

__all__ = ["CallFailed", "Context", "Event", "Hooks", "Refused", "ToolCall", "create_app", "tool"]


def create_app(settings: "Settings | Mapping[str, Any] | str | Path | None" = None) -> "App":
    """The gateway as an ASGI app. `settings` is a YAML file's path, or the same data as a mapping."""
    from gateway.api.app import App
    from gateway.app.logs import hide_local_variables
    from gateway.app.settings_file import load_settings

    hide_local_variables()
    return App(load_settings(settings))
