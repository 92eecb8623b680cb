"""For operators: the conversations that were rated bad, and a conversation as a case for `toolway eval`."""

from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from gateway.api.http import Body, RequestContext, Route, json_response, validated
from gateway.domain.text import moment
from gateway.settings.auth import Identifier
from gateway.store import feedback
from gateway.store.conversations import conversation_key

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class ComplaintsQuery(Body):
    """Which tenant's bad ratings to list, and how many."""

    tenant: Identifier | None = None
    limit: Annotated[int, Field(ge=1, le=500)] = 50


class CaseQuery(Body):
    """Whose conversation it is."""

    tenant: Identifier | None = None
    user_id: Identifier | None = None


async def rated_bad(context: RequestContext) -> Response:
    query = context.query(ComplaintsQuery, only_known=True)
    tenant = context.tenant(query.tenant)
    rows = [
        {
            "id": each.id,
            "userId": each.user,
            "agent": each.agent,
            "promptVersion": each.version or None,
            "comment": each.comment,
            "ratedAt": moment(each.at),
        }
        for each in await feedback.complaints(context.gateway.database, tenant, query.limit)
    ]
    return json_response({"conversations": rows}, headers=_PRIVATE)


async def as_case(context: RequestContext) -> Response:
    """Being an operator gives no right to read a user's messages, until that user has rated an answer bad."""
    from gateway.evaluation.recording import case_of

    query, caller, gateway = validated(CaseQuery, dict(context.http.query_params)), context.verified, context.gateway
    tenant = context.tenant(query.tenant)
    user = query.user_id or caller.user
    key = conversation_key(tenant, user, context.path("id"))
    may_read = tenant == caller.tenant and (user == caller.user or caller.acts_for_users)
    await gateway.pipeline.executions.flush()
    store, vault = gateway.conversations.store, gateway.pipeline.vault
    text = await case_of(store, key, gateway.settings, vault, only_if_bad=not may_read)
    return Response(text, headers=_PRIVATE, media_type="application/yaml; charset=utf-8")


ROUTES = [
    Route("GET", "/v1/feedback/bad", rated_bad, "operator"),
    Route("GET", "/v1/conversations/{id}/case", as_case, "operator"),
]
