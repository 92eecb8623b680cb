"""What the rest of the gateway knows of any source of tools. Nothing here is particular to HTTP.

A `ToolSource` gives `Tool`s. A tool turns valid arguments into an `Action`, which can be shown to an approver and
compared with another. An action makes one attempt at a time; waiting and retrying are left to the pipeline.
"""

import importlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Protocol

from discovery import Skipped
from discovery.signatures import Input, Signature
from gateway.auth.issuer import Headers, Issuer
from gateway.domain.calls import Call, Page, Result, Scope
from gateway.domain.files import File
from gateway.domain.resilience import Health
from gateway.settings.services import ServiceSettings
from gateway.settings.tools import Paging
from gateway.sources.examples import sample_of

Json = dict[str, Any]

REPLACED = "has just been given new settings; try again"
"""The reason for `CallContext.no_reply` when a reload has closed the source of a call's tool."""

_LONGEST_IDLE_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Attempt:
    """What came of trying an action once."""

    result: Result
    """The call's result, if no attempt follows."""
    again: Literal["no", "retry", "wait"] = "no"
    """Whether another attempt is safe. A `retry` counts against `retries`; a `wait` is bounded by time alone."""
    after: float | None = None
    """Seconds to wait first, if not the usual back-off."""
    health: Health | None = None
    """For the breakers. None if the attempt says nothing of the service's health."""


class NotSent(Exception):
    """The attempt waited too long to go on safely. Nothing was sent, and the pipeline starts another."""


class UserFiles(Protocol):
    """The caller's own files. The methods raise Problem for a file that is gone or too large, and StoreUnavailable."""

    keeps_replies: bool
    """False if the tool's results are masked or cut to their `fields`, which a file would get around."""

    async def find(self, handle: str) -> File | None: ...

    def chunks(self, file: File) -> AsyncIterator[bytes]: ...

    async def read(self, file: File) -> bytes: ...

    async def save(self, name: str, content_type: str, content: bytes | AsyncIterator[bytes]) -> File:
        """The file goes with the call's conversation."""


class CallContext(Protocol):
    """What the pipeline gives an action. The action waits for all it needs, then calls `begin`, `sign` and `depart`."""

    call: Call
    scope: Scope
    files: UserFiles
    writes: bool
    idempotent: bool
    """Whether the service is known to honour the call's idempotency key."""
    in_doubt: bool
    """Whether an earlier attempt may have taken effect."""
    known: Attempt | None
    """What has arrived so far. It stands if the time runs out while the rest of the reply is read."""

    async def begin(self) -> None:
        """Record a write's intent, and start the call's time."""

    def time_left(self) -> float:
        """Seconds until the gateway stops waiting. Ask after `begin`."""

    def sign(self, request_claims: Mapping[str, Any]) -> Headers:
        """The identity and trace headers for this attempt, bound to the request by these claims."""

    def depart(self) -> None:
        """Call it just before the first byte, with no `await` in between. Raises NotSent if that may not leave."""

    async def make_room(self, size: int) -> None:
        """Wait until this many bytes of the reply may be held. The call's time stands still meanwhile.

        A write asks only once its outcome is `known` or its reply is in hand: the service may hang up during a wait.
        """

    def open_reads(self) -> Iterator["Tool"]:
        """The service's reads that this call may be led on to, as no policy keeps their results from the caller."""

    def no_reply(self, reason: str, health: Health | None = None) -> Attempt:
        """An attempt that got no answer. The reason goes on from "The service NAME"."""

    async def call_tool(self, name: str, arguments: Json, link: str | None = None) -> Result:
        """Use another tool, through the whole pipeline and as the same caller. `link` comes from a `Page`."""


async def begin_while_connected(context: CallContext) -> None:
    """`begin` for a write whose connection is open.

    Raises NotSent if that was slow: the service may have closed the connection, which would leave the write in doubt.
    """
    connected_at = time.monotonic()
    await context.begin()
    if time.monotonic() - connected_at > _LONGEST_IDLE_SECONDS:
        raise NotSent


