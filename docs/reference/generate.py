"""Writes the files of this folder from the code: `python docs/reference/generate.py`."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, EnumMeta
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import typer.main
import yaml

from gateway.api.app import ROUTES
from gateway.cli.commands import app
from gateway.cli.schema import schema_text

FOLDER = Path(__file__).parent
COMMAND = "python docs/reference/generate.py"
Schema = dict[str, Any]


def page(title: str, source: str, parts: Iterable[str]) -> str:
    notice = f"*`{COMMAND}` generates this page from {source}. Make changes there.*"
    return "\n\n".join([f"# {title}", notice, *parts]) + "\n"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def code(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def listed(items: Sequence[str], word: str) -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def see(topic: str) -> str:
    return f"See [{topic}.md](../{topic}.md)."


# Settings

SETTINGS_INTRODUCTION = """\
This page lists every key of `toolway.yaml`. [Settings](../topics/settings.md) explains the file, its variables and its
reloading, and [settings.schema.json](settings.schema.json) gives the same keys to an editor.

- A duration is a number of seconds, or has a unit: `500ms`, `10s`, `5m`, `2h`, `30d`, `2w`.
- A size is a number of bytes, or has a unit: `64KB`, `8MB`, `1GB`.
- A rate is a number per `second`, `minute`, `hour` or `day`, as in `60/minute`.
- A path counts from the settings file's folder. A secret is text that is kept out of logs and errors.
- Where a list of plain values is expected, one value will do, except for `mcp.command`.
- The globs of `include` and `exclude` ignore letter case.
- In a key, `NAME` stands for a name that you choose, and `[]` for each item of a list."""

# The page that explains each top-level key that has keys of its own.
TOPICS = {
    "network": "topics/settings",
    "services": "topics/tools",
    "kubernetes": "topics/kubernetes",
    "models": "topics/models",
    "agents": "topics/agents",
    "auth": "topics/security",
    "files": "topics/files",
    "audit": "topics/audit",
    "archive": "topics/audit",
    "mask": "topics/results",
    "mcp": "topics/clients",
    "scripts": "topics/scripts",
    "functions": "topics/extending",
    "webhooks": "topics/approvals",
    "limits": "topics/capacity",
    "budgets": "topics/usage",
}


class Part(NamedTuple):
    """A table of its own, under a top-level key. Any other definition is spelt out where it is used, with dots."""

    under: str
    title: str
    topic: str
    definitions: str
    like: str = ""
    """The definition whose keys are not repeated here."""


KINDS = ("OpenApiService", "McpService", "GrpcService", "KafkaService")
PARTS = [
    Part("services", "OpenAPI services", "topics/openapi", "OpenApiService", like="Service"),
    Part("services", "MCP servers", "topics/mcp-servers", "McpService", like="Service"),
    Part("services", "gRPC servers", "topics/grpc", "GrpcService", like="Service"),
    Part("services", "Kafka services", "topics/kafka", "KafkaService", like="Service"),
    Part("services", "Filters", "topics/tools", "Selector"),
    Part("services", "Tools", "topics/tools", "ToolSettings"),
    Part("services", "Approval rules", "topics/approvals", "ApprovalRule"),
    Part("services", "Paging", "topics/scripts", "Paging"),
    Part("services", "Wait", "topics/jobs", "Wait"),
    Part("services", "Credentials", "topics/settings", "ServiceAuth"),
    Part("services", "OAuth client", "topics/settings", "OAuthClient"),
    Part("services", "Token exchange", "topics/security", "TokenExchange", like="OAuthClient"),
    Part("services", "Tenant entries", "guides/tenants", "OpenApiTenant McpTenant GrpcTenant KafkaTenant"),
    Part("services", "TLS", "topics/settings", "Tls"),
    Part("kubernetes", "Namespaces", "topics/kubernetes", "NamespaceSettings", like="Service"),
    Part("models", "Quirks", "topics/models", "Quirks"),
    Part("agents", "Rules", "topics/agents", "Rule"),
    Part("budgets", "Allowance", "topics/usage", "Allowance"),
]
TITLES = {name: part.title for part in PARTS for name in part.definitions.split()} | {"Service": "services"}
SCHEMA = json.loads(schema_text())
DEFINITIONS = SCHEMA["definitions"]


def shares(definition: Schema, key: str, schema: Schema) -> bool:
    return bool(definition["properties"].get(key, {}).get("description") == schema["description"])


DEFINITIONS["Service"] = {
    "properties": {
        key: schema
        for key, schema in DEFINITIONS[KINDS[0]]["properties"].items()
        if all(shares(DEFINITIONS[kind], key, schema) for kind in KINDS)
    }
}


def name_of(form: Schema) -> str:
    return str(form.get("$ref", "")).rpartition("/")[2]


def forms(schema: Schema) -> list[Schema]:
    """Nearly any value may be a variable or be left empty, so the tables do not say so."""
    return [it for it in schema.get("anyOf", [schema]) if name_of(it) != "variable" and it.get("type") != "null"]


def sections_in(schema: Schema, path: str = "") -> Iterator[tuple[str, str]]:
    for form in forms(schema):
        if "properties" in DEFINITIONS.get(name_of(form), {}):
            yield path, name_of(form)
        elif "items" in form:
            yield from sections_in(form["items"], path + "[]")
        elif "additionalProperties" in form:
            yield from sections_in(form["additionalProperties"], path + ".NAME")


def type_of(schema: Schema) -> str:
    items = [item for form in forms(schema) if "items" in form for item in forms(form["items"])]
    words = [word for form in forms(schema) if form not in items for word in words_for(form)]
    return listed(list(dict.fromkeys(words)), "or")


def words_for(form: Schema) -> list[str]:
    if name := name_of(form):
        plain = "keys" if "properties" in DEFINITIONS[name] else name.replace("url", "URL")
        return [link(TITLES[name]) if name in TITLES else plain]
    if "enum" in form:
        return [code(value) for value in form["enum"]]
    if "items" in form:
        return [f"list of {type_of(form['items'])}"]
    if "additionalProperties" in form:
        return [f"map of {type_of(form['additionalProperties'])}"]
    kind = form.get("type", "anything")
    return [(kind[0] if isinstance(kind, list) else kind).replace("string", "text")]


def default_of(definition: Schema, key: str) -> str:
    if key in definition.get("else", definition).get("required", ()):
        return "required"
    default = definition["properties"][key].get("default", [])
    text = ", ".join(map(code, default if isinstance(default, list) else [default]))
    return text if len(text) < 50 else ""  # The description says what a long one is.


def key_rows(definition: Schema, keys: Iterable[str], prefix: str = "") -> Iterator[tuple[str, ...]]:
    for key in keys:
        schema = definition["properties"][key]
        yield code(prefix + key), type_of(schema), default_of(definition, key), schema["description"]
        for path, name in sections_in(schema, prefix + key):
            if name not in TITLES:
                yield from key_rows(DEFINITIONS[name], DEFINITIONS[name]["properties"], f"{path}.")


def key_table(rows: Iterable[tuple[str, ...]]) -> str:
    return table(("Key", "Type", "Default", "Meaning"), dict.fromkeys(rows))


def part_of_settings(part: Part) -> Iterator[str]:
    definitions = [DEFINITIONS[name] for name in part.definitions.split()]
    like = DEFINITIONS.get(part.like, {"properties": {}})
    lacking = [code(key) for key in like["properties"] if key not in definitions[0]["properties"]]
    but = f", except {listed(lacking, 'and')}" if lacking else ""
    yield f"### {part.title}"
    yield (f"The keys of {link(TITLES[part.like])} apply too{but}. " if part.like else "") + see(part.topic)
    own = [(it, key) for it in definitions for key, schema in it["properties"].items() if not shares(like, key, schema)]
    yield key_table(row for definition, key in own for row in key_rows(definition, [key]))


def settings() -> Iterator[str]:
    keys = SCHEMA["properties"]
    sections = {key: found for key in keys if (found := next(sections_in(keys[key], key), None))}
    yield SETTINGS_INTRODUCTION
    yield "## Top level"
    yield f"The sections are {listed([link(key) for key in sections], 'and')}. The other keys follow."
    yield key_table(key_rows(SCHEMA, [key for key in keys if key not in sections]))
    for key, (path, name) in sections.items():
        definition = DEFINITIONS["Service" if name in KINDS else name]
        yield f"## {key}"
        yield f"{keys[key]['description']} {see(TOPICS[key])}"
        if name in KINDS:
            kinds = listed([link(TITLES[kind]) for kind in KINDS], "and")
            yield f"{kinds} each have a key that says where their tools come from. All four kinds share the keys below."
        yield f"These keys stand under {code(path)}."
        yield key_table(key_rows(definition, definition["properties"]))
        for part in PARTS:
            if part.under == key:
                yield from part_of_settings(part)


# The command line

COMMANDS_INTRODUCTION = """\
`toolway COMMAND --help` prints a command's part of this page, and `toolway --version` prints the version. Results go
to standard output; errors, warnings and logs go to standard error.

