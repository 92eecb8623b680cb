"""Reading the settings file, and following it. A version that is wrong in any way leaves the old settings in place."""

import asyncio
import copy
import difflib
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

import structlog
from pydantic import SecretStr, ValidationError
from pydantic_core import ErrorDetails

from discovery.sources import SourceError, parse_text
from gateway.agent.rules import unknown_tools
from gateway.app.variables import Variables, content_of
from gateway.catalog.companions import companion_faults
from gateway.catalog.entries import Catalog
from gateway.models.mock import read_script
from gateway.network.trust import checked_context
from gateway.settings.base import Section, SettingsError
from gateway.settings.root import Origin, Reader, Settings
from gateway.settings.sources import KINDS

# YAML reads `{bearer:abc}` as one key, which then holds a secret.
_JOINED = re.compile(r"^([\w-]+[:=]).+", re.DOTALL)
_NAMED_SECTIONS = ("services", "models", "agents")
_NAMED_VALUES = ("tools", "bind", "headers", "schemes", "prompts", "patterns", "remember", "env")
_KINDS = {f"({kind.kind})": kind for kind in KINDS.values()}
# pydantic names the branch of a union as if it were a key.
_TAGS = {"(word)", "(rules)", "(constant)", "(paging)", "(wait)", "(command)", "[key]", *_KINDS}

_Place = tuple[str | int, ...]
_Apply = Callable[[Settings], Awaitable[None]]
log = structlog.get_logger()

_POLL_SECONDS = 0.25
_LATEST_RETRY_SECONDS = 60
_FIXED_AT_START = ("data_dir", "signing_key", "issuer", "cors_origins")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/?]*@|(?<=[?&])(user|username|password)=[^&]*")


def read_file(path: Path) -> dict[str, Any]:
    try:
        data = parse_text(path.read_bytes(), str(path), unique_keys=True)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except SourceError as error:
        raise SettingsError(str(error)) from None
    if not isinstance(data, dict | None):
        raise SettingsError(f"{path}: expected a mapping of settings, such as `services:`")
    return data or {}


def load_settings(source: Settings | Mapping[str, Any] | str | Path | None = None) -> Settings:
    """Checked settings from a YAML file, or from the same data as a mapping."""
    if isinstance(source, Settings):
        return source
    if isinstance(source, str | Path):
        path = Path(source).absolute()
        return from_file(path, str(source), lambda data: data)
    return check_settings(source or {}, Path.cwd())


def from_file(
    path: Path,
    name: str,
    amend: Callable[[dict[str, Any]], dict[str, Any]],
    files: dict[Path, bytes] | None = None,
) -> Settings:
    """`amend` lays the command line over the file, now and at each reload."""
    content = content_of(path)
    settings = check_settings(amend(read_file(path)), path.parent, name, files)
    # A pipe can be read only once.
    if path.is_file():
        reread = partial(from_file, path, name, amend)
        settings._origin = replace(settings.origin, file=path, content=content, reread=reread)
    return settings


def check_settings(
    data: Mapping[str, Any], folder: Path, name: str = "the program", files: dict[Path, bytes] | None = None
) -> Settings:
    """Each file of secrets or certificates that is read is noted in `files`."""
    variables = Variables(folder, {} if files is None else files)
    unset: list[tuple[str, str]] = []
    expanded = _expand(dict(data), (), variables, unset)
    faults = [f"{where}: {cause}" for where, cause in dict.fromkeys(unset)]
    reported = {where for where, _ in unset}
    try:
        settings = Settings.model_validate(expanded, context={"folder": folder, "version_of": variables.version_of})
    except ValidationError as error:
        faults += [_describe(fault) for fault in error.errors() if _place(fault["loc"]) not in reported]
        raise SettingsError(dict.fromkeys(faults)) from None
    faults += settings.missing_prices()
    if faults := [*faults, *settings.dangling_names(), *_script_faults(settings), *_network_faults(settings)]:
        raise SettingsError(faults)
    refill = partial(check_settings, copy.deepcopy(dict(data)), folder, name)
    settings._origin = Origin(name, folder, files=variables.files, refill=refill)
    return settings


def _network_faults(settings: Settings) -> tuple[str, ...]:
    try:
        checked_context("network.ca", settings.network)
        for name, service in settings.services.items():
            for tenant, entry in service.tenants.items():
                if entry.tls:
                    checked_context(f"services.{name}.tenants.{tenant}.tls", settings.network, entry.tls)
    except SettingsError as error:
        return error.faults
    return ()


def _script_faults(settings: Settings) -> Iterator[str]:
    for name, model in settings.models.items():
        if model.script:
            try:
                read_script(model.script)
            except ValueError as error:
                yield f"models.{name}: {error}"


