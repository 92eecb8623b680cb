"""The users, their scripted model and its service. They speak bare HTTP, to cost far less than the gateway."""

import asyncio
import itertools
import json
import random
import re
import time
from dataclasses import dataclass, field
from typing import cast

import httptools

from benchmarks import orders
from benchmarks.scripted_model import answer, events

CHUNKS, MESSAGES = 60, 5
_LEAST_PAUSE, _MOST_PAUSE = 0.01, 0.2
_END = b"0\r\n\r\n"
_ORDER, _WHOLE = json.dumps(orders.ORDER).encode(), answer(CHUNKS)
_TEXT = re.compile(rb'"type":"text","text":"([^"]*)"')
_CALL, _ANSWER = ([b"%x\r\n%b\r\n" % (len(it), it) for it in events(CHUNKS, calls, 5000)] for calls in (True, False))


def _pauses(count: int) -> list[float]:
    """Evenly spread, so that the model takes the same time for every message."""
    return [_LEAST_PAUSE + (_MOST_PAUSE - _LEAST_PAUSE) * at / (count - 1) for at in range(count)]


_CALL_PAUSES, _ANSWER_PAUSES = _pauses(len(_CALL) - 1), _pauses(CHUNKS)
MODEL_SECONDS = sum(_CALL_PAUSES) + sum(_ANSWER_PAUSES)
_chance = random.Random(1)


class Backend(asyncio.Protocol):
    """The service for a GET, and the model for a POST. The model calls the service, and then answers."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._loop = cast(asyncio.Transport, transport), asyncio.get_running_loop()
        self._parser, self._body = httptools.HttpRequestParser(self), b""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        body, self._body, head = self._body, b"", b"HTTP/1.1 200 OK\r\nContent-Type: "
        if not body:
            self._transport.write(head + b"application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_ORDER), _ORDER))
            return
        self._transport.write(head + b"text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        calls = body.rfind(b'"user"') > body.rfind(b'"tool_call_id"')
        (*pieces, last), pauses = (_CALL, _CALL_PAUSES) if calls else (_ANSWER, _ANSWER_PAUSES)
        pieces[-1] += last + _END
        times = itertools.accumulate(_chance.sample(pauses, len(pauses)), initial=self._loop.time())
        self._due = zip(itertools.islice(times, 1, None), pieces, strict=True)
        self._write(b"")

    def _write(self, piece: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(piece)
            if following := next(self._due, None):
                self._loop.call_at(following[0], self._write, following[1])


class _Client(asyncio.Protocol):
    def __init__(self) -> None:
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._parser = httptools.HttpResponseParser(self)
        self.reply: asyncio.Future[bytes] = asyncio.Future()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        if not self.reply.done():
            self.reply.set_result(b"".join(self._body))
        self._body.clear()

    def connection_lost(self, error: Exception | None) -> None:
        self.on_message_complete()


@dataclass
class Crowd:
    """Users who each send their next message as soon as the last is answered."""

    port: int
    seconds: list[float] = field(default_factory=list)
    """For each message that was answered rightly."""
    pieces: int = 0
    """The text events that those answers came in."""
    faults: int = 0
    _users: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    _size: int = 0
    _names = itertools.count()

    def resize(self, size: int) -> None:
        """Users come and go over the time of one message."""
        self._size = size
        for number in range(size):
            if number not in self._users or self._users[number].done():
                self._users[number] = asyncio.create_task(self._converse(number))

    def disperse(self) -> None:
        for user in self._users.values():
            user.cancel()

    async def _converse(self, number: int) -> None:
        await asyncio.sleep(_chance.uniform(0, MODEL_SECONDS))
        transport, client = await asyncio.get_running_loop().create_connection(_Client, "127.0.0.1", self.port)
        # Conversations are of every age from the start, so that a message costs the same early and late in a run.
        name, left = next(self._names), 1 + number % MESSAGES
        try:
            while number < self._size and not transport.is_closing():
                began, client.reply = time.monotonic(), asyncio.Future()
                transport.write(_request(name))
                reply = await client.reply
                pieces = _TEXT.findall(reply)
                if b"".join(pieces).decode() == _WHOLE and b"event: done" in reply and b'"outcome":"done"' in reply:
                    self.seconds.append(time.monotonic() - began)
                    self.pieces += len(pieces)
                else:
                    self.faults += 1
                    await asyncio.sleep(1)
                name, left = (name, left - 1) if left > 1 else (next(self._names), MESSAGES)
        finally:
            transport.close()


def _request(conversation: int) -> bytes:
    body = json.dumps({"userMessage": "look up my order", "conversationId": str(conversation)})
    headers = {"Host": "127.0.0.1", "Accept": "text/event-stream", "Content-Type": "application/json"}
    headers |= {**orders.AUTHORIZATION, "Content-Length": str(len(body))}
    lines = ["POST /v1/agents/default/chat HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", body]).encode()
