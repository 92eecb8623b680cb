"""Follows one gRPC service's description."""

import asyncio
import random
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from pathlib import Path

import grpc

from gateway.auth.issuer import Issuer
from gateway.domain.text import digest, printable, shorten
from gateway.settings.sources import GrpcService
from gateway.sources.credentials import Credentials, sign_own_request
from gateway.sources.following import Follower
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
"""How soon a descriptor set is read again, and a server that did not answer is asked again."""


class Source:
    """The `ToolSource` of a gRPC server."""

    def __init__(self, name: str, settings: GrpcService, issuer: Issuer | None, cache: Path | None) -> None:
        self._name, self._settings, self._issuer = name, settings, issuer
        self._client = Client(name, settings, Channels(name, settings, settings.max_reply_size), Credentials(settings))
        # A small `max_reply_size` must not shut the description out.
        self._for_reflection = Channels(name, settings, _LARGEST_DESCRIPTION)
        build = partial(snapshot_of, client=self._client)
        self._follower = Follower(name, Description, build, cache, digest(settings.origin))

    def watch(self) -> AsyncGenerator[Snapshot]:
        return self._follower.snapshots(self._readings())

    async def inherit(self, previous: ToolSource) -> Snapshot | None:
        if not isinstance(previous, Source) or previous._settings.origin != self._settings.origin:
            return None
        description = previous._follower.last_good
        return await self._follower.inherit(description) if description else None

    def adopt(self, tool: Tool) -> Tool:
        assert isinstance(tool, GrpcTool)
        return replace(tool, client=self._client)

    async def aclose(self) -> None:
        await self._client.channels.aclose()

    async def _readings(self) -> AsyncGenerator[Description | str]:
        settings = self._settings
        while True:
            reading = await self._read()
            yield reading
            soon = settings.descriptors or isinstance(reading, str)
            wait = min(settings.poll, _LOOK_AGAIN_SECONDS) if soon else settings.poll
            await asyncio.sleep(wait * random.uniform(0.7, 1))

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
        placed = await self._client.credentials.for_gateway()
        secrets = [each.secret for each in placed]

        def authorize(method: str, message: bytes) -> Metadata:
            signed = sign_own_request(self._issuer, self._name, message_claims(method, message))
            secrets.extend(value for _, value in signed)
            return with_credentials(placed, signed)

        try:
            async with self._for_reflection.connected(dedicated=True) as channel:
                return await reflect(channel, authorize)
        except grpc.aio.AioRpcError as error:
            reply = failed_reply((), error).without(secrets)
            if reply.code is grpc.StatusCode.UNAUTHENTICATED and not reply.refusal:
                self._client.credentials.forget(placed, None)
            raise Unreadable(f"{reply.problem(self._name)} {printable(shorten(reply.text, 300))}".strip()) from None
