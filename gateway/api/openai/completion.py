"""An answer as a completion, whole or in chunks."""

import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from starlette.responses import Response

from gateway.api import views
from gateway.api.http import RequestContext, json_response
from gateway.api.openai.approval_codes import coded, question, write_outcomes
from gateway.api.openai.interpreter import Answer, Interpreter
from gateway.api.sse import event
from gateway.domain.errors import Problem
from gateway.domain.text import json_bytes
from gateway.models.types import Reasoning, Text, Usage
from gateway.runs.feed import Recorded
from gateway.runs.phrases import phrase
from gateway.runs.run import Cursor
from gateway.runs.state import Conversation
from gateway.runs.updates import CallAccepted, Narrator, Notice, Rested, Rewound, StepEnded, notices_at_rest
from gateway.store.database import StoreUnavailable

_FINISH_REASONS = {"cut_off": "length", "refused": "content_filter"}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(problem: Problem) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(problem.status, "server_error" if problem.status >= 500 else "invalid_request_error")
    error = {"message": problem.detail, "type": kind, "param": problem.members.get("param"), "code": problem.code}
    return {"error": error | {key: problem.members[key] for key in problem.members.keys() & {"tool_calls"}}}


def error_response(problem: Problem) -> Response:
    return json_response(error_body(problem), 400 if problem.status == 422 else problem.status, problem.headers)


