"""The shop's own page for its customers, with the chat widget on it, and the backend that such a page needs."""

import html
from collections.abc import Callable
from importlib.resources import files

import httpx
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

PATHS = ["/", "/store/orders", "/store/token"]


def routes(gateway_url: str, orders: Callable[[Request], Response]) -> list[Route]:
    page = files("openapi_samples.shop").joinpath("page.html").read_text("utf-8")

    async def token(_: Request) -> Response:
        # A real shop names the customer who is signed in, and sends its API key. The demo's gateway asks for none.
        async with httpx.AsyncClient(trust_env=False) as client:
            reply = await client.post(f"{gateway_url}/v1/tokens", json={"userId": "customer"})
        return PlainTextResponse(reply.raise_for_status().json()["token"])

    return [
        Route("/", lambda _: HTMLResponse(page.replace("GATEWAY", html.escape(gateway_url)))),
        Route("/store/orders", orders),
        Route("/store/token", token, methods=["POST"]),
    ]
