"""Listing and deleting what is remembered of the caller."""

from starlette.responses import Response

from gateway.api.http import RequestContext, Route, json_response
from gateway.catalog import policy
from gateway.domain.errors import not_found
from gateway.domain.text import moment
from gateway.domain.user_memory import MOST_FACTS, Fact


async def listing(context: RequestContext) -> Response:
    facts = [{"id": fact.id, "text": fact.text, "createdAt": moment(fact.at)} for fact in await _facts(context)]
    return json_response({"memory": facts, "limit": MOST_FACTS}, headers={"Cache-Control": "no-store"})


async def delete(context: RequestContext) -> Response:
    if (fact_id := context.path("id")) not in {fact.id for fact in await _facts(context)}:
        raise not_found("fact")
    await context.gateway.user_memory.drop(context.caller(), fact_id)
    return Response(status_code=204)


async def _facts(context: RequestContext) -> list[Fact]:
    """A browser token reaches no more than its agent does."""
    gateway, caller = context.gateway, context.caller()
    if caller.only_agent is not None and not policy.remembers(gateway.settings.agent(caller.only_agent), caller):
        return []
    return await gateway.user_memory.facts(caller)


ROUTES = [Route("GET", "/v1/memory", listing, "chat"), Route("DELETE", "/v1/memory/{id}", delete, "chat")]
