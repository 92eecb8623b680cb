"""What to try next on one model, after an attempt has failed."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gateway.domain.resilience import backoff
from gateway.models.endpoint import Endpoint
from gateway.models.failure import Dropped, Failure, TooLong, Unreadable
from gateway.models.quirks import shown_by
from gateway.models.structured import format_fields
from gateway.models.types import AssistantTurn, Prompt, UserTurn, count_pictures
from gateway.settings.models import ModelSettings

Refit = Callable[[ModelSettings], Prompt]
"""Builds the turn's prompt again, for a model whose window has turned out smaller."""

# Small steps lose little history, and this many of them lead from a million tokens to four thousand.
_SHRINK_TO, _MOST_SHRINKS = 0.7, 16


class Retries:
    """The next attempt's prompt and endpoint. Both may change with what the server's refusals show."""

    def __init__(self, endpoint: Endpoint, prompt: Prompt, refit: Refit | None) -> None:
        self.prompt = prompt
        self.endpoint = self._shared = endpoint
        self._refit = refit
        self._quirks: dict[str, Any] = {}
        self._used = self._shrinks = 0
        self._reconnected = False

    def wait_after(self, failure: Failure) -> float | None:
        """Seconds until the next attempt, or None to give this model up."""
        if isinstance(failure, TooLong):
            return 0 if self._shrink(failure.window) else None
        if isinstance(failure, Dropped) and not self._reconnected:
            self._reconnected = True
            return 0
        if isinstance(failure, Unreadable):
            self.prompt = replace(self.prompt, turns=(*self.prompt.turns, UserTurn(failure.reminder)))
        elif self._drop_format(failure) or self._adapt(failure):
            return 0
        settings = self.endpoint.settings
        if not failure.retry or self._used >= settings.retries:
            return None
        self._used += 1
        if failure.wait is None:
            return min(backoff(self._used - 1), settings.max_retry_wait)
        return failure.wait if failure.wait <= settings.max_retry_wait else None

    def answered(self) -> None:
        """The quirks that were tried have worked, so other turns may have them."""
        if self._quirks:
            self._shared.learn(self._quirks)

    def _drop_format(self, failure: Failure) -> bool:
        """The server may have refused structured output, or this schema. The prompt has it in words too."""
        endpoint, shown = self.endpoint, shown_by(str(failure))
        # llama.cpp answers 500 to a schema that it cannot turn into a grammar.
        is_suspect = failure.about_request or any(word in str(failure).lower() for word in ("schema", "grammar"))
        if not is_suspect or not format_fields(endpoint.settings, endpoint.quirks, self.prompt):
            return False
        if not self._try_quirks(shown):
            self._use_quirks({"structured_output": "never"})
        return True

    def _adapt(self, failure: Failure) -> bool:
        """Change what the server may have refused. A picture that it cannot read must not end the conversation."""
        has_pictures = self.endpoint.quirks.images and count_pictures(self.prompt.turns) > 0
        # Local servers answer 500 to a picture.
        if not (failure.about_request or (has_pictures and "image" in str(failure).lower())):
            return False
        # Where there are no pictures, leaving them out would send the same request again.
        shown = {name: it for name, it in shown_by(str(failure)).items() if has_pictures or name != "images"}
        if self._try_quirks(shown):
            return True
        if has_pictures:
            self._use_quirks({"images": False})
        return has_pictures or self._drop_state()

    def _try_quirks(self, shown: dict[str, Any]) -> bool:
        """False if none is new. A quirk that the operator has set, or that was tried already, stays as it is."""
        fixed = self.endpoint.settings.quirks.model_fields_set | self._quirks.keys()
        quirks = self.endpoint.quirks
        new = {name: it for name, it in shown.items() if name not in fixed and getattr(quirks, name) != it}
        if new:
            self._quirks |= new
            self._use_quirks(new)
        return bool(new)

    def _use_quirks(self, quirks: dict[str, Any]) -> None:
        """For this turn only: other turns share the endpoint, so a copy of it is changed."""
        self.endpoint = copy.copy(self.endpoint)
        self.endpoint.quirks = self.endpoint.quirks.model_copy(update=quirks)

    def _drop_state(self) -> bool:
        """Stored reasoning state can turn invalid unnoticed, as after a change of account."""
        before = self.prompt
        turns = (replace(it, opaque=None) if isinstance(it, AssistantTurn) else it for it in before.turns)
        self.prompt = replace(before, turns=tuple(turns))
        return self.prompt != before

    def _shrink(self, stated: int | None) -> bool:
        sized = self.endpoint.sized
        refused = min(sized.context_window, self.prompt.tokens() + sized.output_tokens)
        # Only a stated window is kept. One guessed from a prompt that we misjudged would shrink everybody's.
        if stated:
            self._shared.limit_window(stated)
        window = stated if stated and stated < refused else int(refused * _SHRINK_TO)
        self._shrinks += 1
        self.endpoint = copy.copy(self.endpoint)
        self.endpoint.sized = sized.within(window)
        if self._refit:
            self.prompt = replace(self._refit(self.endpoint.sized), traceparent=self.prompt.traceparent)
        return self._shrinks <= _MOST_SHRINKS and self.prompt.tokens() < window
