"""One configured model: where its requests go, and with what credentials."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import structlog

from gateway.domain.resilience import Breaker
from gateway.models import anthropic, openai_chat, openai_responses, subset, text
from gateway.models.adapter import WireRequest
from gateway.models.failure import Failure
from gateway.models.pictures import in_user_turns, without_pictures
from gateway.models.quirks import quirks_of
from gateway.models.structured import format_fields
from gateway.models.types import Prompt, count_pictures
from gateway.settings.models import ModelSettings, Quirks

log = structlog.get_logger()

_ADAPTERS: dict[str, Callable[[ModelSettings, Quirks, Prompt], WireRequest]] = {
    "openai-chat": openai_chat.request,
    "openai-responses": openai_responses.request,
    "anthropic": anthropic.request,
    "text": text.request,
}


class Endpoint:
    """A model's settings, joined with the adapter and the quirks that apply to it."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name = name
        self.settings = settings
        self.sized = settings
        """The settings, with the window that the server is known to have."""
        self.quirks = quirks_of(settings)
        self.breaker = Breaker()
        self._headers = {name: value.get_secret_value().strip() for name, value in settings.headers.items()}
        self._url = urlsplit(settings.url)
        self._secrets = {self._url.password or "", *(value for _, value in parse_qsl(self._url.query))}
        self._secrets.update(word for value in self._headers.values() for word in value.split())

    def request(self, prompt: Prompt) -> WireRequest:
        request = self._adapted(prompt)
        return replace(request, body=request.body | format_fields(self.settings, self.quirks, prompt))

    def _adapted(self, prompt: Prompt) -> WireRequest:
        adapter = _ADAPTERS[self.settings.api]
        if count_pictures(prompt.turns):
            prompt = in_user_turns(prompt) if self.quirks.images else without_pictures(prompt)
        if not self.quirks.schema_subset or self.settings.api == "text":
            return adapter(self.sized, self.quirks, prompt)
        request = adapter(self.sized, self.quirks, subset.as_offered(prompt))
        return replace(request, decoder=subset.JsonTextDecoder(request.decoder, prompt.tools))

    def learn(self, quirks: dict[str, Any]) -> None:
        if (learnt := self.quirks.model_copy(update=quirks)) != self.quirks:
            self.quirks = learnt
            log.warning("the model's server needs these quirks; set them to save a request", model=self.name, **quirks)

    def limit_window(self, window: int) -> None:
        if window < self.sized.context_window:
            self.sized = self.settings.within(window)
            log.warning("the model's server has a smaller window; lower context_window", model=self.name, window=window)

    def url(self, request: WireRequest) -> str:
        """The setting may be a bare host, a base with a query (Azure), or the route itself."""
        path = self._url.path.rstrip("/") or "/v1"
        if not path.endswith(request.path):
            path = path.removesuffix("/v1") if request.path.startswith("/v1/") else path
            path += request.path
        return self._url._replace(path=path).geturl()

    def headers(self, request: WireRequest, traceparent: str | None) -> dict[str, str]:
        headers = {"content-type": "application/json", "accept": "text/event-stream", **request.headers}
        if key := self._key():
            name = (self.quirks.key_header or request.key_header or "authorization").lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        if traceparent:
            headers["traceparent"] = traceparent
        return headers | {name.lower(): value for name, value in self._headers.items()}

    def describe(self, failure: Failure) -> str:
        """One short line without secrets, which servers sometimes quote."""
        line = str(failure)
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= 4:
                line = line.replace(secret, "***")
        line = re.sub(r"[\w*…-]+(?:\.{3}[\w-]+)?", lambda word: self._masked(word[0]), line[:1000])
        return "".join(it if it.isprintable() else " " for it in line[:400])

    def _masked(self, word: str) -> str:
        """A provider that refuses a key often quotes its two ends."""
        ends = (word.startswith(it[:8]) or word.endswith(it[-4:]) for it in self._secrets if len(it) >= 20)
        return "***" if "***" in word or any(ends) else word

    def _key(self) -> str:
        key = self.settings.key.get_secret_value() if self.settings.key else ""
        if self.settings.key_file:
            try:
                # Read each time, so that a mounted secret can be rotated.
                key = Path(self.settings.key_file).read_text("utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise Failure(f"its key_file cannot be read ({type(error).__name__})", retry=False) from None
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise Failure("its key is not one line of ASCII", retry=False)
        self._secrets.add(key)
        return key
