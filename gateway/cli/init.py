"""`toolway init`."""

import asyncio
import os
import re
import shlex
import unicodedata
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from discovery.names import snake_case
from gateway.app.settings_file import check_settings
from gateway.app.variables import as_written
from gateway.catalog.entries import ServiceTools
from gateway.catalog.risks import owners, risks_of
from gateway.cli import options
from gateway.cli.init_file import GROUPS, MOST_LISTED, SCHEMA_FILE, Draft, settings_text, variable
from gateway.cli.schema import schema_text
from gateway.cli.sources import read_catalog
from gateway.cli.terminal import say
from gateway.settings.base import SettingsError
from gateway.settings.root import FUNCTIONS
from gateway.sources.openapi.tool import HttpTool

_USUAL = Path("toolway.yaml")
_FILLER = re.compile(
    r"apis?|rest|restful|http|open|openapi|swagger|fast|fastapi|spec|specification|definition|docs?|documentation|"
    r"reference|service|server|sample|the|an?|and|for|of|s|v?\d.*"
)
_HARMLESS_QUERY = ("format", "group", "version", "api-version", "lang")


def init(
    source: Annotated[str, typer.Argument(help=options.SOURCE_HELP)],
    model: options.Model = None,
    model_url: options.ModelUrl = None,
    base_url: options.BaseUrl = None,
    bearer_env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The variable with a bearer token for the document and the service."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help=f"List every risk, not {MOST_LISTED} of each kind.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file and its schema.")] = False,
    config: Annotated[Path, typer.Option(envvar="TOOLWAY_CONFIG", help="The file to write.")] = _USUAL,
) -> None:
    """Write a settings file to start from, which points out the operations that look risky.

    A --base-url that ends at its host or port gets the document's base path. End it with a slash to do without one.
    """
    if not force and os.path.lexists(config):
        raise SettingsError(f"{config} exists: replace it with --force, or name another file with --config")
    if not force and config == _USUAL:
        options.settings_file(None)  # A new toolway.yaml would take the place of a toolway.yml in silence.
    data: dict[str, Any] = {"services": {}}
    given = options.add_source(data["services"], source, base_url)
    service = data["services"][given]
    if bearer_env is not None:
        service["auth"] = {"bearer": _reference_to(bearer_env)}
    if model or model_url:
        options.set_default_model(data, model, model_url)
    if config.exists() and os.path.exists(service["openapi"]) and config.samefile(service["openapi"]):
        raise SettingsError(f"{config} is the document itself: name another file with --config")
    literal = service | {"openapi": as_written(service["openapi"])}
    tools = _read(data, given, literal, config)
    if base_url and not urlsplit(base_url).path:
        at_own_address = _read(data, given, literal | {"base_url": None}, config)
        literal["base_url"] = base_url + as_written(_base_path(at_own_address))

    name = given if options.source_name(source, ()) else service_name(tools.title, service["openapi"])
    unset: dict[str, str] = {}
    service = literal | {"openapi": _location(service["openapi"], config, variable(name, "openapi_url"), unset)}
    default = data.get("models", {}).get("default", {})
    if default:
        default["url"] = _url(default["url"], "MODEL_URL", "--model-url", unset)
    draft = _draft(name, service, default, tools)
    _write(config, settings_text(draft, None if every else MOST_LISTED), force)
    if force or not os.path.lexists(config.with_name(SCHEMA_FILE)):
        _write(config.with_name(SCHEMA_FILE), schema_text(), force)
    _report(draft, len(tools.entries), config, unset)


def _read(data: dict[str, Any], name: str, service: dict[str, Any], config: Path) -> ServiceTools:
    # In the new file's folder, so that the fetch is signed with the key that other commands will find there.
    settings = check_settings(data | {"services": {name: service}}, config.absolute().parent, "the command line")
    return asyncio.run(read_catalog(settings)).services[name]


