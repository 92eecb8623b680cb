"""What the agent loop says to any model, what it hears back, and about how many tokens that takes."""

import math
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_WORD_BYTES = (string.ascii_letters + " ").encode()
PICTURE_TOKENS = 1000
"""Providers scale a picture down until it costs about this much."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as it is offered to a model."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ModelCall:
    """A call that the model made in an earlier turn."""

    id: str
    """Minted by the gateway. The provider's own id is in the turn's opaque state."""
    index: int
    """The `CallStart.index` that it had in the stream, by which opaque state finds it."""
    name: str
    arguments: dict[str, Any]
    """As validated; empty for a call whose text was refused."""


@dataclass(frozen=True, slots=True)
class Picture:
    """An image for the model to look at."""

    media_type: str
    base64: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@dataclass(frozen=True, slots=True)
class UserTurn:
    """A user's message."""

    text: str
    pictures: tuple[Picture, ...] = ()
    is_correction: bool = False
    """The gateway wrote it, to have an answer given again."""


@dataclass(frozen=True, slots=True)
class AssistantTurn:
    """An earlier turn of the model."""

    text: str
    calls: tuple[ModelCall, ...] = ()
    reasoning: str = ""
    opaque: dict[str, Any] | None = None
    """`Finish.opaque` as stored. An adapter replays it only where that is still valid."""


@dataclass(frozen=True, slots=True)
class ToolTurn:
    """A call's result, as the model reads it."""

    call_id: str
    name: str
    content: str
    is_error: bool = False
    pictures: tuple[Picture, ...] = ()


Turn = UserTurn | AssistantTurn | ToolTurn


@dataclass(frozen=True, slots=True)
class Prompt:
    """One request to a model, in no API's format."""

    system: str
    turns: tuple[Turn, ...]
    tools: tuple[ToolSpec, ...] = ()
    traceparent: str | None = None
    answer_schema: dict[str, Any] | None = None
    """For the provider's structured output. The system prompt has it in words."""

    def tokens(self) -> int:
        """An estimate."""
        parts = [self.system, *(f"{it.name} {it.description} {it.parameters}" for it in self.tools)]
        for turn in self.turns:
            parts.append(turn.content if isinstance(turn, ToolTurn) else turn.text)
            if isinstance(turn, AssistantTurn):
                parts += [f"{call.name} {call.arguments}" for call in turn.calls]
        return estimate_tokens("\n".join(parts)) + 4 * len(self.turns) + PICTURE_TOKENS * count_pictures(self.turns)


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens used, as the provider counted them or as we estimated them."""

    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    cached_input_tokens: int = 0
    """The part of `input_tokens` that the provider read from its cache."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.estimated or other.estimated,
            self.cached_input_tokens + other.cached_input_tokens,
        )


@dataclass(frozen=True, slots=True)
class Text:
    """A piece of the answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class CallStart:
    """A call begins, its name whole. Calls are numbered from 0; their arguments may interleave."""

    index: int
    name: str


@dataclass(frozen=True, slots=True)
class CallText:
    """A piece of a call's arguments."""

    index: int
    text: str


@dataclass(frozen=True, slots=True)
class BadCall:
    """The provider kept a call back as faulty. It ends the turn, and must not run even if it looks valid."""

    name: str
    """Empty if the provider did not say."""
    text: str
    problem: str


@dataclass(frozen=True, slots=True)
class Restart:
    """The stream broke and another attempt follows: forget its calls and reasoning. Its text stands.

    Where the answer has a schema, the text begins again too.
    """


@dataclass(frozen=True, slots=True)
class Finish:
    """How a turn ended."""

    reason: Literal["complete", "cut_off", "refused", "stopped"]
    """Only `complete` means that the model ended its turn whole. `stopped` means that we closed it."""
    usage: Usage
    model: str
    """The settings name of the model that answered."""
    opaque: dict[str, Any] | None = None
    """JSON that the provider wants back with this turn: call ids, signatures, encrypted reasoning."""


Chunk = Text | Reasoning | CallStart | CallText | BadCall | Restart


class ModelError(Exception):
    """No model could answer. The message is fit to show a user and holds no secret."""


class Shortage(ModelError):
    """The gateway itself lacked something, such as an open file. Another model would fare no better."""


def joined(items: Iterable[T]) -> Iterator[T | Text | Reasoning]:
    """With each run of text, or of reasoning, as one piece. What came before an error is given before it is raised."""
    pieces: list[str] = []
    kind: type[Text | Reasoning] = Text
    try:
        for item in items:
            if pieces and type(item) is not kind:
                yield kind("".join(pieces))
                pieces = []
            if isinstance(item, (Text, Reasoning)):
                kind = Text if isinstance(item, Text) else Reasoning
                pieces.append(item.text)
            else:
                yield item
    except Exception:
        if pieces:
            yield kind("".join(pieces))
        raise
    if pieces:
        yield kind("".join(pieces))


def count_pictures(turns: Iterable[Turn]) -> int:
    return sum(len(turn.pictures) for turn in turns if not isinstance(turn, AssistantTurn))


def estimate_tokens(text: str) -> int:
    """About 4 letters, 1.5 digits or signs, or one Chinese character to a token."""
    plain = text.encode("ascii", "ignore")
    signs = len(plain.translate(None, _WORD_BYTES))
    wide_bytes = len(text.encode("utf-8", "replace")) - len(plain)
    return math.ceil((len(plain) - signs) / 4.4 + signs / 1.5 + wide_bytes / 3)
