"""The proxy's process: its socket, its log, and a uvicorn that adds nothing to what passes through."""

import json
import logging
import signal
import socket
import traceback
from datetime import UTC, datetime
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sidecar.capacity.accepting import AcceptingServer
from sidecar.proxy.shedding import ProxyHttp
from sidecar.proxy.websocket import MAX_MESSAGE_BYTES

logger = logging.getLogger("sidecar.proxy")


SERVER_OPTIONS: dict[str, Any] = {
    "http": ProxyHttp,
    "access_log": False,
    "date_header": False,
    "server_header": False,
    "proxy_headers": False,
    # Longer than clients and load balancers keep an idle connection, so that they close it first.
    "timeout_keep_alive": 75,
    "ws_max_size": MAX_MESSAGE_BYTES,
    "ws_per_message_deflate": False,
}


def listen(host: str, port: int) -> socket.socket:
    if ":" in host:
        return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=host == "::")
    return socket.create_server((host, port))


def serve(app: ASGIApp, listener: socket.socket, *, root_path: str, drain: float, client_timeout: float) -> None:
    """Serve until SIGTERM or SIGINT, then give open requests `drain` seconds."""
    _log_as_json()
    options: dict[str, Any] = SERVER_OPTIONS | {"root_path": root_path, "timeout_graceful_shutdown": drain}
    options["http"] = type("Http", (ProxyHttp,), {"client_timeout": client_timeout})
    server = AcceptingServer(uvicorn.Config(app, lifespan="on", log_config=None, workers=1, **options))
    # uvicorn raises the signal again once it has drained, which would make a clean stop look like a kill.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    logger.info("listening", extra={"fields": {"url": url}})
    server.run([listener])
    if not server.started:
        raise SystemExit(1)
    logger.info("stopped", extra={"fields": {}})


class _JsonLines(logging.Formatter):
    """Writes a record's `fields`, if it has any, as members of its line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.now(UTC).isoformat(),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            **getattr(record, "fields", {"logger": record.name}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An error's text is left out: it may quote a query or a header.
            line |= {"error": type(error).__name__, "stack": "".join(traceback.format_tb(error.__traceback__))}
        return json.dumps(line)


def _log_as_json() -> None:
    """One JSON object a line, on standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    # At INFO, uvicorn would log each WebSocket's query, which may hold a credential.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("sidecar.proxy").setLevel(logging.INFO)
