"""Running every trial, and the sums that all reports share."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from gateway.domain.usage import Used, money
from gateway.evaluation import statistics
from gateway.evaluation.bench import Bench, Trial
from gateway.evaluation.cases import Case, Source, WrittenCase
from gateway.evaluation.names import with_catalog_names
from gateway.settings.base import SettingsError


@dataclass(frozen=True)
class CaseResult:
    """The trials of one case under one variant."""

    case: Case
    source: Source
    trials: list[Trial] = field(default_factory=list)

    @property
    def passes(self) -> int:
        return sum(trial.outcome == "passed" for trial in self.trials)

    @property
    def outcome(self) -> str:
        """It has passed only if every trial has."""
        outcomes = {trial.outcome for trial in self.trials}
        return next((each for each in ("failed", "error") if each in outcomes), "passed")

    @property
    def misses(self) -> list[tuple[Trial, int]]:
        """One trial for each way in which it went wrong, and how often it did."""
        alike: dict[object, list[Trial]] = {}
        for trial in self.trials:
            if trial.outcome != "passed":
                alike.setdefault((trial.error, *trial.failures), []).append(trial)
        return [(trials[0], len(trials)) for trials in alike.values()]


@dataclass(frozen=True)
class Results:
    """The results of all cases under one variant."""

    label: str
    cases: list[CaseResult]

    @property
    def trials(self) -> list[Trial]:
        return [trial for each in self.cases for trial in each.trials]

    def count(self, outcome: str) -> int:
        return sum(trial.outcome == outcome for trial in self.trials)

    def cases_with(self, outcome: str) -> int:
        return sum(each.outcome == outcome for each in self.cases)

    @property
    def share(self) -> float:
        return self.count("passed") / len(self.trials)

    @property
    def interval(self) -> tuple[float, float]:
        return statistics.interval(self.share, len(self.cases))

    @property
    def used(self) -> Used:
        return Used(*map(sum, zip(*(used for trial in self.trials for used in trial.used), strict=True)))

    @property
    def cost(self) -> Decimal | None:
        """None if a model that was asked has no price."""
        return None if self.used.unpriced else money(self.used.cost)

    @property
    def corrections(self) -> int:
        return sum(trial.corrections for trial in self.trials)

    @property
    def repairs(self) -> int:
        return sum(trial.repairs for trial in self.trials)

    @property
    def seconds(self) -> float:
        return sum(trial.seconds for trial in self.trials)


@dataclass(frozen=True)
class Comparison:
    """A candidate against a baseline, case by case. A case with an error on either side says nothing of them."""

    better: list[str]
    worse: list[str]
    left_out: int
    difference: float
    p_value: float

    @property
    def within_noise(self) -> bool:
        return self.p_value >= statistics.NOISE_LEVEL


def compare(baseline: Results, candidate: Results) -> Comparison:
    pairs = zip(baseline.cases, candidate.cases, strict=True)
    judged = [(old, new) for old, new in pairs if not any(trial.error for trial in (*old.trials, *new.trials))]
    gains = [(old.case.title, new.passes - old.passes) for old, new in judged]
    return Comparison(
        [title for title, gain in gains if gain > 0],
        [title for title, gain in gains if gain < 0],
        len(baseline.cases) - len(judged),
        sum(gain for _, gain in gains) / (sum(len(old.trials) for old, _ in judged) or 1),
        statistics.chance_of(gain for _, gain in gains),
    )


def planned(bench: Bench, written: Sequence[WrittenCase]) -> tuple[Results, list[str]]:
    """Results that have no trials yet, and the faults of the cases that cannot be run."""
    cases, faults = [], []
    for each in written:
        case, unknown = with_catalog_names(each, bench.gateway.tools)
        cases.append(CaseResult(case, each.source))
        faults += unknown
        try:
            bench.scope_of(case)
        except SettingsError as error:
            faults.append(f"{each.source.file}, line {each.source.line(('agent',))}: {error}")
    return Results(bench.variant.label, cases), faults


async def run_trials(
    sides: Sequence[tuple[Bench, Results]], repeat: int, concurrency: int, advance: Callable[[], None]
) -> None:
    """The variants take turns, so that a slow spell of a model's server falls on both."""
    waiting = itertools.product(range(repeat), range(len(sides[0][1].cases)), sides)

    async def work() -> None:
        for _, number, (bench, results) in waiting:
            each = results.cases[number]
            each.trials.append(await bench.run(each.case))
            advance()

    async with asyncio.TaskGroup() as group:
        for _ in range(concurrency):
            group.create_task(work())
