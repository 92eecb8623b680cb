"""Erasing a user, for operators."""

from pydantic import StrictBool
from starlette.responses import Response

from gateway.api.http import Body, RequestContext, Route, json_response
from gateway.app.erasure import Erasure
from gateway.settings.auth import Identifier

# Every tenant's requests wait while the store is rewritten.
_MOST_BYTES_VACUUMED = 16 * 1024**2


class ErasureRequest(Body):
    """Whom to erase. The name is in the body, since proxies log addresses."""

    user: Identifier
    tenant: Identifier | None = None
    dry_run: StrictBool = False


async def erase(context: RequestContext) -> Response:
    body, gateway = await context.body(ErasureRequest), context.gateway
    tenant = context.tenant(body.tenant)
    erasure = Erasure(gateway.runner, gateway.files, gateway.settings, tenant, body.user)
    await gateway.pipeline.executions.flush()
    reply = {"user": body.user, "tenant": tenant, "erased": not body.dry_run}
    if body.dry_run:
        return json_response(reply | {"found": await erasure.preview()})
    found = await erasure.carry_out(context.verified, "api")
    await gateway.erasures.look()
    return json_response(reply | {"found": found, "vacuumed": await gateway.database.vacuum(_MOST_BYTES_VACUUMED)})


ROUTES = [Route("POST", "/v1/erasures", erase, "operator")]
