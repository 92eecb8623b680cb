"""The ASGI app: admits a request, finds its route, and words any failure."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog
from starlette import routing
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.api import (
    approvals,
    cases,
    chat,
    console,
    conversations,
    erasure,
    experiments,
    files,
    health,
    mcp,
    openai,
    operations,
    plans,
    rollouts,
    tools,
    usage,
    user_memory,
    widget,
)
from gateway.api import log as execution_log
from gateway.api.frontends import ag_ui, ai_sdk
from gateway.api.http import RequestContext, Route, problem_response, store_down
from gateway.api.shedding import Entrance
from gateway.app.gateway import Gateway, open_gateway
from gateway.domain.errors import OutcomeUnknown, Problem
from gateway.runs import capacity
from gateway.settings.root import Settings
from gateway.store.database import StoreUnavailable
from sidecar.capacity.shortage import shortage_in

log = structlog.get_logger()

# Routes are tried in order, so the doors with the cheapest requests come first.
_DOORS = (
    mcp,
    tools,
    chat,
    openai,
    ai_sdk,
    ag_ui,
    erasure,
    approvals,
    plans,
    conversations,
    cases,
    files,
    user_memory,
    health,
    operations,
    execution_log,
    rollouts,
    usage,
    experiments,
    console,
    widget,
)
ROUTES: list[Route] = [route for door in _DOORS for route in door.ROUTES]


class App:
    """Starts with its server. When mounted in another app, enter `lifespan()` there for a clean shutdown."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._gateway: Gateway | None = None
        self._opening = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()
        entrance = Entrance()
        by_path: dict[str, dict[str, Route]] = {}
        for route in ROUTES:
            by_path.setdefault(route.path, {})[route.method] = route
        # Other MCP servers are often mounted with a slash, and many clients follow no redirect.
        by_path["/mcp/"] = by_path["/mcp"]
        self._app: ASGIApp = routing.Router(
            [routing.Route(path, _Endpoint(self.open, entrance, routes)) for path, routes in by_path.items()],
            redirect_slashes=False,
            default=_Endpoint(self.open, entrance, {}),
            lifespan=self.lifespan,
        )
        if settings.cors_origins:
            methods = ["GET", "POST", "DELETE"]
            self._app = CORSMiddleware(self._app, settings.cors_origins, methods, ["*"], expose_headers=["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope.setdefault("root_path", "")
        await self._app(scope, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        await self.open()
        try:
            yield
        finally:
            await self._stack.aclose()
            self._gateway = None

    async def open(self) -> Gateway:
        """The running parts, started on first use. For the command line and tests, not for users' programs."""
        if self._gateway is None:
            async with self._opening:
                self._gateway = self._gateway or await self._stack.enter_async_context(open_gateway(self._settings))
        return self._gateway


class _Endpoint:
    def __init__(self, gateway: Callable[[], Awaitable[Gateway]], entrance: Entrance, routes: dict[str, Route]) -> None:
        self._gateway, self._entrance = gateway, entrance
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        request = Request(scope, receive)
        route = self._routes.get("GET" if request.method == "HEAD" else request.method)
        word = route.word_problem if route else problem_response
        gateway = context = None
        capacity.arrival.set(arrival := capacity.Arrival())
        try:
            gateway = await self._gateway()
            context = await self._admit(gateway, request, route, arrival)
            assert route
            response = await route.handler(context)
        except Problem as problem:
            response = word(context.problem(problem) if context else problem)
        except StoreUnavailable as error:
            response = word(store_down(error))
        except ClientDisconnect:
            return
        except asyncio.CancelledError:
            # The server has stopped waiting, and would answer with a bare 500.
            await word(_cut_short(context, arrival, "is stopping"))(scope, receive, send)
            if gateway and gateway.runner.draining:
                return
            raise
        except Exception as error:
            if lack := shortage_in(error):
                log.warning("a request failed", route=route and route.path, cause=f"the gateway {lack}")
                response = word(_cut_short(context, arrival, lack))
            else:
                log.exception("a request failed", route=route and route.path)
                response = word(Problem(500, "internal", "The gateway failed; its log has the cause."))
        if gateway and arrival.retry_after:
            gateway.metrics.shed.inc()
            response.headers.update(arrival.retry_after)  # MCP words a refused call as a result.
        await response(scope, receive, _counting(send, gateway, route) if gateway else send)

    async def _admit(
        self, gateway: Gateway, request: Request, route: Route | None, arrival: capacity.Arrival
    ) -> RequestContext:
        try:
            caller = await self._entrance.admit(gateway, request, route, arrival)
        except Problem as problem:
            mcp.point_to_sign_in(problem, route, request, gateway.settings)
            raise
        if route is None and self._routes:
            allowed = ", ".join(self._routes)
            raise Problem(405, "wrong_method", f"This route takes {allowed}.", headers={"Allow": allowed})
        if route is None:
            raise Problem(404, "not_found", "There is no such route.")
        return RequestContext(gateway, request, caller)


def _cut_short(context: RequestContext | None, arrival: capacity.Arrival, why: str) -> Problem:
    """The problem for a request that could not be finished. `why` completes the sentence "The gateway ..."."""
    if context and arrival.work:
        return context.problem(OutcomeUnknown(arrival.work))
    return capacity.overloaded(f"The gateway {why}. Try again.")


def _counting(send: Send, gateway: Gateway, route: Route | None) -> Send:
    """Streams and MCP settle their status only as they send it."""

    def count_and_send(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            place = (route.path, route.method) if route else ("", "")
            gateway.metrics.responses(*place, message["status"]).inc()
        return send(message)

    return count_and_send
