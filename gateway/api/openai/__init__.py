"""The OpenAI-compatible door: `model` names an agent, and the gateway runs its tools."""

from starlette.responses import Response

from gateway.api.http import Route, Visit, json_response
from gateway.api.openai.chores import chore_reply
from gateway.api.openai.places import Places
from gateway.api.openai.reply import Reply, error_response
from gateway.api.openai.request import CompletionRequest, read_chat
from gateway.api.openai.turns import Turn, Turns
from gateway.api.sse import EventStream
from gateway.errors import Problem
from gateway.identity import Caller, is_identifier


async def complete(visit: Visit) -> Response:
    body, headers = await visit.body(CompletionRequest), visit.request.headers
    chat = read_chat(body)
    user = body.user or body.safety_identifier or headers.get("x-openwebui-user-id") or None
    if user and not is_identifier(user):
        detail = "`user` has at most 256 characters, and no control character."
        raise Problem(400, "invalid_request", detail, members={"param": "user"})
    scope = visit.scope("openai", body.model, user_id=user)
    _check_agent(visit, scope.caller, body.model)
    places = Places(visit.gateway, scope, user, headers.get("x-chat-id") or headers.get("x-openwebui-chat-id"))
    turns = Turns(visit.gateway.desk, places, scope, chat)
    if text := chore_reply(chat):
        turn = Turn(None, None, (text,))
    else:
        turn = await turns.take(visit.request_key, is_retry=headers.get("x-stainless-retry-count", "0") != "0")
    reply = Reply(turns, turn)
    if body.stream:
        return EventStream(reply.chunks(bool(body.stream_options and body.stream_options.include_usage)))
    return await reply.whole()


async def list_models(visit: Visit) -> Response:
    return json_response({"object": "list", "data": list(map(_model, visit.gateway.desk.agents(visit.caller())))})


async def get_model(visit: Visit) -> Response:
    _check_agent(visit, visit.caller(), visit.path("agent"))
    return json_response(_model(visit.path("agent")))


def _model(agent: str) -> dict[str, object]:
    return {"id": agent, "object": "model", "created": 0, "owned_by": "toolway"}


def _check_agent(visit: Visit, caller: Caller, name: str) -> None:
    desk = visit.gateway.desk
    if name not in visit.gateway.settings.agents:
        detail = f"`model` names an agent. This caller has: {', '.join(desk.agents(caller)) or 'none'}."
        raise Problem(404, "model_not_found", detail, members={"param": "model"})
    desk.agent(caller, name)


ROUTES = [
    Route("POST", "/v1/chat/completions", complete, "chat", error_response),
    Route("GET", "/v1/models", list_models, "chat", error_response),
    Route("GET", "/v1/models/{agent}", get_model, "chat", error_response),
]
