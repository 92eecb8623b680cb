"""The proxy's log: one JSON object a line, on standard error."""

import contextlib
import json
import logging
import sys
import traceback
from datetime import UTC, datetime


def log_line(level: str, event: str, **fields: object) -> None:
    """Goes around `logging`, whose records would be a large part of what a request costs."""
    line = json.dumps({"time": datetime.now(UTC).isoformat(), "level": level, "event": event, **fields})
    with contextlib.suppress(OSError):
        sys.stderr.write(line + "\n")


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {"logger": record.name}
        if record.exc_info and (error := record.exc_info[1]):
            # An error's text is left out: it may quote a query or a header.
            fields |= {"error": type(error).__name__, "stack": "".join(traceback.format_tb(error.__traceback__))}
        log_line(record.levelname.lower(), record.getMessage().strip(), **fields)


def log_as_json() -> None:
    # Below warnings, uvicorn logs the query of each WebSocket.
    logging.basicConfig(level=logging.WARNING, handlers=[_JsonLines()], force=True)
    logging.captureWarnings(True)
    logging.getLogger("sidecar.proxy").setLevel(logging.INFO)