| Exit status | Meaning |
|---|---|
| 0 | The work is done, or was accepted with no [job](../topics/jobs.md) to follow. |
| 1 | The service or the source failed, a write's outcome is unknown, or a job was not seen to end. |
| 2 | The arguments or the settings are wrong, or a write was not approved. |
| 130 | The command was interrupted. |

## Sources and settings

A `SOURCE` is a file, a [document's URL or a service's root URL](../topics/openapi.md), or the name of a service in the
[settings](../topics/settings.md). `NAME=SOURCE` names the service: its tools start with `NAME_`, and it keeps what the
settings say about `NAME`. An unnamed source is the service `api`, and its tools have no prefix.

Several commands share these flags."""

COMMAND_TOPICS = {
    "init": "tutorial",
    "tools": "topics/tools",
    "log": "topics/audit",
    "keys": "topics/sidecar",
    "archive": "topics/audit",
    "diff": "topics/changes",
    "erase": "topics/audit",
    "eval": "topics/evaluations",
    "case": "topics/evaluations",
    "sidecar": "topics/sidecar",
    "schema": "topics/settings",
}


def prose(text: str) -> str:
    """A help text as Markdown, with its flags and URLs as code."""
    marked = re.sub(r"`[^`]*`|(--[a-z-]+|https?://\S*\w)", lambda it: code(it[1]) if it[1] else it[0], text)
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in marked.split("\n\n"))


def is_option(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "option")


def placeholder(parameter: Any) -> str:
    kind = parameter.type_descriptor.annotation
    if isinstance(kind, EnumMeta) or get_origin(kind) is Literal:
        return "|".join(get_args(kind) or [member.value for member in kind])
    if parameter.metavar:
        return str(parameter.metavar)
    if is_option(parameter):
        return {int: "N", float: "N", Path: "PATH"}.get(kind, "TEXT")
    return f"{parameter.name.upper().removesuffix('S')}..." if parameter.nargs < 0 else str(parameter.name.upper())


def spelling(parameter: Any) -> str:
    if not is_option(parameter):
        return placeholder(parameter)
    return ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {placeholder(parameter)}")


def flag_row(parameter: Any) -> tuple[str, str, str]:
    text, _, stated = (parameter.help or "").partition(" [default: ")
    value = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
    default = "required" if parameter.required else stated.removesuffix("]") or (code(str(value)) if value else "")
    if is_option(parameter) and parameter.multiple and "Repeatable" not in text:
        text += " Repeatable."
    if parameter.envvar and not parameter.envvar.startswith("TOOLWAY_SIDECAR_"):
        text += f" `{parameter.envvar}` sets it too."
    return code(spelling(parameter)), default, prose(text)


def command_line() -> Iterator[str]:
    commands = typer.main.get_command(app).commands
    head = ("Argument", "Default", "Meaning")
    rows = [flag_row(each) for command in commands.values() for each in command.params if is_option(each)]
    shared = [row for row in dict.fromkeys(rows) if rows.count(row) > 2]
    yield COMMANDS_INTRODUCTION
    yield table(head, shared)
    for name, command in commands.items():
        needed = [each for each in command.params if each.required or not is_option(each)]
        words = [spelling(each) if each.required else f"[{spelling(each)}]" for each in needed]
        yield f"## {name}"
        yield f"```sh\n{' '.join(['toolway', name, *words])}\n```"
        yield prose(inspect.cleandoc(command.help)) + (
            f" {see(COMMAND_TOPICS[name])}" if name in COMMAND_TOPICS else ""
        )
        if own := [row for each in command.params if (row := flag_row(each)) not in shared and "SOURCE" not in row[0]]:
            yield table(head, own)
        if also := [code(each.opts[0]) for each in command.params if flag_row(each) in shared]:
            yield f"The command takes the [shared flags](#sources-and-settings) {listed(also, 'and')}."


# Routes

ROUTES_INTRODUCTION = """\
This page lists the gateway's HTTP routes. A running gateway serves their parameters and bodies at `/openapi.json`, and
[the HTTP API](../topics/api.md) explains how to use them. Errors are RFC 9457 problem documents with a stable `code`,
except where a route's protocol has its own format.

