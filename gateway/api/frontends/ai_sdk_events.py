"""A conversation as the AI SDK's `UIMessage`s, and a run as its UI message stream."""

from collections.abc import Iterable, Iterator

from gateway.api import views
from gateway.api.frontends.submissions import Playback
from gateway.api.frontends.threads import Thread, answer_id, approval_details, last_notices, question_id, standing
from gateway.api.frontends.writer import Events, Kind, Writer
from gateway.api.views import Json, Link
from gateway.domain.calls import Call, Result
from gateway.domain.errors import Problem
from gateway.domain.files import File
from gateway.domain.text import digest, json_text, shorten
from gateway.runs.state import Conversation, Exchange
from gateway.runs.updates import opening_notices

_NOT_YET = "waiting: Not run yet. It follows an approval or a sign-in that is still open."


def messages(thread: Thread, link: Link) -> Iterator[Json]:
    for exchange in standing(thread.exchanges):
        text = [{"type": "text", "text": exchange.asked.text}] if exchange.asked.text else []
        attached = _file_parts(exchange.asked.files, exchange, link)
        yield {"id": question_id(exchange), "role": "user", "parts": attached + text}
        if answer := list(parts(exchange, thread.conversation, thread.conversation.at_rest)):
            answer += _file_parts(exchange.produced, exchange, link)
            yield {"id": answer_id(exchange), "role": "assistant", "parts": answer, "metadata": _metadata(exchange)}


def _file_parts(files: Iterable[File], exchange: Exchange, link: Link) -> list[Json]:
    owner = exchange.asked.scope.caller
    return [{"type": "file", "mediaType": it.type, "filename": it.name, "url": link(it, owner)} for it in files]


def _metadata(exchange: Exchange) -> Json:
    return {"usage": views.usage(exchange.usage)}


def parts(exchange: Exchange, conversation: Conversation, at_rest: bool) -> Iterator[Json]:
    notice = _notice_data if exchange.asked.answer_schemas else _text
    yield from map(notice, dict.fromkeys(opening_notices(exchange)))
    for step in exchange.steps:
        yield {"type": "step-start"}
        if step.spoke and step.spoke.reasoning:
            yield _text(step.spoke.reasoning, "reasoning")
        if step.spoke and step.spoke.text:
            yield _text(step.spoke.text)
        yield from (tool_part(call, at_rest) for call in step.calls)
    if exchange.answer and exchange.answer.by != "model" and exchange.answer.text:
        yield from ({"type": "step-start"}, _text(exchange.answer.text))
    if at_rest or exchange.answer or exchange.failure:
        yield from map(notice, last_notices(exchange, conversation))


def tool_part(call: Call, at_rest: bool) -> Json:
    part = {"type": "dynamic-tool", "toolCallId": call.id, "toolName": call.name, "input": call.arguments}
    part_state = _state(call, at_rest)
    decision = call.decision
    # The SDK allows a denial only on a denied part, and an approval only on one with an output.
    if (
        decision
        and call.result
        and call.outcome != "pending"
        and decision.approved != (part_state["state"] == "output-denied")
    ):
        reason = {"reason": decision.reason} if decision.reason else {}
        part_state["approval"] = {"id": call.id, "approved": decision.approved, **reason}
    return {**part, "providerExecuted": True, **part_state}


def _state(call: Call, at_rest: bool) -> Json:
    match call.result:
        case None if not at_rest:
            return {"state": "input-available"}
        case None if call.hold and call.waiting:
            approval = {"id": call.id, "requestReason": call.hold.confirm, "descriptor": approval_details(call)}
            return {"state": "approval-requested", "approval": approval}
        case None:
            # `useChat` sends its approvals only once every other call of the step has an output.
            return {"state": "output-error", "errorText": _NOT_YET}
        case Result(outcome="done" | "accepted" | "pending") as result:
            return {"state": "output-available", "output": views.result(result)}
        case Result(outcome="denied"):
            return {"state": "output-denied"}
        case result:
            return {"state": "output-error", "errorText": _error_text(result)}


def _error_text(result: Result) -> str:
    body = None if result.body is None else shorten(json_text(result.body), 1000)
    details = " ".join(filter(None, [f"HTTP {result.status}" if result.status else None, result.error, body]))
    return f"{result.outcome}: {details}" if details else result.outcome


def _text(text: str, kind: str = "text") -> Json:
    return {"type": kind, "text": text, "state": "done"}


def _notice_data(text: str) -> Json:
    """A client keeps one part for each id."""
    return {"type": "data-notice", "id": digest(text), "data": {"text": text}}


# Without `providerExecuted`, the client would offer the call to its own `onToolCall`.
_OURS = {"dynamic": True, "providerExecuted": True}
_FINISH_REASONS = {"complete": "stop", "cut_off": "length", "refused": "content-filter"}


