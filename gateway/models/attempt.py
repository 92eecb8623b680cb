"""One request to one model: its events as chunks, and what it cost."""

import json
import re
from typing import Any

import structlog
from pydantic_core import from_json

from discovery.exact_json import ExactNumber
from gateway.models.adapter import to_bytes
from gateway.models.endpoint import Endpoint
from gateway.models.failure import Failure
from gateway.models.types import Chunk, Prompt, Reasoning, Text, Usage, estimate_tokens

log = structlog.get_logger()

_escapes_surrogate = re.compile(rb"\\u[dD][89a-fA-F]").search
_read_exactly = json.JSONDecoder(parse_float=ExactNumber, strict=False).decode


def _parse(event: bytes) -> Any:
    # Some servers send a call's arguments as an object, and the fast reader would round an amount in it.
    if b'"arguments"' not in event and b'"input"' not in event:
        try:
            return from_json(event)
        except ValueError:
            pass  # Some servers send raw control characters, or cut a character in two.
    return _read_exactly(event.decode(errors="replace"))


class ModelRequest:
    """Decodes one reply as it arrives, and counts its tokens."""

    def __init__(self, endpoint: Endpoint, prompt: Prompt) -> None:
        self.endpoint = endpoint
        self.request = endpoint.request(prompt)
        self.decoder = self.request.decoder
        self.body = to_bytes(self.request.body)
        self.written: list[str] = []
        self.room = endpoint.settings.max_turn_length
        """How many more characters the model may write."""
        self.refused = False
        """The server did not take the request, so it charges nothing."""
        self._prompt = prompt
        self._half_pair = ""

    def decode(self, event: bytes) -> list[Chunk]:
        if event == b"[DONE]":
            self.decoder.done()
            return []
        try:
            chunks = self.decoder.feed(_parse(event))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            # Skipping it could take a piece out of a call and leave another valid call.
            self.decoder.reason = None
            raise Failure(f"it sent an event that is not {self.endpoint.settings.api}") from error
        return [self._paired(it) for it in chunks] if _escapes_surrogate(event) else chunks

    def may_pause(self) -> bool:
        """Whether the server may fall silent while the model writes a call."""
        return bool(self._prompt.tools) and (self.decoder.buffering or self.endpoint.quirks.buffers_calls)

    def usage(self) -> Usage:
        if self.refused:
            return Usage()
        sent, written = self.decoder.input_tokens, self.decoder.output_tokens
        # Azure's Grok counts more tokens as cached than it says were sent.
        cached = min(self.decoder.cached_tokens or 0, sent or 0)
        if sent and written and self.decoder.reason:
            return Usage(sent, written, cached_input_tokens=cached)
        written = max(written or 0, estimate_tokens("".join(self.written)))
        return Usage(sent or self._prompt.tokens(), written, estimated=True, cached_input_tokens=cached)

    def warn_if_truncated(self) -> None:
        counted = self.decoder.input_tokens
        if counted and len(self.body) > 2000:
            estimate = self._prompt.tokens()
            fills_a_window = any(size - 8 <= counted <= size for size in (2048, 4096, 8192))
            if estimate > 1000 and counted < estimate * (0.85 if fills_a_window else 0.5):
                log.warning(
                    "the model's server counted far fewer prompt tokens than were sent and may have cut the "
                    "prompt; raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH) or lower context_window",
                    model=self.endpoint.name,
                    counted=counted,
                    estimated=estimate,
                )

    def _paired(self, chunk: Chunk) -> Chunk:
        """A server that counts in UTF-16 may cut an emoji in two, and half of one cannot be stored."""
        if not isinstance(chunk, Text | Reasoning):
            return chunk
        text, self._half_pair = self._half_pair + chunk.text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_pair = text[:-1], text[-1]
        return type(chunk)(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
