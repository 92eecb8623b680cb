"""Printing, asking, and Ctrl-C. Text from documents, models and services cannot drive the terminal."""

import asyncio
import json
import os
import signal
import sys
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import TypeVar

from discovery.exact_json import ExactEncoder
from gateway.domain.calls import ApprovalRequest
from gateway.domain.text import printable

T = TypeVar("T")

INTERRUPTED = 130


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def say_json(value: object) -> None:
    say(json.dumps(value, indent=2, ensure_ascii=sys.stdout.encoding.lower() != "utf-8", cls=ExactEncoder))


def complain(text: str, label: str = "error") -> None:
    print(printable(f"{label}: {text}"), file=sys.stderr, flush=True)


async def typed(prompt: str) -> str | None:
    """The next line, or None at the end of the input."""
    line: Future[bytes] = Future()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            with open(0, "rb", buffering=0, closefd=False) as keyboard:
                line.set_result(keyboard.readline(1_000_000))
        except OSError:
            line.set_result(b"")

    print(printable(prompt), end="", file=sys.stderr, flush=True)
    # Unbuffered and on a daemon thread, so that a question left unanswered cannot hold up the exit.
    threading.Thread(target=read, daemon=True).start()
    try:
        data = await asyncio.wrap_future(line)
    finally:
        if not (line.done() and os.isatty(0)):
            print(file=sys.stderr)
    return data.decode(sys.stdin.encoding, "replace").strip() if data else None


def is_yes(answer: str | None) -> bool:
    return (answer or "").lower() in ("y", "yes")


def request_text(hold: ApprovalRequest) -> str:
    """All that an approval covers. The sentence in `confirm` may leave arguments out, or cut them short."""
    return "\n  ".join(hold.request_lines(left_out=("Accept", "Content-Type")))


async def confirmed(hold: ApprovalRequest) -> bool:
    return is_yes(await typed(f"{request_text(hold)}\n{hold.confirm} [y/N] "))


def stop_signal() -> asyncio.Event:
    """Set by the first SIGINT or SIGTERM. A second one ends the process at once, which is safe too."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def asked() -> None:
        stop.set()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, asked)
    return stop


async def unless_stopped(stop: asyncio.Event, work: Awaitable[T]) -> T | None:
    """The result of `work`, or None if `stop` comes first and cancels it."""
    working, stopping = asyncio.ensure_future(work), asyncio.ensure_future(stop.wait())
    try:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        stopping.cancel()
