"""The route that Prometheus scrapes."""

import asyncio
import hmac

from starlette.responses import Response

from gateway.api.http import Route, Visit
from gateway.errors import unauthorized
from gateway.observing import metrics_of


async def scrape(visit: Visit) -> Response:
    if token := visit.gateway.settings.metrics_token:
        scheme, _, given = visit.request.headers.get("authorization", "").partition(" ")
        wanted = token.get_secret_value().strip().encode()
        if not (wanted and scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), wanted)):
            raise unauthorized("Send the `metrics_token` as a bearer token.")
    # With thousands of tools in use, this takes a while.
    text = await asyncio.to_thread(metrics_of(visit.gateway).text)
    return Response(text, media_type="text/plain; version=0.0.4")


ROUTES = [Route("GET", "/metrics", scrape, "public")]
