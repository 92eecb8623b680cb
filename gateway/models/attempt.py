"""One request to one model: its events as chunks, and what it cost."""

import json

import structlog

from gateway.models.adapter import to_bytes
from gateway.models.endpoint import Endpoint
from gateway.models.failure import Failure
from gateway.models.tokens import estimate_tokens
from gateway.models.types import AssistantTurn, Chunk, Prompt, ToolTurn, Usage

log = structlog.get_logger()

_parse = json.JSONDecoder(strict=False).decode


class Attempt:
    def __init__(self, endpoint: Endpoint, prompt: Prompt) -> None:
        self.endpoint = endpoint
        self.request = endpoint.request(prompt)
        self.decoder = self.request.decoder
        self.body = to_bytes(self.request.body)
        self.written: list[str] = []
        self.accepted = False
        """The server took the request, so it may charge for it."""
        self._prompt = prompt

    def decode(self, event: bytes) -> list[Chunk]:
        if event == b"[DONE]":
            self.decoder.ended = True
            return []
        try:
            return self.decoder.feed(_parse(event.decode(errors="replace")))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            # Skipping it could take a piece out of a call and leave another valid call.
            self.decoder.reason = None
            raise Failure(f"it sent an event that is not {self.endpoint.settings.api}") from error

    def usage(self) -> Usage:
        if not self.accepted:
            return Usage()
        sent, written = self.decoder.input_tokens, self.decoder.output_tokens
        if sent and written and self.decoder.reason:
            return Usage(sent, written)
        written = max(written or 0, estimate_tokens("".join(self.written)))
        return Usage(sent or self._prompt_tokens(), written, estimated=True)

    def warn_if_truncated(self) -> None:
        counted = self.decoder.input_tokens
        # No estimate is above two thirds of a token for each byte, which spares most calls the work.
        if counted and len(self.body) > 3 * counted:
            estimate = self._prompt_tokens()
            if estimate > 1000 and counted < estimate / 2:
                log.warning(
                    "the model's server counted far fewer prompt tokens than were sent and may have cut the "
                    "prompt; raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH) or lower context_window",
                    model=self.endpoint.name,
                    counted=counted,
                    estimated=estimate,
                )

    def _prompt_tokens(self) -> int:
        prompt = self._prompt
        parts = [prompt.system, *(f"{it.name} {it.description} {it.parameters}" for it in prompt.tools)]
        for turn in prompt.turns:
            parts.append(turn.content if isinstance(turn, ToolTurn) else turn.text)
            if isinstance(turn, AssistantTurn):
                parts += [f"{call.name} {call.arguments}" for call in turn.calls]
        return estimate_tokens("\n".join(parts)) + 4 * len(prompt.turns)
