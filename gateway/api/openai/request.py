"""What a Chat Completions request asks for, and what of it cannot be honoured. No I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gateway.api.attachments import from_base64, from_url
from gateway.domain.errors import Problem
from gateway.domain.files import Attachment, mark_of
from gateway.domain.text import digest, json_text, printable, shorten
from gateway.models.structured import ANY_OBJECT
from gateway.runs.answers import fits
from gateway.runs.events import ClientMessage
from gateway.settings.answer_schema import usable_from_a_client

# Chat UIs send these unasked. They label a request or tune its answer, which the model's own settings do.
_IGNORED = frozenset(
    {
        *("temperature", "top_p", "top_k", "top_a", "min_p", "typical_p", "tfs_z", "seed"),
        *("presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty", "repeat_last_n"),
        *("mirostat", "mirostat_eta", "mirostat_tau", "max_tokens", "max_completion_tokens", "verbosity"),
        *("reasoning_effort", "reasoning", "include_reasoning", "think", "thinking", "enable_thinking"),
        *("thinking_budget", "chat_template_kwargs"),
        *("num_ctx", "num_keep", "num_predict", "num_batch", "num_gpu", "num_thread", "use_mmap", "use_mlock"),
        *("keep_alive", "metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention"),
        # A client's tools are an offer, and an answer that calls none of them is a valid one.
        *("tools", "functions", "parallel_tool_calls"),
    }
)
_CHOICE_AMONG = {"tool_choice": "tools", "function_call": "functions"}
_OWN_TOOLS = "the agent chooses and runs its own tools, and never calls the client's"
_ONLY_TEXT = "the answer is plain text"
_REFUSED = {
    **dict.fromkeys(("tool_choice", "function_call", "web_search_options"), _OWN_TOOLS),
    **dict.fromkeys(("modalities", "audio", "logprobs", "top_logprobs"), _ONLY_TEXT),
    "n": "there is one answer, as a second could repeat a write",
    "stop": "it could cut off a request for approval",
}
_DEFAULTS = {
    "n": 1,
    "tool_choice": "auto",
    "function_call": "auto",
    "modalities": ["text"],
}


class _Lenient(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class _Content(_Lenient):
    """What any kind of part holds."""

    url: str | None = None
    file_id: str | None = None
    file_data: str | None = None
    filename: str | None = None
    data: str | None = None
    format: str = ""


class _Part(_Lenient):
    type: str
    text: str = ""
    image_url: _Content | str | None = None
    file: _Content | None = None
    input_audio: _Content | None = None

    def attachment(self) -> Attachment:
        match self.type, self.image_url or self.file or self.input_audio:
            case "image_url", str(url) | _Content(url=str(url)):
                return from_url(url)
            case "file", _Content(file_data=str(data), filename=name):
                return from_base64(data, name)
            case "file", _Content(file_id=str(file_id)):
                return file_id
            case "input_audio", _Content(data=str(data), format=kind):
                return from_base64(data, f"audio.{kind}")
        kind = printable(shorten(self.type, 40))
        raise _unsupported("messages", f"A part of type `{kind}` is unknown, or lacks its content.")


class _Message(_Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    refusal: str | None = None

    @property
    def parts(self) -> list[_Part]:
        return self.content if isinstance(self.content, list) else []

    @property
    def has_files(self) -> bool:
        return any(part.type != "text" for part in self.parts)

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.type == "text")
        return self.content or self.refusal or ""


class _StreamOptions(_Lenient):
    include_usage: bool | None = None


class CompletionRequest(_Lenient):
    """The members of a request that the gateway acts on."""

    model_config = ConfigDict(extra="allow")

    model: str
    messages: list[_Message] = Field(min_length=1, max_length=10_000)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    user: str | None = None
    safety_identifier: str | None = None
    response_format: dict[str, Any] | None = None


@dataclass(frozen=True)
class Chat:
    """A client's messages as text, and the files of the new one."""

    system: str
    history: tuple[ClientMessage, ...]
    message: str
    attachments: tuple[Attachment, ...] = ()
    answer_schema: dict[str, Any] | None = None

    @cached_property
    def marks(self) -> list[str]:
        return list(map(mark_of, self.attachments))

    @property
    def message_id(self) -> str:
        return digest(self.message, *self.marks)

    @property
    def last_reply(self) -> str:
        return self.history[-1].text if self.history and self.history[-1].role == "assistant" else ""


