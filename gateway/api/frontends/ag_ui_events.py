"""A conversation as AG-UI's messages and interrupts, and a run as its events."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gateway.api import views
from gateway.api.frontends.submissions import Playback
from gateway.api.frontends.threads import answer_id, approval_details, last_notices, question_id, standing
from gateway.api.frontends.writer import Events, Kind, Writer
from gateway.api.views import Json, Link
from gateway.domain.calls import Call
from gateway.domain.errors import Problem
from gateway.domain.text import digest, json_text, moment
from gateway.models.types import Usage
from gateway.runs.state import Conversation, Exchange
from gateway.runs.updates import opening_notices

_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string", "maxLength": 2000}},
    "required": ["approved"],
    "additionalProperties": False,
}


def messages(exchanges: Iterable[Exchange], conversation: Conversation, link: Link) -> Iterator[Json]:
    for exchange in exchanges:
        answer = answer_id(exchange)
        yield {"id": question_id(exchange), "role": "user", "content": _question(exchange, link)}
        in_words = not exchange.asked.answer_schemas
        yield from (notice(answer, text) for text in dict.fromkeys(opening_notices(exchange)) if in_words)
        for number, step in enumerate(exchange.steps):
            text = step.spoke.text if step.spoke else ""
            if step.spoke and step.spoke.reasoning:
                yield {
                    "id": block_id(answer, number, "reasoning"),
                    "role": "reasoning",
                    "content": step.spoke.reasoning,
                }
            if text or step.calls:
                calls = {"toolCalls": [_tool_call(call) for call in step.calls]} if step.calls else {}
                yield {**_assistant(block_id(answer, number), text), **calls}
            yield from (tool_message(call) for call in step.calls if call.result)
        if exchange.answer and exchange.answer.by != "model" and exchange.answer.text:
            yield _assistant(block_id(answer, len(exchange.steps)), exchange.answer.text)
        yield from (notice(answer, text) for text in last_notices(exchange, conversation) if in_words)
        if in_words and (links := views.markdown_links(exchange, link)):
            yield notice(answer, links)


def _question(exchange: Exchange, link: Link) -> str | list[Json]:
    asked = exchange.asked
    parts: list[Json] = [{"type": "text", "text": asked.text}] if asked.text else []
    for file in asked.files:
        kind = next((it for it in ("image", "audio", "video") if file.type.startswith(f"{it}/")), "document")
        source = {"type": "url", "value": link(file, asked.scope.caller), "mimeType": file.type}
        parts.append({"type": kind, "source": source, "metadata": {"filename": file.name}})
    return parts if asked.files else asked.text


def interrupts(conversation: Conversation) -> list[Json]:
    return [
        {
            "id": call.id,
            "reason": "tool_call",
            "toolCallId": call.id,
            "message": call.hold.confirm,
            "responseSchema": _DECISION,
            "expiresAt": moment(call.hold.expires_at),
            "metadata": approval_details(call),
        }
        for call in conversation.calls
        if call.waiting and call.hold
    ]


def block_id(answer: str, step: int, kind: str = "text") -> str:
    return f"{answer}_{step}_{kind}"


def notice(answer: str, text: str) -> Json:
    return _assistant(f"{answer}_notice_{digest(text)[:8]}", text)


def tool_message(call: Call) -> Json:
    result = call.result
    assert result
    error = {} if result.outcome in ("done", "accepted", "pending") else {"error": result.outcome}
    content = json_text(views.result(result))
    return {"id": f"{call.id}_result", "role": "tool", "toolCallId": call.id, "content": content, **error}


def _assistant(message_id: str, text: str) -> Json:
    return {"id": message_id, "role": "assistant", "content": text}


def _tool_call(call: Call) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json_text(call.arguments)}}


class AgUiWriter(Writer):
    """Writes one run. `sent` is the client's messages, as they came."""

    def __init__(self, playback: Playback, link: Link, thread_id: str, run_id: str, sent: list[Json]) -> None:
        super().__init__(playback, link)
        self._sent, self._run = sent, {"threadId": thread_id, "runId": run_id}
        self._answer = ""
        self._with_pieces: set[str] = set()

    def begin(self, exchange: Exchange) -> Events:
        self._answer = answer_id(exchange)
        yield {"type": "RUN_STARTED", **self._run}
        if self.playback.so_far or exchange.steps or not self._sent or self._sent[-1]["role"] != "user":
            self.noticed |= {*opening_notices(exchange), *last_notices(exchange, self.playback.conversation)}
            yield self._snapshot(exchange, self.playback.conversation)

    def open_block(self, kind: Kind) -> Events:
        message = {"messageId": block_id(self._answer, self.step, kind)}
        if kind == "reasoning":
            yield {"type": "REASONING_START", **message}
        yield {"type": f"{kind.upper()}_MESSAGE_START", **message, "role": "assistant" if kind == "text" else kind}

    def delta(self, kind: Kind, text: str) -> Json:
        message_id = block_id(self._answer, self.step, kind)
        return {"type": f"{kind.upper()}_MESSAGE_CONTENT", "messageId": message_id, "delta": text}

    def close_block(self, kind: Kind) -> Events:
        message = {"messageId": block_id(self._answer, self.step, kind)}
        yield {"type": f"{kind.upper()}_MESSAGE_END", **message}
        if kind == "reasoning":
            yield {"type": "REASONING_END", **message}

    def call_begun(self, call_id: str, name: str) -> Events:
        parent = block_id(self._answer, self.step)
        yield {"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": name, "parentMessageId": parent}

    def call_piece(self, call_id: str, text: str) -> Events:
        self._with_pieces.add(call_id)
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": text}

    def call_dropped(self, call_id: str) -> Events:
        yield {"type": "TOOL_CALL_END", "toolCallId": call_id}

    def call_ready(self, call: Call) -> Events:
        if call.id not in self._with_pieces:
            yield from self.call_piece(call.id, json_text(call.arguments))
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}

    def job_progress(self, call_id: str, view: Json) -> Json:
        return {"type": "CUSTOM", "name": "job_progress", "value": {"toolCallId": call_id, **view}}

    def call_ended(self, call: Call) -> Events:
        message = tool_message(call)
        result = {"messageId": message["id"], "toolCallId": call.id, "content": message["content"], "role": "tool"}
        yield {"type": "TOOL_CALL_RESULT", **result}

    def notice(self, text: str) -> Events:
        if self.answers_in_json:
            return  # They all come at the end.
        message = {"messageId": notice(self._answer, text)["id"]}
        yield {"type": "TEXT_MESSAGE_START", **message, "role": "assistant"}
        yield {"type": "TEXT_MESSAGE_CONTENT", **message, "delta": text}
        yield {"type": "TEXT_MESSAGE_END", **message}

    def rest(self, conversation: Conversation) -> Events:
        # No other event can mend repaired arguments, remove a dropped call, or mark a result as an error.
        if self.playback.cursor:
            yield self._snapshot(conversation.exchange, conversation)
        if self.answers_in_json:
            exchange = conversation.exchange
            links = views.markdown_links(exchange, self.link)
            for text in filter(
                None, dict.fromkeys([*opening_notices(exchange), *last_notices(exchange, conversation), links])
            ):
                yield {"type": "CUSTOM", "name": "notice", "value": {"text": text}}
        usage = self._usage(conversation.exchange)
        finished = {"type": "RUN_FINISHED", **self._run, **usage}
        if problem := views.failure(conversation):
            yield from (event | usage for event in self.error(problem))
        elif waiting := interrupts(conversation):
            yield finished | {"outcome": {"type": "interrupt", "interrupts": waiting}}
        else:
            outcome = "cancelled" if conversation.exchange.failure else "success"
            yield finished | {"outcome": {"type": outcome}}

    def error(self, problem: Problem) -> Events:
        yield {"type": "RUN_ERROR", "message": problem.detail, "code": problem.code}

    def _usage(self, exchange: Exchange) -> Json:
        """One entry for each model that this run asked."""
        spent: dict[str, Usage] = {}
        for turn in self.playback.cursor.turns_until(exchange) if self.playback.cursor else ():
            if turn.model:
                spent[turn.model] = spent.get(turn.model, Usage()) + turn.usage
        entries = [
            {
                "model": model,
                "inputTokens": it.input_tokens,
                "cachedInputTokens": it.cached_input_tokens,
                "outputTokens": it.output_tokens,
                "totalTokens": it.input_tokens + it.output_tokens,
            }
            for model, it in spent.items()
        ]
        return {"usage": entries} if entries else {}

    def _snapshot(self, exchange: Exchange, conversation: Conversation) -> Json:
        """A client drops the messages that a snapshot lacks, and puts those that are new to it last."""
        past = list(self.playback.past)
        if past and (ended := exchange.withdrew + exchange.left_waiting):
            past[-1] = _after_withdrawal(past[-1], ended)
        exchanges = standing([*past, exchange])
        sent = {message["id"] for message in self._sent}
        last_seen = max((each.seq for each in exchanges if question_id(each) in sent), default=0)
        shown = [each for each in exchanges if each.seq > last_seen or question_id(each) in sent]
        # A client can show its own copy of an attachment, while our link would need its token.
        with_files = {it["id"]: it for it in self._sent if it["role"] == "user" and isinstance(it.get("content"), list)}
        ours = [
            with_files.get(each["id"], each) if isinstance(each["content"], list) else each
            for each in messages(shown, conversation, self.link)
        ]
        return {"type": "MESSAGES_SNAPSHOT", "messages": [*self._clients_own({each["id"] for each in ours}), *ours]}

    def _clients_own(self, ours: set[str]) -> Events:
        """Its instructions, and any history from before the thread came here, go back as they came."""
        before_ours = any(message["id"] in ours for message in self._sent)
        for message in self._sent:
            before_ours &= message["id"] not in ours
            if before_ours or message["role"] in ("system", "developer"):
                yield message


def _after_withdrawal(exchange: Exchange, withdrawn: tuple[Call, ...]) -> Exchange:
    ended = {call.id: call for call in withdrawn}
    steps = (replace(step, calls=tuple(ended.get(call.id, call) for call in step.calls)) for step in exchange.steps)
    return replace(exchange, steps=tuple(steps))
