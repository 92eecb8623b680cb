"""Requests to whichever replica answers, and what each answer means to a client."""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from benchmarks.chaos.processes import CLERK

PAUSE_SECONDS = 0.5
_LOST = 0
_TRY_AGAIN = ("store_unavailable", "overloaded")

Addresses = Callable[[], Sequence[str]]


@dataclass(frozen=True)
class Answer:
    status: int
    body: dict[str, Any] = field(default_factory=dict)
    started: bool = False
    """It was a stream, whose first event acknowledged the message."""

    @property
    def try_again(self) -> bool:
        return self.status in (429, 503) or self.body.get("code") in _TRY_AGAIN

    @property
    def in_doubt(self) -> bool:
        return self.body.get("code") == "outcome_unknown"

    @property
    def accepted(self) -> bool:
        """A stored failure counts too, as asking again would only repeat it."""
        stored = self.status in (200, 202) or self.started or "stopReason" in self.body
        return stored and not (self.try_again or self.in_doubt)


class Client:
    def __init__(
        self, http: aiohttp.ClientSession, urls: Addresses, seed: str, hear: Callable[[Any], Awaitable[object]]
    ) -> None:
        """`hear` gets each reply and each event of a stream, as it comes."""
        self.faults: list[str] = []
        self._http, self._urls, self._hear = http, urls, hear
        self._routing = random.Random(seed)

    async def send(self, method: str, path: str, user: str = CLERK, **options: Any) -> Answer:
        """The request leaves once. Only a connection that was never made is tried again."""
        options["headers"] = options.get("headers", {}) | {"Authorization": f"Bearer {user}"}
        while True:
            while not (urls := self._urls()):
                await asyncio.sleep(PAUSE_SECONDS)
            try:
                async with self._http.request(method, self._routing.choice(urls) + path, **options) as response:
                    answer = await self._read(response)
                break
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(PAUSE_SECONDS)
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, aiohttp.ClientResponseError):
                return Answer(_LOST)
        may_be_missing = method == "GET" or path.endswith("/cancel")
        if answer.status not in (_LOST, 200, 202, 409, 429, 503) and not (answer.status == 404 and may_be_missing):
            self.faults.append(f"unexpected: {method} {path} got {answer.status} {answer.body.get('detail')}")
        return answer

    async def insist(self, method: str, path: str) -> Answer:
        """For requests that are safe to repeat."""
        while not (answer := await self.send(method, path)).accepted and answer.status != 404:
            await asyncio.sleep(PAUSE_SECONDS)
        return answer

    async def _read(self, response: aiohttp.ClientResponse) -> Answer:
        if response.content_type != "text/event-stream":
            await self._hear(body := json.loads(await response.read()))
            return Answer(response.status, body)
        started, last = False, {}
        try:
            async for line in response.content:
                if line.startswith(b"data: ") and line.endswith(b"\n"):
                    await self._hear(event := json.loads(line[6:]))
                    started |= event["type"] == "start"
                    last = event if event["type"] in ("done", "error") else last
        except aiohttp.ClientError:
            pass
        return Answer(200 if last.get("type") == "done" else _LOST, last, started)
