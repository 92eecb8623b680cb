"""The short facts that are kept about a user from one conversation to the next."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

REMEMBER, FORGET = "remember", "forget"
MOST_FACTS = 50
LONGEST_FACT = 300
"""In characters."""


@dataclass(frozen=True, slots=True)
class Fact:
    """One thing that is remembered of a user."""

    id: str
    text: str
    at: float


@dataclass(frozen=True, slots=True)
class MemoryChange:
    """What a call did to the user's facts. The user is always told of it."""

    kind: Literal["kept", "dropped"]
    fact: str


def wording(text: str) -> str:
    """The same for two texts that differ only in case, width, spacing or a final stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".。 ")
