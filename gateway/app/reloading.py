"""Following the settings file and the secrets that it names. A faulty version leaves the old settings in place."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path

import structlog
from pydantic import SecretStr

from gateway.app.variables import content_of
from gateway.settings.base import SettingsError
from gateway.settings.root import Reader, Settings
from sidecar.capacity.shortage import shortage_in

_Apply = Callable[[Settings], Awaitable[None]]
log = structlog.get_logger()

_POLL_SECONDS = 0.25
_LATEST_RETRY_SECONDS = 60
_FIXED_AT_START = ("data_dir", "signing_key", "issuer", "cors_origins")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/?]*@|(?<=[?&])(user|username|password)=[^&]*")


class SettingsFile:
    """The settings in force, and the files that they follow."""

    def __init__(self, settings: Settings) -> None:
        self.current = settings
        self.faults: tuple[str, ...] = ()
        """Why the files as they now stand are not in use."""
        self._first = settings.origin
        self._may_fit_later = False
        """The file was refused though valid by itself, so a mended overlay or a service that comes up may help."""

    async def follow(self, apply: _Apply) -> None:
        """`apply` makes new settings `current`, or raises SettingsError and changes nothing."""
        origin = self._first
        seen = tried = {**origin.files, **({origin.file: origin.content} if origin.file else {})}
        edited_at = retry_at = 0.0
        while tried:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                before, seen = seen, await asyncio.to_thread(_contents, tried)
            except OSError:
                continue  # The process has run out of something, and the files may be as they were.
            # Wait until two reads agree: a half-written file can be valid and yet lack its policy.
            if seen == before and (seen != tried or (self._may_fit_later and time.monotonic() > retry_at)):
                edited_at = edited_at if seen == tried else time.monotonic()
                tried = await self._reload(seen, apply)
                # The pause grows with the edit's age, since each try reads the documents again.
                retry_at = time.monotonic() + min(time.monotonic() - edited_at, _LATEST_RETRY_SECONDS)

    async def _reload(self, seen: Mapping[Path, bytes], apply: _Apply) -> dict[Path, bytes]:
        """Returns the files to follow from now on, as they were when tried."""
        first, in_force = self._first, self.current.origin
        read: dict[Path, bytes] = {}
        self._may_fit_later = False
        if first.file and not seen[first.file].strip():
            faults: tuple[str, ...] = ("the file is empty or gone",)
        else:
            faults = await self._take(first.reread or in_force.refill, read, apply)
        # A slip in the settings file must not keep a withdrawn key in use.
        if faults and first.file and any(seen.get(path) != content for path, content in in_force.files.items()):
            faults = tuple(dict.fromkeys(faults + await self._take(in_force.refill, read, apply)))
        if not faults:
            log.info("settings reloaded")
        elif faults != self.faults:
            log.error("the settings file is not usable; the old settings stay", faults=faults)
        self.faults = faults
        return {path: seen[path] for path in (first.file, *self.current.origin.files) if path and path in seen} | read

    async def _take(self, reader: Reader | None, read: dict[Path, bytes], apply: _Apply) -> tuple[str, ...]:
        """Apply what `reader` gives, or return why not."""
        assert reader
        valid = False
        try:
            settings = await asyncio.to_thread(reader, read)
            check_change(self.current, settings)
            valid = True
            await apply(settings)
        except Exception as error:  # Loading hooks runs the operator's code.
            self._may_fit_later |= valid or bool(shortage_in(error))
            return error.faults if isinstance(error, SettingsError) else (f"{type(error).__name__}: {error}",)
        return ()


def _contents(paths: Iterable[Path]) -> dict[Path, bytes]:
    return {path: content_of(path) for path in paths}


def check_change(old: Settings, new: Settings) -> None:
    """Raises SettingsError for what only a restart can change."""
    fixed = [key for key in ("store", "redis") if _server(getattr(new, key)) != _server(getattr(old, key))]
    fixed += [key for key in _FIXED_AT_START if getattr(new, key) != getattr(old, key)]
    if (new.auth is None) != (old.auth is None):
        fixed.append("auth, being set or not")
    if old.store and new.counts_in_memory > old.counts_in_memory:
        fixed.append("limits and caches without redis")
    if fixed:
        raise SettingsError(f"{key}: a change needs a restart" for key in fixed)


def _server(url: SecretStr | None) -> str | None:
    """A database's URL without its user and password, which may be rotated."""
    return _URL_CREDENTIALS.sub("", url.get_secret_value()) if url else None
