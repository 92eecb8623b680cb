"""HTTP to model servers, and their server-sent events."""

import asyncio
import contextlib
import os

import aiohttp

from gateway.models import failure
from gateway.models.failure import Dropped, Failure, Unanswered
from gateway.models.turnstile import Turnstile
from gateway.network.failures import proxy_failure, proxy_refusal
from gateway.network.fetch import REPLY_HEAD_LIMITS
from gateway.network.trust import ssl_context
from gateway.settings.models import ModelSettings

MAX_EVENT_BYTES = 8 * 1024 * 1024
MAX_OTHER_BYTES = 32 * 1024 * 1024


class EventSplitter:
    """Gives the data of each whole event. Event names are not needed: every API repeats them in the data."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self.held = 0
        self._after_return = False

    def feed(self, received: bytes) -> list[bytes]:
        if self._after_return:
            received = received.removeprefix(b"\n")
        self._after_return = received.endswith(b"\r")
        self.held += len(received)
        lines = received.splitlines()
        unfinished = lines.pop() if received and received[-1] not in b"\r\n" else None
        if lines and self._line:
            lines[0] = b"".join((*self._line, lines[0]))
            self._line.clear()
        if unfinished:
            self._line.append(unfinished)
        events = []
        for line in lines:
            if not line:
                self.held = 0
                if event := b"\n".join(self._data).strip():
                    events.append(event)
                self._data.clear()
            elif line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"\xef\xbb\xbfdata:"):
                self._data.append(line[8:])
        if self.held > self._limit:
            raise Failure(f"it sent an event of more than {self._limit // 1024**2} MB", retry=False)
        return events


class Transport:
    """The connections that all models share."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), **REPLY_HEAD_LIMITS
        )
        self._turnstile = Turnstile()

    async def aclose(self) -> None:
        await self._session.close()

    async def post(self, url: str, headers: dict[str, str], body: bytes, settings: ModelSettings) -> "EventSource":
        started = asyncio.get_running_loop().time()
        limit = min(settings.first_token_timeout, settings.timeout)
        proxy = settings.proxy or settings.network.proxy_for(url)
        # aiohttp's own messages can hold the URL and the headers, so none is passed on.
        try:
            async with asyncio.timeout(limit):
                response = await self._session.post(
                    url,
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=ssl_context(settings.network) or True,
                    timeout=aiohttp.ClientTimeout(connect=settings.connect_timeout),
                )
                if response.status >= 300:
                    with contextlib.closing(response):
                        if response.status == 407:
                            raise Failure(f"cannot connect to it ({proxy_refusal(407)})", retry=False)
                        raise failure.from_response(response.status, response.headers, await _start(response))
        except aiohttp.ClientSSLError:
            raise Failure(
                "the TLS handshake failed; check its url and certificate, or network.ca", retry=False
            ) from None
        except (aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError) as error:
            raise Failure(f"cannot connect to it ({proxy_failure(error, proxy)})") from None
        except aiohttp.ClientConnectorDNSError as error:
            raise Failure(proxy_failure(error, proxy) or "its host name was not found") from None
        except aiohttp.ClientConnectorError as error:
            cause = os.strerror(error.errno) if error.errno else "no address answered"
            raise Failure(f"cannot connect to it ({cause})") from None
        except aiohttp.ConnectionTimeoutError:
            raise Failure(f"cannot connect to it within {settings.connect_timeout:g} s") from None
        except TimeoutError:
            raise Unanswered(f"it did not answer within {limit:g} s") from None
        except aiohttp.ClientConnectionError:
            raise Dropped("it closed the connection without answering") from None
        except aiohttp.ClientResponseError:
            raise Failure("the head of its reply is too large, or is not HTTP") from None
        except aiohttp.ClientError as error:
            raise Failure(f"the request failed ({type(error).__name__})") from None
        except ValueError:
            raise Failure("its url and credentials do not make a valid request", retry=False) from None
        if response.content_type == "text/html":
            response.close()
            raise Failure("it answered with a web page; check the model's url", retry=False)
        return EventSource(response, settings, started, self._turnstile)