Without `auth` in the settings, the gateway serves loopback only, and asks for no credential. With `auth`, a
[credential](../topics/security.md) is sent as `Authorization: Bearer`, and the last column says who is let in:

- **Anyone** needs no credential.
- **Any caller** has an API key, an OIDC access token or a browser token.
- **No browser token** means an API key or an OIDC access token.
- **Operator** means either of those two, with one of the roles in `auth.operator_roles`.

The roles of an agent, a service or a tool apply as well."""
ACCESS = {"public": "Anyone", "chat": "Any caller", "member": "No browser token", "operator": "Operator"}


def routes() -> Iterator[str]:
    def shape(method: str, path: str) -> tuple[str, str]:
        return method.upper(), re.sub(r"\{\w+\}", "{}", path)

    access = {shape(route.method, route.path): ACCESS[route.access] for route in ROUTES}
    document = yaml.safe_load((FOLDER.parents[1] / "gateway/api/openapi.yaml").read_bytes())
    rows = [
        (
            code(f"{method.upper()} {path}"),
            f"{it['summary']}. {it.get('description', '')}".strip(),
            access[shape(method, path)],
        )
        for path, item in document["paths"].items()
        for method, it in item.items()
        if method != "parameters"
    ]
    yield ROUTES_INTRODUCTION
    yield table(("Route", "Purpose", "Who may call it"), rows)


def files() -> dict[str, str]:
    return {
        "settings.schema.json": schema_text(),
        "settings.md": page("Settings reference", "the docstrings in `gateway/settings/`", settings()),
        "command-line.md": page("Command line", "the commands' help texts", command_line()),
        "routes.md": page("Routes", "`gateway/api/openapi.yaml` and the routes' own access rules", routes()),
    }


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
