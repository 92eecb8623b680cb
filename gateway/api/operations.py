"""Routes about the gateway itself: its metrics, keys and description, and clearing its cache."""

import asyncio
import hmac
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from starlette.responses import Response

from gateway.api.http import Body, RequestContext, Route, json_response
from gateway.domain.errors import not_found, unauthorized


async def jwks(context: RequestContext) -> Response:
    return json_response(context.gateway.keys.jwks(), headers={"Cache-Control": "max-age=60"})


class CacheQuery(Body):
    """The service whose cached replies are to be cleared."""

    service: str | None = None


async def clear_cache(context: RequestContext) -> Response:
    services, service = context.gateway.tools.catalog.services, context.query(CacheQuery).service
    if service and service not in services:
        raise not_found("service")
    for name in [service] if service else list(services):
        await context.gateway.pipeline.cache.clear(name, context.tenants())
    return Response(status_code=204)


async def scrape(context: RequestContext) -> Response:
    if token := context.gateway.settings.metrics_token:
        scheme, _, given = context.http.headers.get("authorization", "").partition(" ")
        wanted = token.get_secret_value().strip().encode()
        if not (wanted and scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), wanted)):
            raise unauthorized("Send the `metrics_token` as a bearer token.")
    return Response(await context.gateway.metrics.scraped(), media_type="text/plain; version=0.0.4")


@cache
def _document() -> dict[str, Any]:
    folder = Path(__file__).parent
    document: dict[str, Any] = yaml.safe_load((folder / "openapi.yaml").read_bytes())
    document["components"] = yaml.safe_load((folder / "openapi_components.yaml").read_bytes())
    document["info"]["version"] = version("toolway")
    return document


async def describe(context: RequestContext) -> Response:
    document = await asyncio.to_thread(_document)
    address = context.gateway.settings.public_url or context.http.scope["root_path"] or "/"
    return json_response({**document, "servers": [{"url": address}]})


ROUTES = [
    Route("DELETE", "/v1/cache", clear_cache, "operator"),
    Route("GET", "/.well-known/jwks.json", jwks, "public"),
    Route("GET", "/metrics", scrape, "public"),
    Route("GET", "/openapi.json", describe, "public"),
]
