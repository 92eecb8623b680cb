"""Listing and watching the annotated Services of a namespace through the Kubernetes API."""

import asyncio
import contextlib
import json
import os
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import structlog

from gateway.domain.resilience import backoff
from gateway.domain.text import printable, shorten
from gateway.network.failures import proxy_failure
from gateway.network.trust import ssl_context, trusting
from gateway.settings.base import SettingsError
from gateway.settings.kubernetes import KubernetesSettings
from gateway.settings.network import NetworkSettings
from gateway.sources.interface import Json
from gateway.sources.kubernetes.annotations import Annotated, annotated

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PAGE = 250
_PATIENCE_SECONDS = 10
# Short, since only the end of a watch shows that a silent connection is dead.
_WATCH_SECONDS = (45, 60)
_LARGEST_OBJECT = 4 * 1024**2
_LONGEST_WAIT_SECONDS = 5
_STEADY_SECONDS = 1

log = structlog.get_logger()


class ApiError(Exception):
    """The API server could not be reached, or refused."""


class Gone(ApiError):
    """The API server has forgotten the version that was asked for."""


@dataclass(frozen=True)
class Server:
    """The API server's address and credentials."""

    url: str
    token_file: Path | None
    ca_file: Path | None
    network: NetworkSettings = field(default_factory=NetworkSettings)


def server_of(settings: KubernetesSettings) -> Server:
    """What the settings leave out comes from the Pod's service account."""
    url = settings.api_url
    if url is None:
        if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise SettingsError("kubernetes.api_url: outside a Pod, set it, with token_file and ca_file")
        url = f"https://{f'[{host}]' if ':' in host else host}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}"

    def file(given: str | None, name: str) -> Path | None:
        if given:
            return Path(given)
        in_a_pod = settings.api_url is None or (url.startswith("https:") and (_ACCOUNT / name).exists())
        return _ACCOUNT / name if in_a_pod else None

    # A Pod's own API server is inside the cluster, whatever its address.
    network = settings.network if settings.api_url else NetworkSettings()
    return Server(url.rstrip("/"), file(settings.token_file, "token"), file(settings.ca_file, "ca.crt"), network)


class Api:
    """A client for the two requests that discovery needs."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._trusted: tuple[str, ssl.SSLContext] | None = None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "toolway", "Accept": "application/json"},
            read_bufsize=_LARGEST_OBJECT // 2,  # A line may be twice this.
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def page(self, namespace: str, after: str) -> Json:
        """`after` is the `continue` of the page before, or empty."""
        async with self._get(namespace, {"limit": _PAGE, "continue": after}, _PATIENCE_SECONDS) as response:
            page: Json = await asyncio.to_thread(json.loads, await response.read())
        return page

    @contextlib.asynccontextmanager
    async def watch(self, namespace: str, version: str) -> AsyncIterator[AsyncIterator[Json]]:
        """The events after `version`, until the server ends the watch or the connection drops."""
        seconds = random.randint(*_WATCH_SECONDS)
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": seconds}
        async with self._get(namespace, query, seconds + _PATIENCE_SECONDS) as response:
            yield _events(response)

    @contextlib.asynccontextmanager
    async def _get(
        self, namespace: str, query: Mapping[str, Any], seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers, trust = await asyncio.to_thread(self._credentials)
        proxy = self.server.network.proxy_for(self.server.url)
        try:
            async with self._session.get(
                f"{self.server.url}/api/v1/namespaces/{namespace}/services",
                params=query,
                headers=headers,
                ssl=trust or True,
                proxy=proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds, connect=_PATIENCE_SECONDS / 2),
            ) as response:
                if response.status != 200:
                    raise _refusal(response.status)
                yield response
        except aiohttp.ClientSSLError:
            raise ApiError("the API server's TLS handshake or certificate failed; check ca_file") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = proxy_failure(error, proxy) or type(error).__name__
            raise ApiError(f"the API server cannot be reached ({cause})") from None

    def _credentials(self) -> tuple[dict[str, str], ssl.SSLContext | None]:
        """Read for each request, since the kubelet replaces both files."""
        token_file, ca_file = self.server.token_file, self.server.ca_file
        headers = {"Authorization": f"Bearer {_text(token_file)}"} if token_file else {}
        if ca_file is None:
            return headers, ssl_context(self.server.network)
        authorities = _text(ca_file)
        if self._trusted is None or self._trusted[0] != authorities:
            try:
                self._trusted = authorities, trusting((str(ca_file), self.server.network.ca), public=False)
            except OSError:
                raise ApiError(f"{ca_file} holds no certificate as PEM") from None
        return headers, self._trusted[1]


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ApiError(f"{path} cannot be read: {error.strerror}") from None


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async for line in response.content:
            if not line.endswith(b"\n"):
                return
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise _refusal(event["object"].get("code"), event["object"].get("message", ""))
            yield event


def _refusal(status: int, message: str = "") -> ApiError:
    advice = {401: "it does not accept the token", 403: "the account needs `list` and `watch` on services here"}
    cause = advice.get(status) or printable(shorten(message, 200))
    return (Gone if status == 410 else ApiError)(f"the API server answered {status}" + (f": {cause}" if cause else ""))


class Namespace:
    """Lists the Services, then watches for changes."""

    def __init__(self, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.services: dict[str, Annotated] = {}
        """As last heard: they stay while the API server is away."""
        self.error: str | None = None
        self.tried = asyncio.Event()
        self._listed = False
        self._on_change = on_change

    @property
    def status(self) -> str:
        if self.error:
            return "stale" if self._listed else "failing"
        return "ok" if self._listed else "loading"

    async def follow(self, api: Api) -> None:
        version, failures = None, 0
        while True:
            started, failed = time.monotonic(), False
            try:
                version = await self._watch(api, version or await self._list(api))
            except Gone:
                version = None
            except Exception as error:  # Whatever the answer was, the next may be right.
                version, failed = None, True
                self._fail(error)
            if failed or time.monotonic() - started < _STEADY_SECONDS:
                await asyncio.sleep(backoff(failures, base=0.1, cap=_LONGEST_WAIT_SECONDS))
                failures += 1
            else:
                failures = 0

    async def _list(self, api: Api) -> str:
        """Only a whole list replaces what is known."""
        found: dict[str, Annotated] = {}
        after = ""
        while True:
            page = await api.page(self.name, after)
            found |= {service.name: service for item in page["items"] or () if (service := annotated(item, self.name))}
            if not (after := page["metadata"].get("continue")):
                break
        if found != self.services:
            self.services = found
            self._on_change()
        self._listed = True
        self.tried.set()
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, api: Api, version: str) -> str:
        """Returns the version to go on from."""
        async with api.watch(self.name, version) as events:
            if self.error:
                self.error = None
                log.info("discovery works again", namespace=self.name)
            async for event in events:
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    deleted = event["type"] == "DELETED"
                    self._note(metadata["name"], None if deleted else annotated(event["object"], self.name))
        return version

    def _note(self, name: str, service: Annotated | None) -> None:
        if service == self.services.get(name):
            return
        if service:
            self.services[name] = service
        else:
            del self.services[name]
        self._on_change()

    def _fail(self, error: Exception) -> None:
        # Another error's text could quote the token.
        cause = str(error) if isinstance(error, ApiError) else f"the request failed ({type(error).__name__})"
        if cause != self.error:
            log.error("discovery is failing", namespace=self.name, cause=cause, services_kept=len(self.services))
        self.error = cause
        self.tried.set()