class Completion:
    """One answer, written as it comes."""

    def __init__(self, context: RequestContext, interpreter: Interpreter, answer: Answer) -> None:
        self._context, self._request, self._answer = context, interpreter, answer
        agent = interpreter.scope.agent
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": agent}
        self._text: list[str] = []
        self._paragraph_ended = False
        self._rest: Conversation | None = None
        self._in_json = bool(interpreter.answer_schemas) and not answer.is_chore
        """Text is then kept back until the end, and only a valid answer becomes content."""
        self._paragraphs_told: list[str] = []

    async def whole(self) -> Response:
        reasoning = [piece.text async for pieces in self._pieces() for piece in pieces if isinstance(piece, Reasoning)]
        message = {"role": "assistant", "content": "".join(self._text), "refusal": None}
        message |= {"content": None, **self._json_message()} if self._in_json else {}
        message |= {"reasoning_content": "".join(reasoning)} if reasoning else {}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason()}
        return json_response({**self._head, "object": "chat.completion", "choices": [choice], "usage": self._usage()})

    async def chunks(self, with_usage: bool) -> AsyncGenerator[bytes]:
        head = {**self._head, "object": "chat.completion.chunk"}
        # Encoded once: all that differs between chunks is one string.
        start = b"data: " + json_bytes(head)[:-1] + b',"choices":[{"index":0,"finish_reason":null,"delta":{'
        openings = {Text: start + b'"content":', Reasoning: start + b'"reasoning_content":'}
        yield start + b'"role":"assistant","content":""}}]}\n\n'
        try:
            async for pieces in self._pieces():
                shown = [it for it in pieces if isinstance(it, Reasoning)] if self._in_json else pieces
                yield b"".join([openings[type(piece)] + json_bytes(piece.text) + b"}}]}\n\n" for piece in shown])
        except (Problem, StoreUnavailable) as error:
            yield event(error_body(self._context.problem(error)))
        else:
            if self._in_json:
                yield event({**head, "choices": [{"index": 0, "finish_reason": None, "delta": self._json_message()}]})
            last = event({**head, "choices": [{"index": 0, "finish_reason": self._finish_reason(), "delta": {}}]})
            usage = event({**head, "choices": [], "usage": self._usage()}) if with_usage else b""
            yield last + usage + b"data: [DONE]\n\n"

    async def _pieces(self) -> AsyncIterator[list[Text | Reasoning]]:
        """Raises Problem if the run fails."""
        source, told = self._answer.source, list(self._answer.opening)
        # An approval need not repeat the format of the message that it belongs to.
        state, place = source.conversation if isinstance(source, Cursor) else source, self._answer.place
        goes_on = state and not state.has_ended and place and place.seq == state.exchange.seq
        if state and (goes_on or state is source):
            self._in_json |= bool(state.exchange.asked.answer_schemas)
        if told:
            yield list(self._paragraphs(*told))
        if isinstance(source, Cursor):
            narrator = Narrator(source.conversation.seq)
            async for batch in self._context.gateway.conversations.follow(source):
                pieces: list[Text | Reasoning] = []
                for item in batch:
                    for update in narrator.tell(item):
                        match update:
                            case Text():
                                pieces.append(self._said(update))
                            case Reasoning():
                                pieces.append(update)
                            case CallAccepted(call) if isinstance(item, Recorded):
                                # Not as content, which stays in the answer when it is no longer true.
                                waiting = phrase("waiting", item.conversation.exchange.asked.text, tool=call.name)
                                pieces.append(Reasoning(f"\n{waiting}\n"))
                            case StepEnded() | Rewound():
                                self._paragraph_ended = True
                            case Notice(text):
                                told.append(text)
                                pieces += self._paragraphs(text)
                            case Rested(conversation):
                                self._rest = conversation
                yield pieces
        elif source:
            self._rest, answer = source, source.exchange.answer
            notices = notices_at_rest(source)
            told += notices
            yield list(self._paragraphs(answer.text if answer else "", *notices))
        if closing := await self._close(told):
            yield closing

    async def _close(self, told: list[str]) -> list[Text | Reasoning]:
        request, place, rest = self._request, self._answer.place, self._rest
        closing: list[Text | Reasoning] = []
        if rest and place:
            exchange = rest.exchange
            # Where no answer follows the writes, nothing else would tell the user that they were made.
            unanswered = exchange.answer is None or exchange.answer.by == "gateway"
            by_rule = exchange.answer is not None and exchange.answer.by == "rule"
            # An answer that stops at a budget names them itself.
            unanswered &= not (exchange.answer and exchange.answer.stop == "budget_exceeded")
            outcomes = [] if by_rule else list(write_outcomes(exchange, done_too=unanswered))
            if failure := views.failure(rest):
                detail = " ".join([failure.detail, *told, *outcomes])
                # The gateway has done its own retrying.
                headers = {**failure.headers, "X-Should-Retry": "false"}
                made = [{"id": it.id, "name": it.name, "outcome": it.outcome} for it in exchange.calls]
                raise Problem(failure.status, failure.code, detail, members={"tool_calls": made}, headers=headers)
            closing += self._paragraphs(*outcomes, exchange.failure.detail if exchange.failure else "")
            closing += self._paragraphs(views.markdown_links(exchange, self._context.file_link))
            caller, waiting = request.scope.caller, [call for call in rest.calls if call.waiting]
            for code, calls in coded(waiting, caller, exchange.asked.scope.caller).items():
                await request.places.remember(request.places.of_code(code), place)
                closing += self._paragraphs(question(code, calls, caller, exchange))
        if place:
            await request.places.remember_reply(request.chat, self._json_answer() or "".join(self._text), place)
        return closing

    def _json_answer(self) -> str | None:
        exchange = self._rest.exchange if self._rest else None
        if self._in_json and exchange and exchange.asked.answer_schemas and self._request.has_its_format(exchange):
            return exchange.answer.text if exchange.answer else None
        return None

    def _json_message(self) -> dict[str, Any]:
        """SDKs parse the content, and leave a refusal be. So that is the place for words such as an approval's."""
        if (answer := self._json_answer()) is None:
            return {"refusal": "".join(self._text)}
        notices = [text for text in self._paragraphs_told if text != answer]
        return {"content": answer, **({"notices": notices} if notices else {})}

    def _said(self, piece: Text) -> Text:
        if self._paragraph_ended and self._text:
            piece = Text("\n\n" + piece.text)
        self._paragraph_ended = False
        self._text.append(piece.text)
        return piece

    def _paragraphs(self, *texts: str) -> Iterator[Text]:
        for text in filter(None, texts):
            self._paragraphs_told.append(text)
            self._paragraph_ended = True
            yield self._said(Text(text))
            self._paragraph_ended = True

    def _finish_reason(self) -> str:
        answer = self._rest.exchange.answer if self._rest else None
        return _FINISH_REASONS.get(answer.stop, "stop") if answer else "stop"

    def _usage(self) -> dict[str, object]:
        """Of this request alone: clients add up what each reply reports."""
        source, usage = self._answer.source, Usage()
        if self._rest and isinstance(source, Cursor):
            usage = sum((turn.usage for turn in source.turns_until(self._rest.exchange)), usage)
        sent, written = usage.input_tokens, usage.output_tokens
        return {
            "prompt_tokens": sent,
            "completion_tokens": written,
            "total_tokens": sent + written,
            "prompt_tokens_details": {"cached_tokens": usage.cached_input_tokens},
        }
