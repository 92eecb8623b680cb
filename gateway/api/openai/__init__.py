"""The OpenAI-compatible door: `model` names an agent, and the gateway runs its tools."""

import asyncio

from starlette.responses import Response

from gateway.api.http import RequestContext, Route, json_response
from gateway.api.openai.completion import Completion, error_response
from gateway.api.openai.interpreter import Answer, Interpreter
from gateway.api.openai.places import Places
from gateway.api.openai.request import CompletionRequest, chore_reply, ignored_parameters, read_chat
from gateway.api.sse import EventStream
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.settings.auth import is_identifier


async def complete(context: RequestContext) -> Response:
    body, headers = await context.body(CompletionRequest), context.http.headers
    # Checking a large schema would hold up the streams.
    chat = await asyncio.to_thread(read_chat, body) if body.response_format else read_chat(body)
    user = body.user or body.safety_identifier or headers.get("x-openwebui-user-id") or None
    if user and not is_identifier(user):
        detail = "`user` has at most 256 characters, and no control character."
        raise Problem(400, "invalid_request", detail, members={"param": "user"})
    scope = context.scope("openai", body.model, user_id=user)
    _check_agent(context, scope.caller, body.model)
    chat_id = headers.get("x-chat-id") or headers.get("x-openwebui-chat-id")
    interpreter = Interpreter(context.gateway, Places(context.gateway.conversations, scope, user, chat_id), scope, chat)
    if text := chore_reply(chat):
        answer = Answer(None, None, (text,), is_chore=True)
    else:
        answer = await interpreter.take(context.request_key, headers.get("x-stainless-retry-count", "0") != "0")
    completion = Completion(context, interpreter, answer)
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    response = EventStream(completion.chunks(with_usage)) if body.stream else await completion.whole()
    if ignored := ignored_parameters(body):
        response.headers["X-Ignored-Parameters"] = ", ".join(ignored)
    return response


async def list_models(context: RequestContext) -> Response:
    agents = context.gateway.conversations.agents(context.caller())
    return json_response({"object": "list", "data": list(map(_model, agents))})


async def get_model(context: RequestContext) -> Response:
    _check_agent(context, context.caller(), context.path("agent"))
    return json_response(_model(context.path("agent")))


def _model(agent: str) -> dict[str, object]:
    return {"id": agent, "object": "model", "created": 0, "owned_by": "toolway"}


def _check_agent(context: RequestContext, caller: Caller, name: str) -> None:
    conversations = context.gateway.conversations
    if name not in context.gateway.settings.agents:
        detail = f"`model` names an agent. This caller has: {', '.join(conversations.agents(caller)) or 'none'}."
        raise Problem(404, "model_not_found", detail, members={"param": "model"})
    conversations.agent(caller, name)


ROUTES = [
    Route("POST", "/v1/chat/completions", complete, "chat", error_response),
    Route("GET", "/v1/models", list_models, "chat", error_response),
    Route("GET", "/v1/models/{agent}", get_model, "chat", error_response),
]
