"""Log lines: JSON for a collector, plain for a person at a terminal."""

import json
import logging
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog

from gateway.domain.text import printable


def _plain(_logger: object, _method: str, line: MutableMapping[str, Any]) -> str:
    head = f"{line.pop('timestamp')[11:19]} {line.pop('level'):<7} {line.pop('event')}"
    trace = line.pop("exception", None)
    fields = " ".join(f"{name}={value!r}" for name, value in line.items() if value is not None)
    return printable(f"{head} {fields}".rstrip() + (f"\n{trace}" if trace else ""))


# One encoder for all lines: there is a line for each call, and `json.dumps` would make a new one each time.
_ENCODER = json.JSONEncoder(default=repr)


def _json(_logger: object, _method: str, line: MutableMapping[str, Any]) -> str:
    return _ENCODER.encode(line)


def configure(plain: bool, level: int = logging.INFO) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    renderer = _plain if plain else _json
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    # Libraries log URLs at INFO, and a URL can hold a key.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def show_only_warnings() -> None:
    """For a command whose own output is what the person came for."""
    configure(plain=True, level=logging.WARNING)


def hide_local_variables() -> None:
    """For a host program that has not set up structlog, whose tracebacks would show secret arguments and keys."""
    if not structlog.is_configured():
        *first, _ = structlog.get_config()["processors"]
        renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
        structlog.configure(processors=[*first, renderer])
