"""Options that several commands share, and the settings that they add up to."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from gateway.app.settings_file import check_settings, from_file, read_file
from gateway.auth.callers import LOCAL
from gateway.cli.terminal import complain
from gateway.domain.identity import Caller
from gateway.network.environment import unused_proxy
from gateway.settings.auth import is_identifier
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.store.opening import sqlite_path

SOURCE_HELP = "A file, a document's URL or a service's root URL, optionally as NAME=SOURCE."
UNNAMED = "api"
_PLACES = ("store", "data_dir", "signing_key")

Config = Annotated[
    Path | None,
    typer.Option(
        envvar="TOOLWAY_CONFIG", help="The settings file, which flags override. [default: toolway.yaml, if present]"
    ),
]
DataDir = Annotated[
    Path | None,
    typer.Option(help="The store's and signing key's folder. [default: .toolway, beside the settings file if any]"),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(help="Send the calls of the given sources, or of the only service in the settings, to this address."),
]
Roles = Annotated[list[str] | None, typer.Option(help="A role to act with, where the settings ask for one.")]
Tenant = Annotated[str, typer.Option(help="The tenant to act in, where a service has `tenants`.")]
Dev = Annotated[
    bool, typer.Option("--dev", help="Print each prompt, model output, call, result and time, with users' data.")
]
Model = Annotated[str | None, typer.Option(help="Set the model `default` to the one of this name at its server.")]
ModelUrl = Annotated[
    str | None,
    typer.Option(
        help="A Chat Completions server, such as http://127.0.0.1:11434/v1. Its key is read from TOOLWAY_MODEL_KEY."
    ),
]


def local_caller(tenant: str, roles: Sequence[str] | None) -> Caller:
    """The user `local`, as --tenant and --role describe them."""
    if not is_identifier(tenant):
        raise SettingsError("--tenant has 1 to 256 characters, with no control character")
    return replace(LOCAL, tenant=tenant, roles=tuple(roles or ()))


def settings_file(config: Path | None) -> Path | None:
    usual = Path("toolway.yaml")
    if not config and not usual.exists() and Path("toolway.yml").exists():
        # Going on without it would drop its policy in silence.
        raise SettingsError("found toolway.yml: rename it to toolway.yaml, or name it with --config")
    return config or (usual if usual.exists() else None)


def settings_from(
    config: Path | None,
    sources: Sequence[str] = (),
    *,
    only_sources: bool = False,
    data_dir: Path | None = None,
    base_url: str | None = None,
    model: str | None = None,
    model_url: str | None = None,
) -> Settings:
    """The settings file with the command line laid over it. `only_sources` leaves out all other services."""

    def amend(data: dict[str, Any]) -> dict[str, Any]:
        services = _section(data, "services")
        given = [add_source(services, source, base_url) for source in sources]
        if len(set(given)) < len(given):
            raise SettingsError("give each of several sources its own name, as NAME=SOURCE")
        if base_url and not given:
            if len(services) != 1:
                raise SettingsError("--base-url needs a SOURCE, or settings with exactly one service")
            _section(services, next(iter(services)))["base_url"] = base_url
        if only_sources:
            data = {key: value for key, value in data.items() if key not in ("agents", "models", "functions")}
            data["services"] = {name: services[name] for name in given} or services
        if model or model_url:
            set_default_model(data, model, model_url)
        if data_dir:
            data["data_dir"] = str(data_dir.absolute())
        return data

    if path := settings_file(config):
        name = f"{path} and the command line" if model or model_url else str(path)
        settings = from_file(path.absolute(), name, amend)
    else:
        settings = check_settings(amend({}), Path.cwd(), "the command line")
    if warning := unused_proxy(settings):
        complain(warning, "warning")
    return settings


def store_settings(config: Path | None, data_dir: Path | None, also: Sequence[str] = ()) -> Settings:
    """Only where state lives, so that reading it needs none of the services' secrets."""

    path = settings_file(config)
    data = {key: value for key, value in read_file(path).items() if key in (*_PLACES, *also)} if path else {}
    data |= {"data_dir": str(data_dir.absolute())} if data_dir else {}
    return check_settings(data, path.absolute().parent if path else Path.cwd())


def storage_settings(config: Path | None, data_dir: Path | None) -> Settings:
    """As `store_settings`, with the files and the archive, for a store that must exist."""
    return with_a_store(store_settings(config, data_dir, ("files", "archive", "network", "retention", "audit")))


def with_a_store(settings: Settings) -> Settings:
    if settings.store is None and not sqlite_path(settings).exists():
        raise SettingsError(f"there is no store at {sqlite_path(settings)}: give the gateway's --data-dir")
    return settings


def set_default_model(data: dict[str, Any], name: str | None, url: str | None) -> None:
    default = _section(_section(data, "models"), "default")
    default |= {key: value for key, value in (("name", name), ("url", url)) if value}
    if "name" not in default or "url" not in default:
        raise SettingsError("--model and --model-url go together")
    if os.environ.get("TOOLWAY_MODEL_KEY") and "key_file" not in default:
        default.setdefault("key", "${TOOLWAY_MODEL_KEY}")


def _section(data: dict[str, Any], key: str) -> dict[str, Any]:
    section = data[key] = data.get(key) or {}
    if not isinstance(section, dict):
        raise SettingsError(f"{key}: expected a mapping of settings")
    return section


def service_kinds(config: Path | None) -> dict[str, bool]:
    """For each service in the settings file, whether it has an OpenAPI document."""
    services = _section(read_file(path), "services") if (path := settings_file(config)) else {}
    return {name: not isinstance(service, dict) or "openapi" in service for name, service in services.items()}


def source_name(source: str, services: Collection[str]) -> str | None:
    """The service that a SOURCE names, if it names one."""
    if source in services and not Path(source).is_file():
        return source
    named = re.fullmatch(r"([A-Za-z][\w-]*)=.+", source, re.ASCII)
    return named[1] if named else None


def add_source(services: dict[str, Any], source: str, base_url: str | None) -> str:
    named = source_name(source, services)
    name, address = (named, source[len(named) + 1 :]) if named else (UNNAMED, source)
    service = _section(services, name)
    if address:
        service["openapi"] = _location(address)
    if address and not named:
        service.setdefault("prefix", "")
    if base_url:
        service["base_url"] = base_url
    return name


def _location(address: str) -> str:
    if "://" in address:
        try:
            urlsplit(address).port  # noqa: B018 - reading it checks it
        except ValueError:
            raise SettingsError("SOURCE is not a valid URL: check its host and port") from None
        return address
    path = Path(os.path.expanduser(address))
    if re.match(r"[\w.-]+:\d+(/|$)", address) and not path.exists():
        raise SettingsError("SOURCE looks like a URL: start it with http:// or https://")
    return str(path.absolute())