def read_chat(request: CompletionRequest) -> Chat:
    _check_parameters(request.model_extra or {})
    system = [each.text for each in request.messages if each.role in ("system", "developer")]
    spoken = [each for each in request.messages if each.role not in ("system", "developer")]
    if not spoken or spoken[-1].role != "user":
        raise _unsupported("messages", "The last message must be the user's.")
    *before, last = spoken
    # The files of earlier messages were stored when those were new.
    attachments = [part.attachment() for part in last.parts if part.type != "text"]
    # A client's record of tool calls and results proves nothing, so it is left out.
    history = [
        ClientMessage("user" if each.role == "user" else "assistant", each.text)
        for each in before
        if each.role in ("user", "assistant") and (each.text.strip() or (each.role == "user" and each.has_files))
    ]
    return Chat(
        "\n\n".join(system).strip(),
        tuple(history),
        last.text,
        tuple(attachments),
        _answer_schema(request.response_format or {"type": "text"}),
    )


def _answer_schema(wanted: dict[str, Any]) -> dict[str, Any] | None:
    match wanted:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return ANY_OBJECT
        case {"type": "json_schema", "json_schema": {"schema": dict(schema), **rest}}:
            note = {"description": rest["description"]} if rest.get("description") else {}
            try:
                return usable_from_a_client(note | schema)
            except ValueError as error:
                detail = f"The schema in `response_format` cannot be used: {printable(str(error))}."
        case _:
            detail = "`response_format` has the type `text`, `json_object`, or `json_schema` with `json_schema.schema`."
    raise Problem(400, "invalid_request", detail, members={"param": "response_format"})


def _check_parameters(parameters: Mapping[str, Any]) -> None:
    for name, value in parameters.items():
        # Beside the client's tools, "none" is about those. Alone, it could only forbid the agent's own.
        if value == "none" and name in _CHOICE_AMONG and parameters.get(_CHOICE_AMONG[name]):
            continue
        if value and name not in _IGNORED and value != _DEFAULTS.get(name):
            shown = printable(shorten(name, 64))
            why = _REFUSED.get(name, "the gateway cannot honour it")
            raise _unsupported(shown, f"`{shown}` is not supported: {why}. Leave it out.")


def ignored_parameters(request: CompletionRequest) -> list[str]:
    return [name for name, value in (request.model_extra or {}).items() if name in _IGNORED and value not in (None, [])]


def _unsupported(parameter: str, detail: str) -> Problem:
    return Problem(400, "unsupported_parameter", detail, members={"param": parameter})


_OPENING = 600
_LIBRECHAT = re.compile(r"5-word-or-less title for the conversation|concise title in the detected language")
_LOBECHAT = re.compile(
    r"You are a professional conversation summarizer\. Generate a concise title|你是一名擅长会话的助理"
)
_QUOTED_USER = re.compile(r"^(?:user:|<user>\n) ?(\S.*)", re.IGNORECASE | re.MULTILINE)


def chore_reply(chat: Chat) -> str | None:
    """The answer to a request that a chat UI makes for itself, such as for a title.

    These quote the chat, so an agent could take one for the user's wish and act on it again. None reaches the agent.
    """
    reply = _chore_reply(chat)
    if reply and chat.answer_schema is not None and not fits([chat.answer_schema], reply):
        raise _unsupported("response_format", "The gateway answers a UI's own requests itself, and not in this format.")
    return reply


def _chore_reply(chat: Chat) -> str | None:
    message = chat.message
    if message.startswith("### Task:") and "<chat_history>" in message:
        # Open WebUI reads one member, according to the chore.
        return json_text({"title": _title(chat), "tags": [], "follow_ups": [], "queries": []})
    if chat.system.startswith("Available Tools: [") and message.startswith(("Query: ", "History:\n")):
        # Open WebUI, in its legacy mode, asks before each message which of its own tools to run.
        return json_text({"tool_calls": []})
    if _LIBRECHAT.search(message[:_OPENING]) or _LOBECHAT.match(chat.system):
        title = _title(chat)
        return title if chat.answer_schema is None else json_text({"title": title})
    return None


def _title(chat: Chat) -> str:
    quoted = _QUOTED_USER.search(chat.message)
    first = quoted[1] if quoted else next((said.text for said in chat.history if said.role == "user"), "Chat")
    return shorten(" ".join(first[:_OPENING].split()), 40)
