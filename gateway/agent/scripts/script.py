"""One run of a script: the sandbox stops at each function that it does not know, and this answers it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pydantic_monty as monty

from gateway.agent.scripts import dialect
from gateway.agent.scripts.files import ScriptFiles
from gateway.agent.scripts.pages import Incomplete, pages
from gateway.agent.scripts.writes import Writes, refusal
from gateway.calls.planning import StepRejected
from gateway.calls.secrets import without_literals
from gateway.catalog.tools import use_instead
from gateway.domain.calls import Result
from gateway.domain.text import json_bytes, json_text, shorten
from gateway.settings.limits import ScriptSettings
from gateway.sources.interface import CallContext, Json

Snapshot = monty.AsyncFunctionSnapshot | monty.AsyncNameLookupSnapshot | monty.AsyncFutureSnapshot | monty.MontyComplete
Function = Callable[..., Awaitable[Any]]

_SIDE_BY_SIDE = 8
_MOST_WARNINGS = 10
_MOST_PRINTED = 64 * 1024
_NO_RESULT = "The script gave None. Only its last expression comes back, and an assignment is not one."
_READ_FIRST = "Every read was made before any write was sent, so none shows what the writes changed."
_WRAP = "Wrap the float, such as a quotient of two ints or a number inside an f-string, in Decimal(str(...))."
_HINTS = {
    "'decimal.Decimal' and 'float'": _WRAP,
    "'float' and 'decimal.Decimal'": _WRAP,
    "numerator/denominator": "For a mean, use sum(values) / len(values). For stdev or variance, pass x.__float__().",
    "Decimal is not JSON": "Give the value itself as the last expression, or pass default=str.",
    "await": "Call each tool right after `await`, or inside the brackets of `asyncio.gather(...)`.",
}


class OverLimit(Exception):
    """Ends the script. It cannot be caught there, so a script never carries on with part of its data."""


@dataclass
class Script:
    """A model's code, its limits, and what it has used of them."""

    code: str
    context: CallContext
    limits: ScriptSettings
    functions: dict[str, Function]
    """What the script can call besides the tools, `all_items` and the functions for files."""
    writes: Writes
    replaced: Mapping[str, str]
    """By the name of a tool that a rollout has taken from this user, the one that they have in its place."""
    _calls: int = 0
    _bytes: int = 0
    _line: int | None = None
    _caught: str | None = None
    _warnings: dict[str, None] = field(default_factory=dict)
    _futures: dict[int, asyncio.Task[monty.ExternalSettledResult]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._source = dialect.with_decimals(self.code)
        self._awaited = dialect.awaited_calls(self._source)
        self._slots = asyncio.Semaphore(_SIDE_BY_SIDE)
        self._files = files = ScriptFiles(self.context.files, self.limits.read_size, self._warnings)
        for_files = {"read_file": files.read_file, "read_rows": files.read_rows, "save_file": files.save_file}
        # A service's own tool keeps its name.
        self.functions = {name: it for name, it in for_files.items() if name not in self.writes.tools} | self.functions

    async def run(self, session: monty.AsyncMontySession) -> Result:
        """A mistake in the code is `invalid`, and so is corrected like any bad call. A limit is `failed`."""
        printed = monty.CollectString(max_bytes=_MOST_PRINTED)
        try:
            await session.feed_run(dialect.PRELUDE)
            await self.writes.set_up(session, self.code)
            snapshot: Snapshot = await session.feed_start(self._source, print_callback=printed)
            while not isinstance(snapshot, monty.MontyComplete):
                snapshot = await self._resume(snapshot)
            self._line, value = None, snapshot.output
            too_large = f"The result is over {self.limits.result_size} bytes (`scripts.result_size`). Return less."
            body = dialect.ToJson(self.limits.result_size, too_large).convert(value)
            body = (printed.output or None) if value is None else body
            if body is None and not self._files.saved and not self.writes.draft.steps:
                self._warnings = {_NO_RESULT: None, **self._warnings}
            if self._caught:
                self._warnings = {f"The script went on after a call had failed: {self._caught}": None, **self._warnings}
            warnings = tuple(self._warnings)[:_MOST_WARNINGS]
            result = Result("done", body=body, warnings=warnings, files=tuple(self._files.saved))
            return await self.writes.with_plan(result, self.context.call.id)
        except StepRejected as rejection:
            return refusal(rejection, self._at(self._line, rejection))
        except (OverLimit, dialect.Unfit) as error:
            return Result("failed" if isinstance(error, OverLimit) else "invalid", error=self._at(self._line, error))
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            return self._mistake(error)
        except monty.MontyCrashedError as error:
            return Result("failed", error=self._out_of_time if error.timed_out else "The script's worker died.")
        finally:
            for task in self._futures.values():
                task.cancel()
            await asyncio.gather(*self._futures.values(), return_exceptions=True)

    async def _resume(self, snapshot: Snapshot) -> Snapshot:
        assert not isinstance(snapshot, monty.MontyComplete)
        self._line = self._source.encode().count(b"\n", 0, snapshot.position.start) + 1
        if isinstance(snapshot, monty.AsyncFutureSnapshot):
            waiting = {number: self._futures[number] for number in snapshot.pending_call_ids}
            await asyncio.wait(waiting.values(), return_when=asyncio.FIRST_COMPLETED)
            return await snapshot.resume({number: task.result() for number, task in waiting.items() if task.done()})
        if isinstance(snapshot, monty.AsyncNameLookupSnapshot):
            name = snapshot.variable_name
            known = name == "all_items" or name in self.functions or name in self.writes.tools
            return await (snapshot.resume(value=_stand_in(name)) if known else snapshot.resume())
        if snapshot.is_os_function:
            return await snapshot.resume_not_handled()
        name = str(snapshot.function_name)
        if self.writes.takes(name) and name not in self.functions:
            # Planned at once even under `await`, so that the steps keep the order of the code.
            planned: monty.ExternalSettledResult = {
                "return_value": await self._plan(name, snapshot.args, snapshot.kwargs)
            }
            answer = asyncio.sleep(0, planned)
        else:
            answer = self._answer(name, snapshot.args, snapshot.kwargs)
        if snapshot.position.start in self._awaited:
            return await self._later(snapshot, answer)
        return await snapshot.resume(await answer)

    async def _later(self, snapshot: monty.AsyncFunctionSnapshot, answer: Coroutine[Any, Any, Any]) -> Snapshot:
        self._futures[snapshot.call_id] = asyncio.create_task(answer)
        if len(self._futures) > self.limits.calls:
            raise OverLimit(self._too_many_calls)
        return await snapshot.resume({"future": ...})

    async def _plan(self, name: str, args: tuple[Any, ...], kwargs: Json) -> Any:
        try:
            arguments = _arguments(name, *self._as_json(args, kwargs))
        except TypeError as error:
            raise dialect.Unfit(str(error)) from None
        return await self.writes.add(name, self._counted(arguments))

    def _as_json(self, args: tuple[Any, ...], kwargs: Json) -> tuple[Any, Json]:
        too_large = f"Arguments may have {self.limits.result_size} bytes (`scripts.result_size`)."
        args, kwargs = dialect.ToJson(self.limits.result_size, too_large).convert([args, kwargs])
        return args, kwargs

    async def _answer(self, name: str, args: tuple[Any, ...], kwargs: Json) -> monty.ExternalSettledResult:
        try:
            args, kwargs = self._as_json(args, kwargs)
            if name == "all_items":
                value = await self._all_items(*args, **kwargs)
            elif name in self.functions:
                value = dialect.to_script(self._counted(await self.functions[name](*args, **kwargs)))
            else:
                value = dialect.to_script(_body(name, await self._fetch(name, _arguments(name, args, kwargs))))
        except (TypeError, LookupError, RuntimeError, dialect.Unfit) as error:
            # If the script catches the error, its result may be incomplete, and a warning then says so.
            self._caught = self._caught or shorten(str(error), 300)
            kind = TypeError if isinstance(error, TypeError | dialect.Unfit) else RuntimeError
            return {"exception": kind(str(error))}
        return {"return_value": value}

    async def _all_items(self, name: object = None, /, *args: Any, **kwargs: Any) -> list[Any]:
        if not isinstance(name, str):
            raise TypeError('all_items takes the name of a tool as text, as in all_items("list_orders", status="paid")')
        items = []
        try:
            async for page in pages(partial(self._fetch, name, paging=True), _arguments(name, args, kwargs)):
                items += dialect.to_script(page)
        except Incomplete as error:
            cause = f" {_failure(name, error.result)}" if error.result else ""
            raise RuntimeError(f"all_items cannot give all of {name}: {error}{cause}") from None
        return items

    async def _fetch(self, name: str, arguments: Json, link: str | None = None, paging: bool = False) -> Result:
        self._calls += 1
        if self._calls > self.limits.calls:
            raise OverLimit(self._too_many_calls)
        async with self._slots:
            if name in self.replaced:
                result = use_instead(name, self.replaced[name]).result
            else:
                result = await self.context.call_tool(name, arguments, link)
        self.writes.note(name, self._counted(result.body))
        if self.writes.draft.steps:
            self._warnings[_READ_FIRST] = None
        expected = result.page.warning if paging and result.page else None
        self._warnings |= {f"{name}: {warning}": None for warning in result.warnings if warning != expected}
        return result

    def _counted(self, value: Any) -> Any:
        self._bytes += len(json_bytes(value))
        if self._bytes > self.limits.read_size:
            raise OverLimit(f"The script read over {self.limits.read_size} bytes (`scripts.read_size`). Filter more.")
        return value

    def _mistake(self, error: monty.MontySyntaxError | monty.MontyRuntimeError) -> Result:
        frames, message = error.traceback(), shorten(error.display("type-msg"), 2000)
        line = frames[-1].line if frames else None
        if message.startswith("TimeoutError: feed time limit"):
            return Result("failed", error=self._at(line, self._out_of_time))
        if message.startswith("MemoryError: memory limit") and message.endswith(f"> {_MOST_PRINTED} bytes"):
            printed = f"The script printed over {_MOST_PRINTED} bytes. Print less: its last expression is its result."
            return Result("invalid", error=self._at(line, printed))
        if message.startswith("MemoryError: memory limit"):
            memory = f"The script needed over {self.limits.memory} bytes of memory (`scripts.memory`)."
            return Result("failed", error=self._at(line, memory))
        hint = next((hint for sign, hint in _HINTS.items() if message.startswith("TypeError") and sign in message), "")
        return Result("invalid", error=self._at(line, f"{message}\n{hint}".strip()))

    def _at(self, line: int | None, error: object) -> str:
        lines = self.code.split("\n")
        if secrets := self.context.call.secrets:
            return (f"At line {line}: " if line else "") + without_literals(str(error), self.code, secrets)
        if line is None or line > len(lines):
            return str(error)
        return f"At line {line}: {shorten(lines[line - 1].strip(), 200)}\n{error}"

    @property
    def _out_of_time(self) -> str:
        return f"The script used over {self.limits.cpu_time:g} s of CPU time (`scripts.cpu_time`)."

    @property
    def _too_many_calls(self) -> str:
        return f"The script passed its limit of {self.limits.calls} calls (`scripts.calls`). Ask for larger pages."


def _arguments(name: str, args: tuple[Any, ...] | list[Any], kwargs: Json) -> Json:
    if len(args) > 1 or (args and not isinstance(args[0], dict)):
        raise TypeError(f"{name} takes keyword arguments")
    return {**args[0], **kwargs} if args else kwargs


def _body(name: str, result: Result) -> Any:
    if result.outcome != "done" or (result.error and result.body is None):
        raise RuntimeError(_failure(name, result))
    if result.files and not isinstance(result.body, dict | list):
        return result.files[0].for_model()
    return result.body


def _failure(name: str, result: Result) -> str:
    details = "" if result.body is None else " " + shorten(json_text(result.body), 1000)
    return f"{name}: {result.reason}{details}"


def _stand_in(name: str) -> Callable[..., None]:
    """For a tool that is passed around before it is called. The sandbox keeps only its name."""

    def function() -> None: ...

    function.__name__ = name
    return function
