"""Reading the settings file and checking it, with a plain message for each fault."""

import copy
import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from discovery.sources import SourceError, parse_text
from gateway.agent.rules import unknown_tools
from gateway.app.variables import Variables, content_of
from gateway.catalog.companions import companion_faults
from gateway.catalog.entries import Catalog
from gateway.models.mock import read_script
from gateway.network.trust import checked_context
from gateway.settings.base import Section, SettingsError
from gateway.settings.root import Origin, Settings
from gateway.settings.sources import KINDS

# YAML reads `{bearer:abc}` as one key, which then holds a secret.
_JOINED = re.compile(r"^([\w-]+[:=]).+", re.DOTALL)
_NAMED_SECTIONS = ("services", "models", "agents")
_NAMED_VALUES = ("tools", "bind", "headers", "schemes", "prompts", "patterns", "remember", "env")
_KINDS = {f"({kind.kind})": kind for kind in KINDS.values()}
# pydantic names the branch of a union as if it were a key.
_TAGS = {"(word)", "(rules)", "(constant)", "(paging)", "(wait)", "(command)", "[key]", *_KINDS}

_Place = tuple[str | int, ...]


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
        return settings.with_origin(replace(settings.origin, file=path, content=content, reread=reread))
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
    faults += [*settings.missing_prices(), *settings.dangling_names()]
    faults += [*_script_faults(settings), *_network_faults(settings)]
    if faults:
        raise SettingsError(faults)
    refill = partial(check_settings, copy.deepcopy(dict(data)), folder, name)
    return settings.with_origin(Origin(name, folder, files=variables.files, refill=refill))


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
    """Whether a key with no value, as when its lines are all commented out, counts as absent.

    A misspelt key does not, nor does a name that the user chose, nor a key whose absence would let more through.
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
    """The keys that the section at this place takes."""
    section: type[Section] = Settings
    named = False
    for part in location:
        if not named and isinstance(part, str) and part in section.model_fields:
            annotation = section.model_fields[part].annotation
            section, named = next(_sections_in(annotation), section), get_origin(annotation) is dict
        elif named:
            named = False  # This part is a name that the user chose.
        else:
            section = _KINDS.get(str(part), section)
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
