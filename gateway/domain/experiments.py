"""What is counted about prompt versions and shadows, so that an operator can compare them."""

from collections import Counter
from typing import Literal, NamedTuple

Rating = Literal["real", "shadow", "same"]
"""Which of two answers an operator found better."""
Drop = Literal["busy", "stopping", "broken", "forbidden", "deleted"]
"""Why a message that was chosen for a shadow has no comparison."""
Outcome = Literal["agreed", "disagreed"] | Drop
Counts = Counter[str]
"""Amounts by name. A name may begin with a group, as `real.completed` and `dropped.busy` do."""


class Trial(NamedTuple):
    """What a total is about: an agent's prompt version, or with a candidate, their comparisons."""

    agent: str
    version: str
    candidate: str = ""
    candidate_version: str = ""


def in_group(group: str, counts: Counts) -> Counts:
    return Counter({f"{group}.{name}": amount for name, amount in counts.items()})


def of_group(group: str, counts: Counts) -> Counts:
    return Counter({name.partition(".")[2]: amount for name, amount in counts.items() if name.startswith(f"{group}.")})
