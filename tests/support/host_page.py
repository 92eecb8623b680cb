"""A company's own page with the widget on it, on an origin of its own, and the gateway that it uses."""

import contextlib
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.routing import Route

from tests.support.sockets import serving


@contextlib.asynccontextmanager
async def host_page(world, body, script="", **settings):
    """`TOKEN` in the body becomes a browser token, and `/token` gives more. They are for `made.user`."""
    made = SimpleNamespace(user="ann")

    async def mint():
        return (await backend.post("/v1/tokens", json={"userId": made.user})).json()["token"]

    async def page(_):
        tag = f'<script {script} src="{client.url}/widget.js"></script>'
        return HTMLResponse(f"<!doctype html>{body.replace('TOKEN', await mint())}{tag}")

    async def token(_):
        return PlainTextResponse(await mint())

    async with serving(Starlette(routes=[Route("/", page), Route("/token", token)])) as made.url:
        auth = {"api_keys": [{"key": "k", "user": "backend", "act_for_users": True}]}
        client = await world.start(auth=auth, cors_origins=[made.url], **settings)
        backend, made.gateway = await world.client(client, "k"), client.gateway
        yield made
