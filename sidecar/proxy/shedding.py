"""Refusing a request as soon as its head is read, while the gate is shedding.

A refusal through ASGI costs over a third of what relaying does, so a flood of three times the proxy's capacity would
leave it no time for anything else. Any request that is not plain still goes that way.
"""

import itertools

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sidecar.http_server import BoundedHttp
from sidecar.proxy.outcomes import failure_reply


def _refusal() -> bytes:
    reply = failure_reply("overloaded")
    head = b"".join(b"%b: %b\r\n" % field for field in reply.raw_headers)
    return b"HTTP/1.1 503 Service Unavailable\r\n%b\r\n%b" % (head, bytes(reply.body))


# There are several, since `Retry-After` varies.
_REFUSALS = itertools.cycle([_refusal() for _ in range(32)])


class _Shedding(HttpToolsProtocol):
    _is_shed = False

    def on_headers_complete(self) -> None:
        self._is_shed = self._is_plain() and self.config.app.sheds(self.headers)  # type: ignore[union-attr]
        if self._is_shed:
            self.transport.write(next(_REFUSALS))
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._is_shed:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._is_shed:
            super().on_message_complete()

    def _is_plain(self) -> bool:
        """Whether a ready-made reply fits the request, and can be written now."""
        is_free = (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused
        is_special = self.expect_100_continue or self.parser.should_upgrade() or self.parser.get_method() == b"HEAD"
        return (
            is_free and not is_special and self.parser.should_keep_alive() and self.parser.get_http_version() == "1.1"
        )


class ProxyHttp(BoundedHttp, _Shedding):
    """The protocol for a `Proxy`. The limits on a client come first."""
