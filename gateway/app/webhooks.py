"""Delivers the outbox, signed in the Standard Webhooks format. No run waits for it, and no receiver for another."""

import asyncio
import base64
import hmac
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import structlog

from gateway.domain.resilience import backoff
from gateway.domain.text import moment
from gateway.network.fetch import FetchError, fetch_json
from gateway.runs.announcements import receiver_of
from gateway.settings.root import Settings
from gateway.settings.webhooks import Webhook
from gateway.store.database import StoreUnavailable
from gateway.store.outbox import Backlog, Message, Outbox

log = structlog.get_logger()

_PATIENCE_SECONDS = 10
_CLAIM_SECONDS = _PATIENCE_SECONDS + 5
_AT_ONCE = 8
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 3600
_LONGEST_REST_SECONDS = 30


class Webhooks:
    """Each message is sent at least once. A receiver knows a repeat by its `webhook-id`."""

    def __init__(self, outbox: Outbox, settings: Callable[[], Settings]) -> None:
        self._outbox, self._settings = outbox, settings
        self._senders: dict[str, asyncio.Task[None]] = {}

    async def keep_sending(self) -> None:
        """Start a sender for each receiver that has none at work."""
        self._senders = {name: task for name, task in self._senders.items() if not task.done()}
        for name in map(receiver_of, self._settings().webhooks):
            if name not in self._senders:
                self._senders[name] = asyncio.create_task(self._send_due(name))

    async def give_up(self) -> None:
        if count := await self._outbox.give_up():
            log.error("webhooks were given up", count=count)

    async def backlogs(self) -> list[tuple[Webhook, Backlog]]:
        return [(each, await self._outbox.backlog(receiver_of(each))) for each in self._settings().webhooks]

    async def health(self) -> list[dict[str, Any]]:
        found = []
        for webhook, backlog in await self.backlogs():
            state = {"status": "failing" if backlog.error else "ok", "waiting": backlog.waiting, "error": backlog.error}
            found.append({"host": _host(webhook), **state, "since": backlog.since and moment(backlog.since)})
        return found

    async def aclose(self) -> None:
        for task in self._senders.values():
            task.cancel()
        await asyncio.gather(*self._senders.values(), return_exceptions=True)

    async def _send_due(self, name: str) -> None:
        """Send one receiver's messages. A pause after a round of failures keeps a dead receiver's backlog cheap."""
        rounds_failed = 0
        try:
            while webhook := next((each for each in self._settings().webhooks if receiver_of(each) == name), None):
                if not (messages := await self._outbox.claim(name, _CLAIM_SECONDS, _AT_ONCE)):
                    return
                if any(await asyncio.gather(*(self._send(webhook, message) for message in messages))):
                    rounds_failed = 0
                else:
                    await asyncio.sleep(backoff(rounds_failed, cap=_LONGEST_REST_SECONDS))
                    rounds_failed += 1
        except StoreUnavailable:
            pass  # What was claimed comes due again by itself.

    async def _send(self, webhook: Webhook, message: Message) -> bool:
        body, url = message.body.encode(), webhook.url.get_secret_value()
        try:
            reply = await fetch_json(webhook, url, _PATIENCE_SECONDS, content=body, headers=_signed(webhook, message))
            error = None if 200 <= reply.status < 300 else f"it answered {reply.status}"
        except FetchError as failure:
            error = str(failure)
        except asyncio.CancelledError:
            await self._outbox.put_off(message, 0, None)  # The next process need not wait out the claim.
            raise
        if error is None:
            await self._outbox.delivered(message)
        else:
            log.warning("a webhook was not delivered", host=_host(webhook), attempt=message.attempts, cause=error)
            pause = backoff(message.attempts - 1, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            await self._outbox.put_off(message, pause, error)
        return error is None


def _signed(webhook: Webhook, message: Message) -> dict[str, str]:
    now = str(int(time.time()))
    signature = hmac.digest(webhook.key, f"{message.id}.{now}.{message.body}".encode(), "sha256")
    return {
        "Content-Type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _host(webhook: Webhook) -> str:
    return urlsplit(webhook.url.get_secret_value()).netloc.rpartition("@")[2]