def _base_path(tools: ServiceTools) -> str:
    return next((it.tool.signature.base_path for it in tools.entries if isinstance(it.tool, HttpTool)), "")


def _reference_to(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or not os.environ.get(name):
        # The message leaves the value out, since it may be the token itself.
        raise SettingsError("--bearer-env takes the name of an environment variable that holds the token")
    return f"${{{name}}}"


def _draft(name: str, service: dict[str, Any], model: dict[str, Any], tools: ServiceTools) -> Draft:
    entries = tools.entries
    schemes = next((entry.tool.schemes for entry in entries if isinstance(entry.tool, HttpTool)), {})
    if "auth" in service:
        schemes = {}  # Another `auth` could not be turned on beside it.
    risky = [(entry.tool, risks) for entry in entries if (risks := risks_of(entry))]
    lacks_address = any(entry.tool.lacks_address for entry in entries)
    guess = f"http://127.0.0.1:8000{as_written(_base_path(tools))}" if lacks_address else None
    return Draft(name, tools.title, service, model, guess, schemes, risky, owners(entries), tools.skipped)


def service_name(title: str, location: str) -> str:
    """The first words of the title that say something, or else of the file's name."""
    for text in (title.lower(), "" if "://" in location else Path(location).stem):
        plain = "".join(it for it in unicodedata.normalize("NFKD", text) if not unicodedata.combining(it))
        words = [word for word in snake_case(plain).split("_") if word and not _FILLER.fullmatch(word)]
        if (name := "_".join(words[:2])[:30]) and name != FUNCTIONS:
            return name
    return options.UNNAMED


def _location(location: str, config: Path, name: str, unset: dict[str, str]) -> str:
    if "://" in location:
        return _url(as_written(location), name, "SOURCE", unset)
    document, folder = Path(os.path.abspath(location)), Path(os.path.abspath(config)).parent
    relative = os.path.relpath(document, folder)
    # The settings would take a leading ~ for a home folder, and a leading ${ for a misspelt variable.
    is_near = os.path.commonpath([document, folder]) != folder.anchor and re.match(r"[\w.]", relative)
    return as_written(relative if is_near else str(document))


def _url(url: str, name: str, flag: str, unset: dict[str, str]) -> str:
    """A URL that may hold a secret is left to a variable, since the file is likely to be committed."""
    parts = urlsplit(url)
    keys = (pair.partition("=")[0] for pair in re.split("[&;]", parts.query) if pair)
    if "@" in parts.netloc or any(key not in _HARMLESS_QUERY for key in keys):
        unset[name] = flag
        return f"${{{name}}}"
    return url.partition("#")[0]


def _write(path: Path, text: str, force: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None


def _report(draft: Draft, tools: int, config: Path, unset: dict[str, str]) -> None:
    say(f"Wrote {config} for the service {draft.name}: {tools} tools, {len(draft.skipped)} skipped.")
    if address := draft.service.get("base_url"):
        say(f"Calls go to {address}.")
    say(f"The file {SCHEMA_FILE} lets an editor complete and check the keys.")
    counts = {title: len(draft.group(kind)) for kind, (title, _) in GROUPS.items()}
    counts["Arguments that seem to name the user or the tenant"] = len(draft.owners)
    if any(counts.values()):
        say("\nRead what it says of these:")
        for title, count in counts.items():
            if count:
                say(f"  {count:>4}  {title}")
    steps = [f"Set {name} to the URL that you gave as {flag}. It may hold a secret." for name, flag in unset.items()]
    if draft.guessed_address:
        steps.append("Set `base_url` in the file: the document names no host.")
    if draft.schemes:
        steps.append("Turn on the service's `auth` in the file, if it needs credentials.")
    if not draft.model:
        steps.append("Set a model in the file, to chat.")
    flag = "" if config == _USUAL else f" --config {shlex.quote(str(config))}"
    say("\nNext:")
    for step in (*steps, f"toolway check{flag}", f"toolway serve{flag} --dev"):
        say(f"  {step}")
