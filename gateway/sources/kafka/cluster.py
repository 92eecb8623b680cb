"""Connections to a service's brokers. Each belongs to one attempt, and ends with it.

aiokafka's producer keeps records in a buffer, and goes on sending them after its caller has given up. Its connection
writes a request at once or never, so that is what the gateway uses.
"""

import asyncio
import contextlib
import random
import socket
import ssl
import struct
from collections.abc import AsyncIterator
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, get_ip_port_afi
from aiokafka.protocol.metadata import MetadataRequest

from gateway.network.failures import tls_failure
from gateway.network.trust import checked_context
from gateway.settings.sources import KafkaService
from gateway.sources.credentials import Credentials, Placed

Address = tuple[str, int]
BROKEN = (errors.KafkaError, OSError)
"""What a lost or refused connection raises."""
_LOGIN_ERRORS = (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)
_NO_TIMEOUT_MS = 86_400_000  # The pipeline keeps the time.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Unreachable(Exception):
    """No connection was made. The message says why, and holds no secret."""


class Refused(Exception):
    """A broker's error code."""

    def __init__(self, code: int, topic: str = "") -> None:
        kind = errors.for_code(code)
        super().__init__((kind.message if kind.errno == code else f"error {code}") + (f" for {topic}" if topic else ""))
        self.code = code
        self.is_transient = bool(kind.retriable) and kind is not errors.UnknownTopicOrPartitionError


def check(code: int, topic: str = "") -> None:
    if code:
        raise Refused(code, topic)


class _Token(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, secret: str) -> None:
        self._secret = secret

    async def token(self) -> str:
        return self._secret


class Cluster:
    """One service's brokers, and the credentials for them."""

    def __init__(self, name: str, settings: KafkaService) -> None:
        self.name, self.settings = name, settings
        self.credentials = Credentials(settings)
        self._trust = settings.tls and checked_context(f"services.{name}.tls", settings.network, settings.tls)
        self.seeds: list[Address] = [get_ip_port_afi(broker)[:2] for broker in settings.brokers]
        random.shuffle(self.seeds)

    @contextlib.asynccontextmanager
    async def connections(self) -> AsyncIterator["Connections"]:
        """Raises CredentialsError."""
        tokens = [] if self.settings.auth.basic else await self.credentials.for_gateway()
        with contextlib.ExitStack() as stack:
            try:
                yield Connections(self, self._options(tokens), stack)
            except Unreachable:
                self.credentials.forget(tokens, None)
                raise

    def _options(self, tokens: list[Placed]) -> dict[str, Any]:
        login: dict[str, Any] = {}
        if basic := self.settings.auth.basic:
            login = {"sasl_plain_username": basic.username, "sasl_plain_password": basic.password.get_secret_value()}
            login["sasl_mechanism"] = self.settings.sasl or "PLAIN"
        elif tokens:
            login = {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": _Token(tokens[0].secret)}
        protocol = ("SASL_" if login else "") + ("SSL" if self._trust else "PLAINTEXT")
        return {"security_protocol": protocol, "ssl_context": self._trust, **login}


class Connections:
    """The connections of one attempt."""

    def __init__(self, cluster: Cluster, options: dict[str, Any], stack: contextlib.ExitStack) -> None:
        self._cluster, self._options, self._stack = cluster, options, stack
        self._open: dict[Address, AIOKafkaConnection] = {}

    async def leaders(self, topic: str) -> dict[int, Address | None]:
        """The present leader of each partition. A topic that does not exist is never made."""
        reply = await (await self._any()).send(MetadataRequest([topic], allow_auto_topic_creation=False))
        brokers = {node: (host, port) for node, host, port, *_ in reply.brokers}
        code, *_, partitions = reply.topics[0]
        check(code, topic)
        return {partition: brokers.get(leader) for _, partition, leader, *_ in partitions}

    async def to(self, address: Address | None) -> AIOKafkaConnection:
        if address is None:
            raise Refused(errors.LeaderNotAvailableError.errno)
        if address not in self._open:
            made = AIOKafkaConnection(*address, client_id="toolway", request_timeout_ms=_NO_TIMEOUT_MS, **self._options)
            try:
                async with asyncio.timeout(self._cluster.settings.connect_timeout):
                    _, writer = await made.connect()
            except (*BROKEN, ValueError) as error:  # A broker that fails SCRAM's check raises the last.
                raise Unreachable(_cause(error)) from None
            self._stack.callback(_drop, made, writer)
            self._open[address] = made
        return self._open[address]

    async def _any(self) -> AIOKafkaConnection:
        seeds = self._cluster.seeds
        for address in [*self._open, *seeds]:
            try:
                return await self.to(address)
            except Unreachable as error:
                cause = str(error)
                seeds.sort(key=address.__eq__)  # The next call tries this one last.
        raise Unreachable(cause)


def _drop(connection: AIOKafkaConnection, writer: asyncio.StreamWriter) -> None:
    """An ordinary close would go on sending what the event loop and the kernel still hold."""
    if not writer.is_closing():
        with contextlib.suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    writer.transport.abort()
    connection.close()


def _cause(error: Exception) -> str:
    if isinstance(error, (*_LOGIN_ERRORS, ValueError)) and not isinstance(error, ssl.SSLError):
        return "it did not accept the gateway's credentials"
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    if isinstance(error, errors.KafkaError):
        return tls_failure(error) or "it did not answer as a Kafka broker; check `tls` and `auth`"
    return "connecting timed out" if isinstance(error, TimeoutError) else tls_failure(error) or "no connection"
