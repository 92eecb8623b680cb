"""The configured models, and the connections that they share."""

from collections.abc import Mapping, Sequence
from typing import Literal

from gateway.models.endpoint import Endpoint
from gateway.models.metering import Meter
from gateway.models.mock import MockStream
from gateway.models.quirks import quirks_of
from gateway.models.retries import Refit
from gateway.models.stream import Stream
from gateway.models.transport import Transport
from gateway.models.types import ModelError, Prompt
from gateway.settings.models import ModelSettings, Quirks


class Models:
    """Gives a stream from any configured model, and keeps each one's breaker."""

    def __init__(self, settings: Mapping[str, ModelSettings]) -> None:
        self._endpoints: dict[str, Endpoint] = {}
        self._transport: Transport | None = None
        self.reconfigure(settings)

    def reconfigure(self, settings: Mapping[str, ModelSettings]) -> None:
        """An unchanged model keeps its breaker. Streams under way go on with the settings they began with."""
        old = self._endpoints
        self._endpoints = {name: Endpoint(name, model) for name, model in settings.items()}
        for name, new in self._endpoints.items():
            if name in old and (old[name].settings, quirks_of(old[name].settings)) == (new.settings, new.quirks):
                new.breaker = old[name].breaker

    def health(self) -> dict[str, Literal["ok", "failing"]]:
        return {name: "failing" if it.breaker.is_open else "ok" for name, it in self._endpoints.items()}

    def sized(self, names: Sequence[str]) -> list[ModelSettings]:
        """Those models' settings, with any smaller window that a server has stated."""
        return [self._endpoints[name].sized for name in names if name in self._endpoints]

    def quirks(self, name: str) -> Quirks:
        """With those that its server's refusals have shown."""
        return self._endpoints[name].quirks

    def stream(
        self, names: Sequence[str], prompt: Prompt, refit: Refit | None = None, meter: Meter | None = None
    ) -> Stream | MockStream:
        """One turn from the first of `names` that can give it. Use it with `async with`."""
        endpoints = [self._endpoints[name] for name in names if name in self._endpoints]
        if not endpoints:
            raise ModelError(f"No model is set under the name {' or '.join(names) or 'default'}")
        if script := endpoints[0].settings.script:
            return MockStream(endpoints[0].name, script, prompt, endpoints[0].settings.price, meter)
        return Stream(endpoints, prompt, self._connect, refit, meter)

    async def aclose(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            await transport.aclose()

    def _connect(self) -> Transport:
        if self._transport is None:
            self._transport = Transport()
        return self._transport
