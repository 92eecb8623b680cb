"""The Vercel AI SDK, for `useChat`: its requests and routes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StrictBool
from starlette.responses import Response

from gateway.api.attachments import from_url
from gateway.api.frontends.ai_sdk_events import UIMessageWriter, messages
from gateway.api.frontends.submissions import Message, Submission, retelling, submit
from gateway.api.frontends.threads import find_thread, named_thread
from gateway.api.http import Body, Reason, RequestContext, Route, json_response
from gateway.api.sse import EventStream
from gateway.domain.errors import Problem
from gateway.runs.approvals import Verdict
from gateway.settings.auth import Identifier


class _Open(Body):
    model_config = ConfigDict(extra="ignore")


class UIApproval(_Open):
    """The user's decision on a held call."""

    id: str
    approved: StrictBool | None = None
    reason: Reason | None = None


class UIPart(_Open):
    """One part of a message: text, a file, or a tool call with its state."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    approval: UIApproval | None = None


class UIMessage(_Open):
    """A message of the client's history."""

    id: Identifier | None = None
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]


class AiSdkRequest(_Open):
    """What `useChat` posts. Members that the gateway has no use for are ignored."""

    id: str
    messages: Annotated[list[UIMessage], Field(min_length=1)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    user_id: Identifier | None = None

    @property
    def continued(self) -> UIMessage | None:
        """The answer to which the client will add what we send."""
        named = (each for each in self.messages if self.message_id and each.id == self.message_id)
        message = next(named, self.messages[-1])
        return message if message.role == "assistant" and self.trigger == "submit-message" else None

    def submission(self) -> Submission:
        messages = [_message(each, each is self.messages[-1]) for each in self.messages]
        if continued := self.continued:
            return Submission([_message(continued)], _verdicts(continued))
        return Submission(messages, regenerate=self.trigger == "regenerate-message", retry=True)


def _message(message: UIMessage, is_last: bool = False) -> Message:
    text = "\n\n".join(part.text for part in message.parts if part.type == "text")
    files = [part for part in message.parts if part.type == "file" and is_last and message.role == "user"]
    return Message(message.id, message.role, text, [from_url(it.url, it.filename, it.media_type) for it in files])


def _verdicts(message: UIMessage) -> dict[str, Verdict]:
    verdicts = {}
    for part in message.parts:
        if part.state == "approval-responded":
            approval = part.approval
            if approval is None or approval.approved is None or approval.id in verdicts:
                raise Problem(422, "invalid_request", "Each answered approval needs `id` and `approved`, once.")
            verdicts[approval.id] = Verdict(approval.approved, approval.reason)
    return verdicts


DOOR = "ai-sdk"


async def chat(context: RequestContext) -> Response:
    body = await context.body(AiSdkRequest)
    playback = await submit(
        context, context.scope(DOOR, context.path("agent"), body.id, body.user_id), body.submission()
    )
    return _stream(
        context, UIMessageWriter(playback, context.file_link, body.continued.model_dump() if body.continued else None)
    )


async def history(context: RequestContext) -> Response:
    thread = await named_thread(context, DOOR)
    view = {"id": context.path("id"), "messages": list(messages(thread, context.file_link)), **thread.status}
    return json_response(view, headers={"Cache-Control": "no-store"})


async def resume(context: RequestContext) -> Response:
    """`useChat` asks this of a chat that has not begun too, and takes anything but 204 as an error."""
    thread = await find_thread(context, context.scope(DOOR, context.path("agent"), context.path("id")))
    if thread is None or thread.conversation.at_rest:
        return Response(status_code=204, headers={"Cache-Control": "no-store"})
    return _stream(context, UIMessageWriter(retelling(thread), context.file_link))


def _stream(context: RequestContext, writer: UIMessageWriter) -> Response:
    async def chunks() -> AsyncGenerator[bytes]:
        async with aclosing(writer.chunks(context)) as written:
            async for chunk in written:
                yield chunk
        yield b"data: [DONE]\n\n"

    return EventStream(chunks(), {"x-vercel-ai-ui-message-stream": "v1"})


ROUTES = [
    Route("POST", "/v1/agents/{agent}/ai-sdk", chat, "chat"),
    Route("GET", "/v1/agents/{agent}/ai-sdk/{id}", history, "chat"),
    Route("GET", "/v1/agents/{agent}/ai-sdk/{id}/stream", resume, "chat"),
]
