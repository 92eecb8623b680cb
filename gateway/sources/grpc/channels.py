"""Connections to one gRPC server, on which the library sends each call at most once."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

import grpc

from gateway.network.failures import proxy_refusal
from gateway.network.fetch import basic
from gateway.network.trust import checked_context
from gateway.settings.base import SettingsError
from gateway.settings.sources import GrpcService

Metadata = tuple[tuple[str, str | bytes], ...]

_READY = grpc.ChannelConnectivity.READY
_LARGEST_OPTION = 2**31 - 1
_OPTIONS: dict[str, str | int] = {
    # Only the pipeline knows whether a call may be sent again. This also ends the library's transparent retries.
    "grpc.enable_retries": 0,
    # A service config from DNS could ask for retries, hedging, or waiting for a later connection.
    "grpc.service_config_disable_resolution": 1,
    # Otherwise the library reads the environment's proxy variables.
    "grpc.enable_http_proxy": 0,
    # Otherwise a new channel shares the connection, and the back-off, of an older one.
    "grpc.use_local_subchannel_pool": 1,
    # Firewalls drop an idle connection without a word.
    "grpc.client_idle_timeout_ms": 30_000,
    "grpc.max_reconnect_backoff_ms": 5000,
    "grpc.primary_user_agent": "toolway",
}
_CAUSES = {
    "certificate_verify_failed|verification|not in peer certificate": "its certificate is not trusted",
    "ssl|tls": "its TLS handshake failed",
    "resolv|dns": "its name does not resolve",
}


class Unreachable(Exception):
    """No connection was made, so nothing was sent. The message holds no secret."""


class Channels:
    """Reads share one connection. A write gets its own, since a kept one can die just as the call leaves."""

    def __init__(self, name: str, settings: GrpcService, largest_message: int) -> None:
        self._patience = settings.connect_timeout
        self._trust = _trust(name, settings)
        self._target, tunnel = _route(name, settings)
        limit = {"grpc.max_receive_message_length": min(largest_message, _LARGEST_OPTION)}
        self._options = list((_OPTIONS | limit | tunnel).items())
        self._shared: grpc.aio.Channel | None = None
        self._closed = False

    @contextlib.asynccontextmanager
    async def connected(self, *, dedicated: bool) -> AsyncIterator[grpc.aio.Channel]:
        """A channel that is ready. Raises Unreachable."""
        if self._closed:
            raise Unreachable("it has just been given new settings")
        if not dedicated:
            self._shared = self._shared or self._open()
            if self._shared.get_state(try_to_connect=True) is _READY:
                yield self._shared
                return
        # The shared channel may be backing off from a server that has since returned, so no call waits for it.
        async with self._open() as channel:
            await self._connect(channel)
            yield channel

    async def aclose(self) -> None:
        self._closed = True
        if self._shared:
            await self._shared.close()

    def _open(self) -> grpc.aio.Channel:
        if self._trust is None:
            return grpc.aio.insecure_channel(self._target, self._options)
        return grpc.aio.secure_channel(self._target, self._trust, self._options)

    async def _connect(self, channel: grpc.aio.Channel) -> None:
        try:
            async with asyncio.timeout(self._patience):
                while (state := channel.get_state(try_to_connect=True)) is not _READY:
                    if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                        raise Unreachable(await _cause(channel))
                    await channel.wait_for_state_change(state)
        except TimeoutError:
            raise Unreachable("connecting timed out") from None


def is_ready(channel: grpc.aio.Channel) -> bool:
    return channel.get_state() is _READY


def unary(
    channel: grpc.aio.Channel, path: str, message: bytes, metadata: Metadata = (), seconds: float | None = None
) -> Awaitable[bytes | None]:
    method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
    return method(message, metadata=metadata, timeout=seconds)


def stream(
    channel: grpc.aio.Channel, path: str, message: bytes, metadata: Metadata, seconds: float | None = None
) -> "grpc.aio.UnaryStreamCall[bytes, bytes]":
    method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(path)
    return method(message, metadata=metadata, timeout=seconds)


def as_metadata(headers: Iterable[tuple[str, str]]) -> Metadata:
    """Raises ValueError now for what the library would refuse only once the call had begun."""
    pairs = [(name.lower(), value) for name, value in headers]
    for name, value in pairs:
        if not re.fullmatch(r"[0-9a-z_.-]+", name) or not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name} is not valid as gRPC metadata")
    return tuple((name, value.encode() if name.endswith("-bin") else value) for name, value in pairs)


async def _cause(channel: grpc.aio.Channel) -> str:
    """The library tells why it has no connection only to a call, so this makes one that is harmless."""
    said = ""
    try:
        await unary(channel, "/grpc.health.v1.Health/Check", b"")
    except grpc.aio.AioRpcError as error:
        said = (error.details() or "").lower()
    if refused := re.search(r"proxy returned response code (\d+)", said):
        return proxy_refusal(int(refused[1]))
    return next((cause for signs, cause in _CAUSES.items() if re.search(signs, said)), "no connection")


def _trust(name: str, settings: GrpcService) -> grpc.ChannelCredentials | None:
    if (tls := settings.tls) is None:
        return None
    context = checked_context(f"services.{name}.tls", settings.network, tls)
    assert context
    # The context lists the system's authorities where they apply, but no certificate that only signs itself.
    roots = [ssl.DER_cert_to_PEM_cert(each).encode() for each in context.get_ca_certs(binary_form=True)]
    roots += [Path(file).read_bytes() for file in (tls.ca, settings.network.ca) if file]
    key, chain = (Path(file).read_bytes() for file in (tls.key or tls.cert, tls.cert)) if tls.cert else (None, None)
    return grpc.ssl_channel_credentials(b"\n".join(roots) or None, key, chain)


def _route(name: str, settings: GrpcService) -> tuple[str, dict[str, str | int]]:
    """Whom to connect to, and the options for a tunnel. With `grpc.http_proxy` the library would obey `no_proxy`."""
    if (proxy := settings.proxy_for(settings.url)) is None:
        return f"dns:///{settings.grpc}", {}
    parts = urlsplit(proxy)
    if parts.scheme != "http":
        raise SettingsError(f"services.{name}: gRPC needs an http:// proxy; or list the service in network.no_proxy")
    tunnel: dict[str, str | int] = {"grpc.http_connect_server": settings.grpc, "grpc.default_authority": settings.grpc}
    if parts.username is not None:
        login = basic(unquote(parts.username), unquote(parts.password or ""))
        tunnel["grpc.http_connect_headers"] = f"Proxy-Authorization:Basic {login}"
    return f"dns:///{parts.netloc.rpartition('@')[2]}{'' if parts.port else ':80'}", tunnel
