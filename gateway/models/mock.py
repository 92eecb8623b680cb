"""The `mock` model: it plays a script from a file, for users' own tests."""

import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from discovery.sources import SourceError, parse_text
from gateway.domain.text import json_text
from gateway.models.metering import Charge, Meter
from gateway.models.types import (
    AssistantTurn,
    CallStart,
    CallText,
    Chunk,
    Finish,
    ModelError,
    Prompt,
    Text,
    Usage,
    UserTurn,
    estimate_tokens,
)
from gateway.settings.base import Pattern, Section
from gateway.settings.budgets import Price


class ScriptedTurn(Section):
    """What the mock says or calls in one turn."""

    say: str = ""
    call: str | None = None
    arguments: dict[str, Any] | str = {}
    """Text is sent as it is, to try a broken call."""


class Scene(Section):
    """The turns that answer messages of one pattern."""

    when: Pattern = ""
    turns: tuple[ScriptedTurn, ...]


def read_script(path: str) -> list[Scene]:
    """Raises ValueError with the cause."""
    try:
        return TypeAdapter(list[Scene]).validate_python(parse_text(Path(path).read_bytes(), path, unique_keys=True))
    except (OSError, SourceError) as error:
        raise ValueError(f"cannot read the script: {error}") from None
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'top'}: {fault['msg']}" for fault in error.errors())
        raise ValueError(f"{path} must be a list of scenes with `when` and `turns` ({'; '.join(faults)})") from None


class MockStream:
    """It keeps no state: the message picks the scene, and the turns taken since then pick the turn."""

    def __init__(self, name: str, script: str, prompt: Prompt, price: Price | None, meter: Meter | None) -> None:
        self.finish = Finish("stopped", Usage(estimated=True), name)
        self.failed_attempts: list[str] = []
        self._script = script
        self._prompt, self._price, self._meter = prompt, price, meter

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        if self._meter:
            await self._meter.admit()
        turn, name = self._next_turn(), self.finish.model
        arguments = turn.arguments if isinstance(turn.arguments, str) else json_text(turn.arguments)
        # Its tokens are estimated, so that prices and budgets can be tried with it.
        written = estimate_tokens(turn.say + (turn.call + arguments if turn.call else ""))
        self.finish = Finish("stopped", Usage(self._prompt.tokens(), written, estimated=True), name)
        if self._meter:
            self._meter.charge(Charge(name, "complete", self.finish.usage, self._price))
        for word in re.findall(r"\s*\S+|\s+", turn.say):
            yield Text(word)
        if turn.call:
            yield CallStart(0, turn.call)
            yield CallText(0, arguments)
        self.finish = Finish("complete", self.finish.usage, self.finish.model)

    def _next_turn(self) -> ScriptedTurn:
        message, taken = "", 0
        for turn in self._prompt.turns:
            if isinstance(turn, UserTurn) and not turn.is_correction:
                message, taken = turn.text.rpartition("</context>\n\n")[2], 0
            taken += isinstance(turn, AssistantTurn)
        try:
            scenes = read_script(self._script)
        except ValueError as error:
            raise ModelError(f"The mock model failed: {error}") from None
        scene = next((scene for scene in scenes if re.search(scene.when, message, re.IGNORECASE)), None)
        if scene is None or taken >= len(scene.turns):
            raise ModelError(f"The mock model's script has no turn {taken + 1} for this message")
        return scene.turns[taken]