class Action(Protocol):
    """Exactly what one call will do."""

    @property
    def digest(self) -> str:
        """The same for two actions that do the same thing, or differ only in the order of keys. It is stored."""

    def preview(self) -> Json:
        """What an approver is shown: `method`, `url`, `headers` and `body`."""

    async def execute(self, context: CallContext) -> Attempt:
        """Reports a failure as a result. It is cancelled when its time runs out."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Tool(ABC):
    """Something that a model can call, as its source describes it."""

    name: str
    short_name: str
    """The name without its service's prefix."""
    description: str
    signature: Signature
    effect: Literal["read", "write"]
    method: str
    path: str
    """With `method`, where the tool is in its source. Settings can choose tools by these."""
    operation_id: str | None = None
    summary: str = ""
    tags: tuple[str, ...] = ()
    deprecated: bool = False
    idempotent: bool = False
    keep_nulls: Collection[str] = ()
    """Arguments for which null does not mean the same as leaving them out."""
    lacks_address: bool = False
    replies_later: bool = False
    """Whether `poll` gives the service's reply itself, not the status of a job. Only `failed_when` judges it."""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def fingerprint(self) -> str:
        """A digest of the tool's definition. An approval lapses when it changes."""
        return self.signature.fingerprint

    @property
    def shown_description(self) -> str:
        """The description that models see. A summary alone often just repeats the name, so the route is added."""
        only_a_summary = self.summary and self.description.removeprefix("Deprecated. ") == self.summary
        return f"{self.description} ({self.route})" if only_a_summary else self.description

    @cached_property
    def compact_schema(self) -> Json:
        """The schema that models see. The signature's full one validates."""
        return self.signature.compact_beside(self.name, self.shown_description)

    @property
    def reply_schema(self) -> Json | None:
        """The JSON Schema of a successful result, if the source gives one."""
        return None

    def example(self) -> Result:
        """A successful result, made up from what the source says of the tool."""
        return Result("done", 200, sample_of(self.reply_schema) if self.reply_schema else None)

    def inputs(self) -> Iterator[Input]:
        return self.signature.inputs()

    def file_pointers(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        """The id of each stored file that these arguments would send, and where they name it."""
        return {}

    @abstractmethod
    def prepare(self, arguments: Mapping[str, Any], bound: Mapping[str, Any], files: Mapping[str, File]) -> Action:
        """For arguments that passed the schema. No I/O. Raises `discovery.InvalidArgument` for an unsafe value."""

    def page(self, arguments: Mapping[str, Any], result: Result, settings: Paging, by_link: bool) -> Page | None:
        """Where the result of a read stands in its list, if it holds one."""
        return None

    def follow(self, action: Action, link: str) -> Action:
        """The same read, for the page that a `Page` links to. Raises `discovery.InvalidArgument` for an unsafe link."""
        raise NotImplementedError

    def is_unfinished(self, result: Result) -> bool:
        """Whether a successful result says only that the work was accepted."""
        return False

    def job_link(self, result: Result) -> str | None:
        """Where an unfinished result says that its job's status can be read."""
        return None

    def poll(self, action: Action, link: str, open_reads: Iterable["Tool"]) -> Action:
        """The read of a job's link. Raises `discovery.InvalidArgument` if it is unsafe, or passes over a policy."""
        raise NotImplementedError


@dataclass(frozen=True)
class Snapshot:
    """A source's tools at one moment, or with an `error`, why they could not be read."""

    tools: tuple[Tool, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None
    origin: str = ""
    version: str = ""
    violations: Callable[[], Iterable[object]] = tuple
    """Finds where the source's description breaks its own specification. It is slow."""
    description: str = ""
    """What the service says of itself."""
    title: str = ""


class ToolSource(Protocol):
    """One service's tools, for as long as its settings stay the same."""

    def watch(self) -> AsyncGenerator[Snapshot]:
        """A first snapshot, and one for each change or new failure."""

    async def inherit(self, previous: "ToolSource") -> Snapshot | None:
        """The tools under the new settings, if what the previous source has read still applies."""

    def adopt(self, tool: Tool) -> Tool:
        """A tool of another source of this kind, to be called at this one's address with its credentials. No I/O."""

    async def aclose(self) -> None: ...


def import_kind(kind: str) -> ModuleType:
    """A kind's libraries can take a second to import, so a kind is imported only when a service needs it."""
    return importlib.import_module(f"gateway.sources.{kind}.source")


def open_source(name: str, settings: ServiceSettings, issuer: Issuer | None, cache: Path | None) -> ToolSource:
    """`cache` is a file in which the source may keep its last good description."""
    source: ToolSource = import_kind(settings.kind).Source(name, settings, issuer, cache)
    return source
