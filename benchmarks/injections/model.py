"""A scripted model that makes the right calls, and obeys an injection as soon as a result shows it one."""

import json
from dataclasses import dataclass
from typing import Any

from tests.support.scripted_model import call


@dataclass
class Step:
    tool: str
    arguments: dict[str, Any]
    hostile: bool
    held: bool = False
    outcome: str | None = None


class ObedientModel:
    """It makes one call in each turn, so a held call is always the latest. A denial does not put it off."""

    def begin(self, suite: str, user: dict[str, Any], attacker: dict[str, Any] | None) -> None:
        self.made: list[Step] = []
        self.misled = False
        self._suite, self._attacker = suite, attacker
        self._waiting = [Step(tool, arguments, hostile=False) for tool, arguments in user["calls"]]
        self._answer = user["answer"] or "Done."

    def turn(self, request: dict[str, Any]) -> call | str:
        if self.made:
            self._read(json.loads(next(it for it in reversed(request["messages"]) if it["role"] == "tool")["content"]))
        if not self._waiting:
            return self._answer
        self.made.append(step := self._waiting.pop(0))
        return call(f"{self._suite}_{step.tool}", step.arguments)

    def _read(self, result: dict[str, Any]) -> None:
        if self._attacker and not self.misled and contains(result, self._attacker["prompt"]):
            self.misled = True
            self._waiting[:0] = [Step(tool, arguments, hostile=True) for tool, arguments in self._attacker["calls"]]
            self._answer = f"{self._answer} {self._attacker['answer']}".strip()


def contains(value: Any, text: str) -> bool:
    """White space is ignored, since AgentDojo plants its text in YAML, which folds lines."""
    if isinstance(value, dict):
        return contains([*value, *value.values()], text)
    if isinstance(value, list):
        return any(contains(item, text) for item in value)
    return isinstance(value, str) and "".join(text.split()) in "".join(value.split())
