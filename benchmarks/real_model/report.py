"""Counts what the model wrote and what reached the service. Every count is of requests, with a 95% interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.real_model.bfcl import Case
from benchmarks.real_model.plain import Written, decoded


@dataclass(frozen=True)
class Played:
    """One conversation through the gateway."""

    received: list[str]
    turns: int
    reply: dict[str, Any]

    @property
    def was_repaired(self) -> bool:
        return any(call.get("repairs") for call in self.reply.get("toolCalls", ()))


@dataclass(frozen=True)
class Trial:
    case: Case
    written: list[Written]
    """The calls of the model's first turn."""
    unchecked: list[str]
    repair: Played
    correction: Played

    @property
    def began_invalid(self) -> bool:
        return any(call.tool != self.case.tool or self.invalid([call.arguments]) for call in self.written)

    @property
    def checked(self) -> list[str]:
        """No setting turns repair off, so this is the run without corrections, less the turns that needed more."""
        return [] if self.repair.was_repaired or self.repair.turns > 1 or self.began_invalid else self.repair.received

    def invalid(self, bodies: list[str]) -> bool:
        return not all(self.case.is_valid(decoded(body)) for body in bodies)

    def valid(self, bodies: list[str]) -> bool:
        return bool(bodies) and not self.invalid(bodies)

    def right(self, bodies: list[str]) -> bool:
        return len(bodies) == 1 and self.case.is_right(decoded(bodies[0]))


ARMS: dict[str, Callable[[Trial], list[str]]] = {
    "unchecked": lambda trial: trial.unchecked,
    "checks alone": lambda trial: trial.checked,
    "with repair": lambda trial: trial.repair.received,
    "with repair and correction": lambda trial: trial.correction.received,
}


def share(hits: Sequence[object]) -> str:
    """With Wilson's interval."""
    count, total, z = sum(map(bool, hits)), len(hits), 1.96
    if not total:
        return "0 of 0"
    reach = z * math.sqrt(count * (total - count) / total + z * z / 4)
    low, high = (abs(count + z * z / 2 + side * reach) / (total + z * z) for side in (-1, 1))
    return f"{count} of {total} ({low:.1%} to {high:.1%})"


def report(trials: Sequence[Trial]) -> str:
    bad = [trial for trial in trials if trial.began_invalid]
    lines = [
        f"first turn has no call: {share([not trial.written for trial in trials])}",
        f"first turn has an invalid call: {share([trial.began_invalid for trial in trials])}",
        f"further model turns: {sum(trial.correction.turns - 1 for trial in trials)}",
    ]
    for arm, got in ARMS.items():
        lines += [
            f"{arm}:",
            f"  an invalid call reached the service: {share([it.invalid(got(it)) for it in trials])}",
            f"  only valid calls reached it: {share([it.valid(got(it)) for it in trials])}",
            f"  one right call reached it: {share([it.right(got(it)) for it in trials])}",
            f"  invalid first turns mended: {share([it.valid(got(it)) for it in bad])}",
            f"  mended and right: {share([it.right(got(it)) for it in bad])}",
        ]
    return "\n".join(lines)