async def _start(response: aiohttp.ClientResponse) -> bytes:
    """As much of an error's body as is worth waiting for."""
    body = b""
    with contextlib.suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(2):
            while len(body) < 65536 and (more := await response.content.readany()):
                body += more
    return body


class EventSource:
    """The events of one response. A single slow timer watches for silence, so a chunk costs none."""

    def __init__(
        self, response: aiohttp.ClientResponse, settings: ModelSettings, started: float, turnstile: Turnstile
    ) -> None:
        self.writing = False
        """Set once the model has written something: from then on it may not pause for long."""
        self.may_pause = False
        """The server sends a call only once it is whole, which may take as long as a first token."""
        self.other_bytes = 0
        """Keep-alives, and events that a decoder keeps or drops. The reader takes off each that gave a chunk."""
        self._response = response
        self._settings = settings
        self._started = started
        self._splitter = None if response.content_type == "application/json" else EventSplitter()
        self._whole = bytearray()
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._turnstile = turnstile
        self._turn: asyncio.Future[None] | None = None
        response.content.on_eof(self._stop_waiting)
        self._watch()

    async def events(self) -> list[bytes] | None:
        """Those that the next bytes complete, or None at the end."""
        if self.other_bytes > MAX_OTHER_BYTES:
            raise Failure(f"it sent more than {MAX_OTHER_BYTES // 1024**2} MB that held no answer", retry=False)
        content, self._waiting_since = self._response.content, self._loop.time()
        try:
            received = await content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise Failure("the connection broke during its answer") from None
        self._waiting_since = None
        # The first piece and the last never wait.
        if self.writing and not content.is_eof() and (turn := self._turnstile.enter()):
            self._turn = turn
            await turn
            received += b"" if content.exception() else content.read_nowait()
        self.other_bytes += len(received)
        if received and self._splitter:
            return self._splitter.feed(received)
        if received:
            self._whole += received
            if len(self._whole) > MAX_EVENT_BYTES:
                raise Failure("it sent a reply of more than 8 MB", retry=False)
            return []
        return self._rest() or None

    async def drain(self) -> None:
        """Give the end of the body a moment to come, so that the connection can be used again."""
        if not self._response.content.is_eof():
            with contextlib.suppress(TimeoutError, aiohttp.ClientError, Failure):
                async with asyncio.timeout(0.05):
                    await self._response.content.wait_eof()

    def close(self) -> None:
        self._timer.cancel()
        self._response.close()

    def _stop_waiting(self) -> None:
        if self._turn and not self._turn.done():
            self._turn.set_result(None)

    def _rest(self) -> list[bytes]:
        if self._splitter:
            return self._splitter.feed(b"\n\n")
        whole, self._whole = bytes(self._whole).strip(), bytearray()
        # Some servers label a stream as JSON.
        return [whole] if whole.startswith(b"{") else EventSplitter().feed(whole + b"\n\n")

    def _watch(self) -> None:
        settings, now = self._settings, self._loop.time()
        limits = [(self._started + settings.timeout, f"it did not finish within {settings.timeout:g} s")]
        if self.writing:
            # Time that our own reader spends elsewhere is not the model's silence.
            quiet_since = self._waiting_since or now
            pause = max(settings.stall_timeout, settings.first_token_timeout if self.may_pause else 0)
            limits.append((quiet_since + pause, f"it stalled for {pause:g} s"))
        else:
            first = settings.first_token_timeout
            limits.append((self._started + first, f"it wrote nothing within {first:g} s"))
        deadline, message = min(limits)
        self._timer = self._loop.call_later(max(0.01, min(deadline - now, settings.stall_timeout)), self._watch)
        if now >= deadline:
            self._timer.cancel()
            self._response.content.set_exception(Failure(message))
