"""The shop as a web application, with a record of who called it."""

import dataclasses
import json
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

import yaml
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from openapi_samples.shop import operations, storefront
from openapi_samples.shop.operations import Call
from openapi_samples.shop.state import Conflict, NotFound, Shop
from sidecar import AgentContextMiddleware, current_context

ACTIVITY_KEPT = 1000

Operation = Callable[[Call], object]
Identity = dict[str, str | None]

_PLAIN_HEADERS = {
    "user": "X-Agent-User",
    "tenant": "X-Agent-Tenant",
    "agent": "X-Agent-Id",
    "tool": "X-Agent-Tool",
    "approved_by": "X-Agent-Approved-By",
    "trace": "X-Agent-Trace",
}


def create_app(
    jwks_url: str | None, audience: str = "shop", past_refunds: int = 2042, gateway_url: str | None = None
) -> Starlette:
    """A fresh shop. With no `jwks_url` it verifies nothing, and trusts a sidecar proxy's plain headers.

    With a `gateway_url` it also has a page for customers, which anyone can open.
    """
    shop = Shop(past_refunds)
    activity: deque[dict[str, object]] = deque(maxlen=ACTIVITY_KEPT)
    identify = _identity_from_proxy if jwks_url is None else _identity_from_middleware
    document = yaml.safe_load(files("openapi_samples.shop").joinpath("openapi.yaml").read_bytes())

    def route(method: str, path: str, operation: Operation, status: int = 200) -> Route:
        async def endpoint(request: Request) -> Response:
            call = Call(shop, request.path_params, dict(request.query_params), await request.body())
            response = _answer(operation, call, status)
            served = {"method": request.method, "path": request.scope["path"], "status": response.status_code}
            activity.append({**served, **identify(request)})
            return response

        return Route(path, endpoint, methods=[method])

    app = Starlette(
        routes=[
            Route("/openapi.json", lambda _: JSONResponse(document)),
            route("GET", "/orders", operations.list_orders),
            route("POST", "/orders/search", operations.search_orders),
            route("GET", "/orders/{order_id}", operations.get_order),
            route("POST", "/orders/{order_id}/cancel", operations.cancel_order),
            route("POST", "/orders/{order_id}/refunds", operations.create_refund, 201),
            route("GET", "/past-refunds", operations.list_past_refunds),
            route("DELETE", "/refunds/{refund_id}", operations.delete_refund, 204),
            route("GET", "/customers/{customer_id}", operations.get_customer),
            route("GET", "/activity", lambda _: list(activity)),
        ]
    )
    app.state.shop = shop
    public = ["/openapi.json"]
    if gateway_url is not None:
        app.routes.extend(storefront.routes(gateway_url, lambda _: _json(shop.orders())))
        public += storefront.PATHS
    if jwks_url is not None:
        app.add_middleware(AgentContextMiddleware, audience=audience, jwks_url=jwks_url, public=public)
        # Starlette would wait for the first request; a bad URL should fail now.
        app.middleware_stack = app.build_middleware_stack()
    return app


def _identity_from_middleware(_: Request) -> Identity:
    context = current_context()
    assert context is not None, "the middleware admits only signed requests"
    return {
        "user": context.user,
        "tenant": context.tenant,
        "agent": context.agent,
        "tool": context.tool,
        "approved_by": context.approved_by["sub"] if context.approved_by else None,
        "trace": context.trace,
    }


def _identity_from_proxy(request: Request) -> Identity:
    return {key: unquote(request.headers.get(name, "")) or None for key, name in _PLAIN_HEADERS.items()}


def _answer(operation: Operation, call: Call, status: int) -> Response:
    try:
        result = operation(call)
    except NotFound as error:
        return _problem(404, str(error))
    except Conflict as error:
        return _problem(409, str(error))
    except ValidationError as error:
        faults = (f"{(fault['loc'] or ['body'])[-1]}: {fault['msg']}" for fault in error.errors())
        return _problem(422, "; ".join(faults))
    if result is None:
        return Response(status_code=status)
    return _json(result, status)


def _json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, default=plain, ensure_ascii=False), status, media_type="application/json")


def plain(value: Any) -> object:
    return float(value) if isinstance(value, Decimal) else dataclasses.asdict(value)


def _problem(status: int, detail: str) -> Response:
    problem = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return JSONResponse(problem, status, media_type="application/problem+json")
