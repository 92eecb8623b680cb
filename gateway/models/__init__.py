"""One streaming interface to every model API, with retries and failover."""

from gateway.models.pool import Models
from gateway.models.stream import Stream
from gateway.models.tokens import estimate_tokens
from gateway.models.tools import tool_array, tool_limit
from gateway.models.types import (
    AssistantTurn,
    CallStart,
    CallText,
    Chunk,
    Finish,
    ModelError,
    Prompt,
    Reasoning,
    Restart,
    Text,
    ToolCall,
    ToolSpec,
    ToolTurn,
    Turn,
    Usage,
    UserTurn,
)

__all__ = [
    "AssistantTurn",
    "CallStart",
    "CallText",
    "Chunk",
    "Finish",
    "ModelError",
    "Models",
    "Prompt",
    "Reasoning",
    "Restart",
    "Stream",
    "Text",
    "ToolCall",
    "ToolSpec",
    "ToolTurn",
    "Turn",
    "Usage",
    "UserTurn",
    "estimate_tokens",
    "tool_array",
    "tool_limit",
]
