"""What a call carries as a step of a plan. These are stored in events: fields may be added, with defaults."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.domain.secrets import Secrets

MOST_STEPS = 1000
PLAN_PREFIX = "plan_"

Path = tuple[str | int, ...]
"""The keys and indexes that lead to a place in a call's arguments."""


def new_plan_id() -> str:
    return PLAN_PREFIX + uuid.uuid4().hex


@dataclass(frozen=True, slots=True)
class PlanLabel:
    """Marks the steps that a script, a rule or a program put forward as one job."""

    id: str
    atomic: bool = False
    script: str | None = None
    """The id of the call that computed the plan."""
    takes_up_from: float | None = None
    """If it is the rest of a plan that stopped, when that one began, or 0 if that is not known."""


@dataclass(frozen=True, slots=True)
class Reference:
    """A place in a call's arguments, and how to fill it once the steps that it needs are done.

    A program or a script points into one step's result. An undo has a template over its own step, and a rule has one
    over the steps that it has named.
    """

    path: Path
    label: str
    """What an approver sees in place of the value."""
    step: str | None = None
    pointer: str = ""
    template: str | None = None
    names: dict[str, str] = field(default_factory=dict)
    """Call ids, by their names in the template."""
    values: dict[str, Any] = field(default_factory=dict)
    """The template's other variables."""

    @property
    def needs(self) -> list[str]:
        return [self.step] if self.step else list(self.names.values())


@dataclass(frozen=True, slots=True)
class Undo:
    """The call that would compensate a step, as it was planned before the step was sent."""

    name: str
    arguments: dict[str, Any]
    references: tuple[Reference, ...] = ()
    secrets: Secrets | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Tally:
    """What one call adds to its user's totals."""

    account: str
    """A digest of the tenant, the user and the tool."""
    amounts: dict[str, str | None]
    """By argument, as exact fractions. None for one that is not a known number."""
    window: float
    """The longest that any rule looks back."""


@dataclass(frozen=True, slots=True)
class Facts:
    """What `total`, `count` and `stated` answered when a call was judged."""

    answers: dict[str, Any] = field(default_factory=dict)
    tally: Tally | None = None


@dataclass(frozen=True, slots=True)
class Reason:
    """Words for the approver, which the gateway does not vouch for."""

    by: Literal["requester", "agent"]
    text: str


@dataclass(frozen=True, slots=True)
class Origin:
    """Where one value of a call's arguments came from."""

    pointer: str
    source: Literal["user", "page", "result", "step", "agent"]
    tool: str | None = None
    """For `result`: the tool in whose reply it first appeared."""


def pointer_to(path: Path) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each value that is neither a list nor an object, with its place."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def with_value(whole: Any, path: Path, value: Any) -> Any:
    """A copy with `value` at that place."""
    if not path:
        return value
    copy = whole.copy()
    copy[path[0]] = with_value(whole[path[0]], path[1:], value)
    return copy