def _expand(value: Any, place: _Place, variables: Variables, unset: list[tuple[str, str]]) -> Any:
    """Fill in variables after parsing, so that a value can never change the file's structure."""
    if isinstance(value, dict):
        return {
            key: _expand(item, (*place, key), variables, unset)
            for key, item in value.items()
            if item is not None or not _absent_when_empty(_as_service(place), key)
        }
    if value is None and _is_named_section(_as_service(place)):
        return {}
    if isinstance(value, list):
        return [_expand(item, (*place, index), variables, unset) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    filled, causes = variables.fill(value)
    unset += [(_place(place), cause) for cause in causes]
    return filled


def _as_service(place: _Place) -> _Place:
    """A namespace's defaults are read as a service's settings are."""
    return ("services", *place[2:]) if place[:2] == ("kubernetes", "namespaces") else place


def _is_named_section(place: _Place) -> bool:
    return (len(place) == 2 and place[0] in _NAMED_SECTIONS) or place[2:-1] == ("tools",)


def _absent_when_empty(place: _Place, key: str) -> bool:
    """A setting whose lines are all commented out is as good as absent.

    Not so a misspelt one, a name that the user chose, or one whose absence would let more through.
    """
    if key in ("auth", "include", "mask") or {"params", "arguments", "bind"} & set(place[2:]):
        return False
    if place[2:3] == ("tenants",) and len(place) <= 4:
        return False  # The tenant's calls would go to the service's own address.
    if (len(place) == 1 and place[0] in _NAMED_SECTIONS) or (len(place) > 2 and place[-1] in _NAMED_VALUES):
        return False
    return key in _known_keys()


def _place(location: _Place) -> str:
    parts = (str(part) for part in location if part not in _TAGS)
    return ".".join(_JOINED.sub(r"\1…", part) for part in parts)


def _describe(fault: ErrorDetails) -> str:
    message = fault["msg"].removeprefix("Value error, ").replace("tuple", "list")
    if any(_JOINED.match(str(part)) for part in fault["loc"]):
        message = "write it as `name: value`, with a space after the colon"
    elif fault["type"] == "extra_forbidden":
        key = str(fault["loc"][-1])
        nearest = difflib.get_close_matches(key, _keys_at(fault["loc"][:-1]), 1, 0.75)
        message = "unknown setting" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
    elif fault["type"] in ("model_type", "dict_type"):
        message = "expected a mapping of settings"
    return f"{_place(fault['loc'])}: {message}"


def _keys_at(location: _Place) -> list[str]:
    section: type[Section] = Settings
    named = False
    for part in location:
        if not named and isinstance(part, str) and part in section.model_fields:
            annotation = section.model_fields[part].annotation
            section, named = next(_sections_in(annotation), section), get_origin(annotation) is dict
        else:
            section, named = section if named else _KINDS.get(str(part), section), False
    return list(section.model_fields)


def _sections_in(annotation: object) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and get_origin(annotation) is None and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)


def _known_keys(section: type[Section] = Section) -> Iterator[str]:
    for subclass in section.__subclasses__():
        yield from subclass.model_fields
        yield from _known_keys(subclass)


class SettingsFile:
    """The settings in force, and the files that they follow."""

    def __init__(self, settings: Settings) -> None:
        self.current = settings
        self.faults: tuple[str, ...] = ()
        """Why the files as they now stand are not in use."""
        self._first = settings.origin
        self._misfit = False
        """The file is valid by itself. A mended overlay or a service that comes up may make it usable."""

    async def follow(self, apply: _Apply) -> None:
        """`apply` makes new settings `current`, or raises SettingsError and changes nothing."""
        origin = self._first
        seen = tried = {**origin.files, **({origin.file: origin.content} if origin.file else {})}
        edited_at = retry_at = 0.0
        while tried:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, await asyncio.to_thread(_contents, tried)
            # Wait until two reads agree: a half-written file can be valid and yet lack its policy.
            if seen == before and (seen != tried or (self._misfit and time.monotonic() > retry_at)):
                edited_at = edited_at if seen == tried else time.monotonic()
                tried = await self._reload(seen, apply)
                # Ever less often, as each try reads the documents again.
                retry_at = time.monotonic() + min(time.monotonic() - edited_at, _LATEST_RETRY_SECONDS)

    async def _reload(self, seen: Mapping[Path, bytes], apply: _Apply) -> dict[Path, bytes]:
        """Returns the files to follow from now on, as they were when tried."""
        first, in_force = self._first, self.current.origin
        read: dict[Path, bytes] = {}
        self._misfit = False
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
            self._misfit |= valid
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


def settings_faults(settings: Settings, catalog: Catalog) -> list[str]:
    """The mismatches between settings and tools that stop a start or a reload. No discovered Service can cause one."""
    if settings.kubernetes:
        # The tool of a rule may belong to a Service that comes and goes.
        agents = {
            name: agent
            for name, agent in settings.agents.items()
            if agent.services is not None and not any(map(settings.kubernetes.could_find, agent.services))
        }
        settings = settings.model_copy(update={"agents": agents})
    return [*catalog.faults(), *unknown_tools(settings, catalog), *companion_faults(settings, catalog)]
