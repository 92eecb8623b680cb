"""The proxy as one ASGI application.

`Proxy` answers its own routes, and logs and counts every other request. Those go through `AgentContextMiddleware` to
`Upstream`, which relays them to the service: by `exchange` for HTTP, and by `websocket` for a WebSocket.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

from jwt.utils import base64url_decode
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send
from yarl import URL

from sidecar.capacity.gate import Gate
from sidecar.context import current_context
from sidecar.headers import SIDECAR_HEADER, RawHeaders
from sidecar.middleware import AgentContextMiddleware
from sidecar.proxy.connections import Connections
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.headers import request_headers
from sidecar.proxy.outcomes import Outcome, failure_reply
from sidecar.proxy.spans import open_exporter
from sidecar.proxy.tracing import join_trace
from sidecar.proxy.websocket import relay_websocket
from sidecar.refusal import problem_response
from sidecar.token import HEADER

logger = logging.getLogger("sidecar.proxy")

_OWN_ROUTES, _TOKEN = "/_sidecar/", HEADER.lower().encode()
_TENANT = re.compile(rb'"tenant": ?"([^"]*)"')
_record: ContextVar[dict[str, object]] = ContextVar("request_record")


class Proxy:
    """The ASGI application that `toolway sidecar` serves. `checks` are the options of `AgentContextMiddleware`."""

    def __init__(self, upstream: str, *, timeout: float = 300, **checks: Any) -> None:
        self._metrics = CollectorRegistry()
        ProcessCollector(registry=self._metrics)
        self._verdicts = Counter("toolway_sidecar_verdicts", "Requests judged", ["verdict"], registry=self._metrics)
        self._outcomes = Counter("toolway_sidecar_upstream", "Requests passed on", ["outcome"], registry=self._metrics)
        self._shed = self._verdicts.labels("overloaded")
        self.upstream = Upstream(upstream, timeout, self._on_outcome)
        self.gate = Gate(least_rate=200, most_waiting=1000)
        delay = Gauge("toolway_sidecar_loop_delay_seconds", "How late the event loop is", registry=self._metrics)
        delay.set_function(lambda: self.gate.delay.seconds)
        self._guarded = AgentContextMiddleware(self._relay, on_verdict=self._on_verdict, **checks)
        self._exporter = open_exporter("toolway-sidecar")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        elif (path := scope["path"].removeprefix(scope.get("root_path", ""))).startswith(_OWN_ROUTES):
            reply = await self._own_reply(path.removeprefix(_OWN_ROUTES))
            await reply(scope, receive, send)
        else:
            await self._pass_on(scope, receive, send)

    def sheds(self, headers: RawHeaders) -> bool:
        """Whether a call with these headers is refused at once. A request with no token may be a probe."""
        if not self.gate.is_shedding or (tenant := _tenant(headers)) is None or not self.gate.sheds(tenant):
            return False
        self._shed.inc()
        return True

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def flush_and_send(message: Message) -> None:
            if self._exporter and message["type"] == "lifespan.shutdown.complete":
                await asyncio.to_thread(self._exporter.close)
            await send(message)

        chores = [asyncio.create_task(self.gate.delay.watch())]
        if dedupe := self._guarded.dedupe:
            chores.append(asyncio.create_task(dedupe.keep_sweeping()))
        try:
            await self._guarded(scope, receive, flush_and_send)
        finally:
            for chore in chores:
                chore.cancel()

    async def _own_reply(self, route: str) -> Response:
        if route == "healthz":
            return JSONResponse({"status": "ok"})
        if route == "readyz":
            if fault := self._guarded.dedupe and await self._guarded.dedupe.fault():
                return JSONResponse({"status": "not ready", "store": "failing", "storeFault": fault}, 503)
            return JSONResponse({"status": "ready"})
        if route == "metrics":
            return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_LATEST)
        return problem_response(
            HTTPStatus.NOT_FOUND, "The sidecar's routes are healthz, readyz and metrics.", reason="not_found"
        )

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        record: dict[str, object] = {"method": scope.get("method", "GET"), "path": scope["path"]}
        _record.set(record)
        span = join_trace(scope["headers"]) if self._exporter else None
        inner = {**scope, "headers": span.headers(scope["headers"])} if span else dict(scope)

        async def send_and_note(message: Message) -> None:
            if message["type"] == "websocket.accept":
                record["status"] = 101
            elif "status" in message:
                _note(status=message["status"])
                if mark := dict(message.get("headers", ())).get(SIDECAR_HEADER):
                    record["mark"] = mark.decode()
                if message["status"] in (204, 304):
                    # A 204 or 304 may state a length yet have no body, which uvicorn allows only in reply to HEAD.
                    scope["method"] = "HEAD"
            await send(message)

        try:
            is_open = self.gate.enter() or self._guarded.is_public(scope["path"])
            if is_open or await self.gate.wait(_tenant(scope["headers"])):
                await self._guarded(inner, receive, send_and_note)
            else:
                self._on_verdict("overloaded")
                await failure_reply("overloaded")(scope, receive, send_and_note)
        except asyncio.CancelledError:
            # The drain is over, and the server would answer with a bare 500.
            if "status" in record:
                raise
            was_passed_on = record.get("upstream") not in (None, "upstream_unreachable", "overloaded")
            await failure_reply("upstream_failed" if was_passed_on else "overloaded")(scope, receive, send_and_note)
        finally:
            if self._exporter and span:
                self._exporter.export(span.finish(record))
            record["ms"] = round((time.perf_counter() - started) * 1000, 1)
            if record.get("verdict") != "overloaded":  # A line for each would make shedding dearer.
                logger.info("request", extra={"fields": record})

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            _record.get()["upstream"] = "upstream_failed"  # It stands unless another outcome comes.
        await self.upstream(scope, receive, send)

    def _on_verdict(self, verdict: str) -> None:
        self._verdicts.labels(verdict).inc()
        _record.get()["verdict"] = verdict

    def _on_outcome(self, outcome: Outcome) -> None:
        self._outcomes.labels(outcome).inc()
        _note(upstream=outcome)


def _tenant(headers: RawHeaders) -> str | None:
    """The tenant that the token claims, unverified. It only picks a queue, and shedding exists to save verifying."""
    try:
        claims = base64url_decode(dict(headers)[_TOKEN].split(b".")[1])
    except (LookupError, ValueError):
        return None
    # Parsing the claims would be a large part of what a refusal costs.
    named = _TENANT.search(claims)
    return named[1].decode(errors="replace") if named else ""


def _note(**facts: object) -> None:
    """Add to the log line of the request in hand."""
    record = _record.get()
    record.update(facts)
    if "trace" not in record and (context := current_context()) is not None:
        record.update(trace=context.trace, agent=context.agent, conversation=context.conversation, tool=context.tool)


class Upstream:
    """The application behind the middleware: it passes each admitted request to the service."""

    def __init__(self, url: str, timeout: float, on_outcome: Callable[[Outcome], None]) -> None:
        self._origin = _origin(url)
        self._host = self._origin.raw_authority.encode()
        self._timeout = timeout
        self._on_outcome = on_outcome
        self._connections: Connections | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
            return
        headers = request_headers(scope, current_context(), self._host)
        path, query = scope["raw_path"].removeprefix(scope.get("root_path", "").encode()), scope["query_string"]
        target = b"%b?%b" % (path, query) if query else path
        self._connections = self._connections or Connections(self._origin, self._timeout)
        if scope["type"] == "websocket":
            outcome = await relay_websocket(self._connections, target, headers, scope, receive, send)
        else:
            outcome = await Exchange(scope, receive, send, self._connections).run(target, headers)
        self._on_outcome(outcome)

    async def aclose(self) -> None:
        if self._connections:
            self._connections.close()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})


def _origin(url: str) -> URL:
    rule = "upstream must be like http://127.0.0.1:3000: http or https, with no path, query or credentials"
    try:
        origin = URL(url)
    except ValueError:
        raise ValueError(rule) from None
    if origin.scheme not in ("http", "https") or not origin.host or origin.path_qs != "/" or "@" in url:
        raise ValueError(rule)
    return origin