class UIMessageWriter(Writer):
    """Writes one answer. `continued` is the client's copy of it, if the client will add to that."""

    def __init__(self, playback: Playback, link: Link, continued: Json | None = None) -> None:
        super().__init__(playback, link)
        self._continued = continued or {"id": None, "parts": []}
        self._blocks = 0
        self._in_step = False

    def begin(self, exchange: Exchange) -> Events:
        has = self._continued["parts"]
        yield {"type": "start", "messageId": self._continued["id"] or answer_id(exchange)}
        texts = {part["text"] for part in has}
        states = {part["tool_call_id"]: part["state"] for part in has if part["tool_call_id"]}
        steps = sum(part["type"] == "step-start" for part in has)
        self.noticed |= texts | set(opening_notices(exchange))
        for part in parts(exchange, self.playback.conversation, at_rest=False):
            if part["type"] == "step-start":
                steps -= 1
                if steps < 0:
                    yield from self.begin_step()
            elif part["type"] == "dynamic-tool":
                yield from _catch_up(part, states.pop(part["toolCallId"], None))
            elif part["type"] == "data-notice":
                self.noticed.add(part["data"]["text"])
                yield part
            elif part["text"] not in texts:
                self.noticed.add(part["text"])
                yield from self._whole(part["type"], part["text"])
        for call_id, state in states.items():
            if state in ("approval-requested", "approval-responded"):
                yield _output_error(call_id, "withdrawn: This call is no longer part of the answer.")

    def begin_step(self) -> Events:
        yield from self._end_step()
        self._in_step = True
        yield {"type": "start-step"}

    def open_block(self, kind: Kind) -> Events:
        self._blocks += 1
        yield {"type": f"{kind}-start", "id": str(self._blocks)}

    def delta(self, kind: Kind, text: str) -> Json:
        return {"type": f"{kind}-delta", "id": str(self._blocks), "delta": text}

    def close_block(self, kind: Kind) -> Events:
        yield {"type": f"{kind}-end", "id": str(self._blocks)}

    def call_begun(self, call_id: str, name: str) -> Events:
        yield {"type": "tool-input-start", "toolCallId": call_id, "toolName": name, **_OURS}

    def call_piece(self, call_id: str, text: str) -> Events:
        yield {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": text}

    def call_dropped(self, call_id: str) -> Events:
        yield _output_error(call_id, "withdrawn: The model's turn broke off before this call was complete.")

    def call_ready(self, call: Call) -> Events:
        yield _input(tool_part(call, at_rest=False))

    def job_progress(self, call_id: str, view: Json) -> Json:
        return {"type": "tool-output-available", "toolCallId": call_id, "output": view, "preliminary": True, **_OURS}

    def call_ended(self, call: Call) -> Events:
        yield from _output(tool_part(call, at_rest=False))

    def notice(self, text: str) -> Events:
        yield from [_notice_data(text)] if self.answers_in_json else self._whole("text", text)

    def rest(self, conversation: Conversation) -> Events:
        exchange = conversation.exchange
        for call in conversation.open_calls:
            # The input again, since `expose: names` shows it only once the call is held.
            part = tool_part(call, at_rest=True)
            yield from (_input(part), *_output(part))
        for text in last_notices(exchange, conversation):
            if text not in self.noticed:
                yield from self.notice(text)
        has = {part["url"] for part in self._continued["parts"]}
        for part in _file_parts(exchange.produced, exchange, self.link):
            if part["url"] not in has:
                # The stream's part has no name. The call's output has it.
                yield {key: part[key] for key in ("type", "mediaType", "url")}
        yield from self._end_step()
        if problem := views.failure(conversation):
            yield from self.error(problem)
        elif exchange.failure:
            yield {"type": "abort"}
        else:
            reason = _FINISH_REASONS.get(exchange.answer.stop, "other") if exchange.answer else "tool-calls"
            yield {"type": "finish", "finishReason": reason, "messageMetadata": _metadata(exchange)}

    def error(self, problem: Problem) -> Events:
        yield {"type": "error", "errorText": problem.detail}

    def _whole(self, kind: Kind, text: str) -> Events:
        yield from self.open_block(kind)
        yield self.delta(kind, text)
        yield from self.close_block(kind)

    def _end_step(self) -> Events:
        if self._in_step:
            self._in_step = False
            yield {"type": "finish-step"}


def _catch_up(part: Json, clients_state: str | None) -> Events:
    if clients_state is None or part["state"] == "input-available":
        yield _input(part)
    # The output that the client has of a job may be a preliminary one.
    if not clients_state == part["state"] == "output-available" or "polls" in part["output"]:
        yield from _output(part)


def _input(part: Json) -> Json:
    return {"type": "tool-input-available", **{key: part[key] for key in ("toolCallId", "toolName", "input")}, **_OURS}


def _output(part: Json) -> Events:
    call_id = part["toolCallId"]
    match part["state"]:
        case "approval-requested":
            yield {
                "type": "tool-approval-request",
                "toolCallId": call_id,
                "approvalId": call_id,
                "reason": part["approval"]["requestReason"],
                "approvalDescriptor": part["approval"]["descriptor"],
            }
        case "output-available":
            yield {"type": "tool-output-available", "toolCallId": call_id, "output": part["output"], **_OURS}
        case "output-denied":
            yield {"type": "tool-output-denied", "toolCallId": call_id}
        case "output-error":
            yield _output_error(call_id, part["errorText"])


def _output_error(call_id: str, text: str) -> Json:
    return {"type": "tool-output-error", "toolCallId": call_id, "errorText": text, **_OURS}
