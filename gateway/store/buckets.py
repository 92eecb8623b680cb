"""Where the content of files lies: in the store's own table, or in object storage."""

import asyncio
import contextlib
import datetime
import os
import re
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from gateway.settings.base import SettingsError
from gateway.settings.network import NetworkSettings
from gateway.settings.storage import FileStorage
from gateway.store.database import Database, StoreUnavailable, Transaction, change, first_line, paced, select

_ROW_BYTES = 512 * 1024
_ROWS_DELETED_AT_ONCE = 8
_PART_BYTES = 5 * 1024**2  # The least that S3 takes.
_OF_CLIENT = re.compile(
    r"(aws_)?(allow_|default_|http[12]_|pool_|proxy_|randomize_|root_certificate|user_agent|\w*timeout)", re.IGNORECASE
)


class Bucket(Protocol):
    """Each method raises StoreUnavailable if the storage fails."""

    async def put(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        """An exception of `chunks` is passed on."""

    def get(self, key: str) -> AsyncIterator[bytes]:
        """Ends early if the content is gone."""

    async def delete(self, key: str) -> None: ...


class TableBucket:
    """Rows of half a megabyte, each in its own transaction, so that a large file never holds up a run's commit."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        number, sql = 0, "INSERT INTO file_chunks (file, number, data) SELECT id, ?, ? FROM files WHERE id = ?"
        async for data in _regrouped(chunks, _ROW_BYTES):
            await change(self._database, sql, number, data, key)
            number += 1

    async def get(self, key: str) -> AsyncIterator[bytes]:
        number, sql = 0, "SELECT data FROM file_chunks WHERE file = ? AND number = ?"
        while rows := await select(self._database, sql, key, number):
            yield rows[0][0]
            number += 1

    async def delete(self, key: str) -> None:
        while await paced(self._database, partial(_delete_some, key)):
            pass


def _delete_some(key: str, transaction: Transaction) -> int:
    some = f"SELECT number FROM file_chunks WHERE file = ? LIMIT {_ROWS_DELETED_AT_ONCE}"
    return transaction.change(f"DELETE FROM file_chunks WHERE file = ? AND number IN ({some})", key, key)


class ObjectBucket:
    """S3, Google Cloud Storage, Azure or a folder."""

    def __init__(self, storage: FileStorage, network: NetworkSettings, setting: str = "files") -> None:
        from obstore.exceptions import BaseError
        from obstore.store import from_url

        self._errors, self._setting = (BaseError, OSError), setting
        self._folder = Path(unquote(urlsplit(storage.url).path)) if storage.url.startswith("file:") else None
        config = {name: value.get_secret_value() for name, value in storage.options.items()}
        try:
            if self._folder:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            options = {} if self._folder else _remote(config, network)
            self._store = from_url(storage.url, **options)
        except (*self._errors, ValueError, TypeError) as error:
            raise SettingsError(f"{setting}: {first_line(error)}") from None

    async def put(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        parts = _regrouped(chunks, _ROW_BYTES)
        with self._failures():
            await self._store.put_async(key, parts, chunk_size=_PART_BYTES, max_concurrency=1)
            if self._folder:
                await asyncio.to_thread(_make_durable, self._folder, key)

    async def get(self, key: str) -> AsyncIterator[bytes]:
        with self._failures(), contextlib.suppress(FileNotFoundError):
            async for chunk in (await self._store.get_async(key)).stream(_ROW_BYTES):
                yield bytes(chunk)

    async def delete(self, key: str) -> None:
        with self._failures(), contextlib.suppress(FileNotFoundError):
            if self._folder:
                # A writer that was killed leaves its content under this name.
                await asyncio.to_thread((self._folder / f"{key}#1").unlink, missing_ok=True)
            await self._store.delete_async(key)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise StoreUnavailable(f"{self._setting}: {first_line(error)}") from None


def _make_durable(folder: Path, key: str) -> None:
    """Without this, a power cut could lose a copy whose original has been deleted."""
    for path in (Path(key), *Path(key).parents):
        descriptor = os.open(folder / path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remote(config: dict[str, str], network: NetworkSettings) -> dict[str, Any]:
    endpoint = config.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    # The default limit is on a whole request, and would cut a slow reader's download short.
    client: dict[str, Any] = {"timeout": "1day", "read_timeout": "60s"}
    if endpoint.startswith("http://"):
        client["allow_http"] = True
    if proxy := network.proxy_for(endpoint or "https://storage.invalid"):
        client |= {"proxy_url": proxy, "proxy_excludes": ",".join(network.no_proxy)}
    else:
        # Only a proxy of its own keeps the client from the environment's. This one applies to no address.
        client |= {"proxy_url": "http://127.0.0.1:1", "proxy_excludes": "*,0.0.0.0/0,::/0"}
    if network.ca:
        client["root_certificate"] = Path(network.ca).read_bytes()
    # obstore takes the options of its HTTP client apart, and panics at one that comes among the others.
    client |= {name.lower().removeprefix("aws_"): config.pop(name) for name in list(config) if _OF_CLIENT.match(name)}
    retries = {"max_retries": 3, "retry_timeout": datetime.timedelta(seconds=20)}
    return {"config": config, "client_options": client, "retry_config": retries}


async def _regrouped(chunks: AsyncIterator[bytes], size: int) -> AsyncIterator[bytes]:
    held = bytearray()
    async for chunk in chunks:
        held += chunk
        while len(held) >= size:
            yield bytes(held[:size])
            del held[:size]
    if held:
        yield bytes(held)
