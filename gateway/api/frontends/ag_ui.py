"""AG-UI, for CopilotKit and `@ag-ui/client`: its requests and routes."""

from typing import Any, Literal

from pydantic import ConfigDict, StrictBool
from starlette.responses import Response

from gateway.api.attachments import from_base64, from_url
from gateway.api.frontends.ag_ui_events import AgUiWriter, interrupts, messages
from gateway.api.frontends.submissions import Message, Submission, submit
from gateway.api.frontends.threads import named_thread, standing
from gateway.api.http import Body, Reason, RequestContext, Route, json_response, validated
from gateway.api.sse import EventStream
from gateway.domain.errors import Problem
from gateway.domain.files import Attachment
from gateway.domain.text import digest
from gateway.runs.approvals import Verdict
from gateway.settings.auth import Identifier


class _Open(Body):
    model_config = ConfigDict(extra="allow")


class AgUiSource(_Open):
    """Where a part's file is: `data` in base64, at a `url`, or an uploaded `file`."""

    type: str
    value: str
    mime_type: str | None = None


class AgUiPart(_Open):
    """One part of a message's content. Before AG-UI 1.0, a file was a `binary` part with no `source`."""

    type: str
    text: str = ""
    source: AgUiSource | None = None
    metadata: Any = None
    mime_type: str | None = None
    filename: str | None = None
    data: str | None = None
    url: str | None = None
    id: str | None = None

    def attachment(self) -> Attachment:
        stated = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        name, source = self.filename or (stated if isinstance(stated, str) else None), self.source
        given = {source.type: source.value} if source else {"data": self.data, "url": self.url, "file": self.id}
        media_type = source.mime_type if source else self.mime_type
        if (data := given.get("data")) is not None:
            return from_base64(data, name, media_type)
        if url := given.get("url"):
            return from_url(url, name, media_type)
        if file_id := given.get("file"):
            return file_id
        raise Problem(422, "unsupported", "A part that is not text needs a `source` of data, url or file.")


class AgUiMessage(_Open):
    """A message of the client's history."""

    id: Identifier
    role: str
    content: str | list[AgUiPart] | dict[str, Any] | None = None


class AgUiDecision(Body):
    """Nothing else is allowed: a person who sends edited arguments has not approved the held ones."""

    approved: StrictBool
    reason: Reason | None = None


class AgUiResume(_Open):
    """The user's answer to an interrupt, which here is a held call."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiRequest(_Open):
    """`RunAgentInput`. Its `tools`, `context`, `state` and `forwardedProps` are ignored."""

    thread_id: str
    run_id: Identifier
    messages: list[AgUiMessage] = []
    resume: list[AgUiResume] | None = None
    user_id: Identifier | None = None

    def submission(self, new_run: bool) -> Submission:
        """AG-UI has no word for regenerating: a client posts the same message under a new run id."""
        verdicts = {entry.interrupt_id: _verdict(entry) for entry in self.resume or ()}
        if len(verdicts) < len(self.resume or ()):
            raise Problem(422, "invalid_request", "`resume` answers an interrupt twice.")
        spoken = [each for each in self.messages if each.role in ("user", "assistant", "tool")]
        messages = [_message(each, each is spoken[-1]) for each in spoken]
        dismissed = [entry.interrupt_id for entry in self.resume or () if entry.status == "cancelled"]
        return Submission(messages, verdicts, new_run, retry=new_run and bool(messages), dismissed=dismissed)


def _message(message: AgUiMessage, is_last: bool) -> Message:
    content = message.content
    if not isinstance(content, list):
        return Message(message.id, message.role, content if isinstance(content, str) else "")
    texts = [part.text for part in content if part.type == "text"]
    files = [part.attachment() for part in content if part.type != "text" and is_last and message.role == "user"]
    return Message(message.id, message.role, "\n\n".join(texts), files)


def _verdict(entry: AgUiResume) -> Verdict:
    if entry.status == "cancelled":
        return Verdict(False)
    decision = validated(AgUiDecision, entry.payload if isinstance(entry.payload, dict) else {})
    return Verdict(decision.approved, decision.reason)


DOOR = "ag-ui"


async def run(context: RequestContext) -> Response:
    body, store = await context.body(AgUiRequest), context.gateway.conversations.store
    scope = context.scope(DOOR, context.path("agent"), body.thread_id, body.user_id)
    alias = digest(DOOR, scope.caller.tenant, scope.caller.user, body.thread_id, body.run_id)
    playback = await submit(context, scope, body.submission(new_run=await store.recall(alias) is None))
    if playback.cursor:
        await store.remember(playback.cursor.key, alias, body.thread_id)
    sent = [message.model_dump(by_alias=True, exclude_unset=True) for message in body.messages]
    return EventStream(AgUiWriter(playback, context.file_link, body.thread_id, body.run_id, sent).chunks(context))


async def history(context: RequestContext) -> Response:
    thread = await named_thread(context, DOOR)
    view = {
        "threadId": context.path("id"),
        "messages": list(messages(standing(thread.exchanges), thread.conversation, context.file_link)),
        "interrupts": interrupts(thread.conversation),
        **thread.status,
    }
    return json_response(view, headers={"Cache-Control": "no-store"})


ROUTES = [
    Route("POST", "/v1/agents/{agent}/ag-ui", run, "chat"),
    Route("GET", "/v1/agents/{agent}/ag-ui/{id}", history, "chat"),
]
