"""Follows one gRPC service's description."""

import asyncio
import base64
import contextlib
import random
from collections.abc import AsyncGenerator
from dataclasses import replace
from pathlib import Path

import grpc

from discovery.bundle import Bundle
from discovery.sources import cache
from gateway.auth.issuer import Issuer
from gateway.domain.text import digest, printable, shorten
from gateway.domain.trace import new_trace
from gateway.settings.sources import GrpcService
from gateway.sources.credentials import Credentials
from gateway.sources.grpc.channels import Channels, Metadata, Unreachable
from gateway.sources.grpc.descriptors import Description, Unreadable, from_descriptor_set
from gateway.sources.grpc.methods import snapshot_of
from gateway.sources.grpc.reflection import reflect
from gateway.sources.grpc.replies import failed_reply
from gateway.sources.grpc.tool import Client, GrpcTool, with_credentials
from gateway.sources.interface import Snapshot, Tool, ToolSource
from gateway.sources.oauth import CredentialsError
from sidecar.grpc import message_claims

_LARGEST_DESCRIPTION = 64 * 1024**2
_PATIENCE_SECONDS = 30
_LOOK_AGAIN_SECONDS = 2
"""At a file, and at a server that did not answer."""


class Source:
    """The `ToolSource` of a gRPC server."""

    def __init__(self, name: str, settings: GrpcService, issuer: Issuer | None, cache: Path | None) -> None:
        self._name, self._settings, self._issuer, self._cache = name, settings, issuer, cache
        self._client = Client(name, settings, Channels(name, settings, settings.max_reply_size), Credentials(settings))
        # A small `max_reply_size` must not shut the description out.
        self._for_reflection = Channels(name, settings, _LARGEST_DESCRIPTION)
        self._description: Description | None = None

    async def watch(self) -> AsyncGenerator[Snapshot]:
        settings = self._settings
        last: Description | str | None = None
        while True:
            reading = await self._read()
            if isinstance(reading, str) and self._description is None and (kept := await self._restore()):
                yield await self._snapshot(kept)
            if reading != last:
                yield Snapshot(error=reading) if isinstance(reading, str) else await self._snapshot(reading)
            last = reading
            soon = settings.descriptors or isinstance(reading, str)
            wait = min(settings.poll, _LOOK_AGAIN_SECONDS) if soon else settings.poll
            await asyncio.sleep(wait * random.uniform(0.7, 1))

    async def inherit(self, previous: ToolSource) -> Snapshot | None:
        if not isinstance(previous, Source) or previous._settings.origin != self._settings.origin:
            return None
        return await self._snapshot(previous._description) if previous._description else None

    def adopt(self, tool: Tool) -> Tool:
        assert isinstance(tool, GrpcTool)
        return replace(tool, client=self._client)

    async def aclose(self) -> None:
        await self._client.channels.aclose()

    async def _read(self) -> Description | str:
        """The description, or why there is none."""
        try:
            if file := self._settings.descriptors:
                return await asyncio.to_thread(lambda: from_descriptor_set(Path(file).read_bytes()))
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await self._reflect()
        except TimeoutError:
            cause = "its reflection did not answer in time"
        except OSError as error:
            cause = f"it cannot be read ({error.strerror})"
        except Unreachable as error:
            cause = f"it cannot be reached ({error})"
        except (Unreadable, CredentialsError) as error:
            cause = str(error)
        return f"{self._settings.origin}: {cause}"

    async def _reflect(self) -> Description:
        """The server is asked with the service's credentials, and each question is signed."""
        placed = await self._client.credentials.headers()
        secrets = [each.secret for each in placed]

        def authorize(method: str, message: bytes) -> Metadata:
            claims = message_claims(method, message) | {"trace": new_trace().id}
            signed = self._issuer.headers(self._name, claims) if self._issuer else []
            secrets.extend(value for _, value in signed)
            return with_credentials(placed, signed)

        try:
            async with self._for_reflection.connected(alone=True) as channel:
                return await reflect(channel, authorize)
        except grpc.aio.AioRpcError as error:
            reply = failed_reply((), error).without(secrets)
            if reply.code is grpc.StatusCode.UNAUTHENTICATED and not reply.refusal:
                self._client.credentials.forget(placed, None)
            raise Unreadable(f"{reply.problem(self._name)} {printable(shorten(reply.text, 300))}".strip()) from None

    async def _snapshot(self, description: Description) -> Snapshot:
        try:
            snapshot = await asyncio.to_thread(snapshot_of, description, self._client)
        except Exception as error:  # Whatever one version of a description sets off, the next must still be seen.
            return Snapshot(error=f"{self._settings.origin}: {error}")
        self._description = description
        await asyncio.to_thread(self._keep, description)
        return snapshot

    def _keep(self, description: Description) -> None:
        if self._cache:
            origin = self._settings.origin
            document = {"files": base64.b64encode(description.files).decode(), "services": list(description.services)}
            with contextlib.suppress(OSError):
                cache.save(self._cache, digest(origin), cache.encode(Bundle(origin, {origin: document})))

    async def _restore(self) -> Description | None:
        origin = self._settings.origin
        if not self._cache or not (bundle := await asyncio.to_thread(cache.restore, self._cache, digest(origin))):
            return None
        document = bundle.documents[origin]
        return Description(base64.b64decode(document["files"]), tuple(document["services"]))
