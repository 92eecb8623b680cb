"""The text of the settings file that `toolway init` writes. No I/O.

A remark is `# text`, and a setting that is turned off is `#key: value`, whole on one line.
"""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from discovery import SecurityScheme, Skipped
from gateway.catalog.risks import LARGE_AMOUNT, Kind, Owner, Risk
from gateway.domain.text import shorten
from gateway.sources.interface import Json, Tool

MOST_LISTED = 10
SCHEMA_FILE = "toolway.schema.json"
_WIDTH = 118
_BARE = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)\Z)(\.\.?/)*[A-Za-z_][A-Za-z0-9_./-]*")
_EXAMPLE_MODEL = {"url": "http://127.0.0.1:11434/v1", "name": "qwen3"}

GROUPS: dict[Kind, tuple[str, str]] = {
    "acts": (
        "GETs that seem to act",
        "A GET runs with no approval, so these are set to count as writes. Delete the entry of any that only reads.",
    ),
    "money": (
        "Operations that seem to move money",
        f"These rules ask for a manager. Where there is an amount, choose your own limit in place of {LARGE_AMOUNT}, "
        "in the service's unit. Keep the closing {}: without it, a smaller amount would need no approval at all.",
    ),
    "bulk": ("Bulk changes", "`hidden` takes a tool away from everyone."),
    "deletes": ("Deletions", "With `second_person`, the user who asked cannot be the one who approves."),
    "powers": ("Administration, permissions and credentials", "With `roles`, other users are not offered the tool."),
    "secret": ("Arguments that look secret", "`secret` keeps a value out of the log and off the approval card."),
    "reads": (
        "POSTs that seem only to read",
        "Each waits for approval, as a write. Turn a line on only if you know that the operation changes nothing.",
    ),
}


@dataclass(frozen=True)
class Draft:
    """What is known of a service. The texts in `service` and `model` are as the settings spell them."""

    name: str
    title: str
    service: Json
    model: Json
    guessed_address: str | None
    """A `base_url` to suggest, if the document names no host."""
    schemes: Mapping[str, SecurityScheme]
    risky: Sequence[tuple[Tool, Sequence[Risk]]]
    owners: Sequence[Owner]
    skipped: Sequence[Skipped]

    def group(self, kind: Kind) -> list[tuple[Tool, Sequence[Risk]]]:
        """A tool can have only one entry, so it stands under its gravest risk."""
        return [(tool, risks) for tool, risks in self.risky if risks[0].kind == kind]


def variable(*parts: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", "_".join(parts))).upper()


def settings_text(draft: Draft, most: int | None = MOST_LISTED) -> str:
    """`most` caps each list of suggestions, but never what is turned on."""
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        *_quote(f"Toolway's settings for {draft.title or draft.name}"),
        *_remark("To turn a suggestion on, delete the # that touches it. Then run `toolway check`."),
        "",
        "services:",
        f"  {_yaml(draft.name)}:",
        *_indented(4, _service(draft, most)),
        "",
        "models:",
        *_indented(2, _model(draft.model)),
        "",
        *_remark("The origins of the pages that may show the chat widget."),
        _off("cors_origins", ["http://127.0.0.1:3000"]),
        "",
        *_remark("With no `auth`, the gateway serves this machine only, and trusts all of it. With this key, your"),
        *_remark("backend can get a browser token for each of its users."),
        _off("auth", {"api_keys": [{"key": "${BACKEND_KEY}", "user": "backend", "act_for_users": True}]}),
    ]
    return "\n".join(lines) + "\n"


def _service(draft: Draft, most: int | None) -> Iterator[str]:
    for key, value in draft.service.items():
        yield _on(key, value) + ("    # Nothing is put before the tools' names." if key == "prefix" else "")
    if draft.guessed_address:
        yield from _remark("The document names no host, so no call can be sent until you give the address here.")
        yield _off("base_url", draft.guessed_address)
    if choices := list(_credentials(draft)):
        yield ""
        yield from _remark("The document asks for credentials. Turn on one line, and set its environment variables.")
        yield from (_off("auth", choice) for choice in choices)
    if draft.owners:
        yield ""
        yield from _remark(
            "These arguments seem to say whose data a call is about, and the model may put anyone there. "
            "A bound argument is hidden from the model, and filled in from the caller's identity."
        )
        yield "bind:"
        for owner in draft.owners[:most]:
            yield f"  {_off(owner.argument, owner.source)}    # In {owner.tools} of the tools."
        yield from _indented(2, _rest(draft.owners, most))
    yield ""
    yield from _remark("Reads run at once, and every write waits for its user's approval.")
    if draft.risky:
        yield from _remark("The risks below are guessed from names and summaries, so some may be wrong or missing.")
        yield from _remark("Users get their roles through `auth`, at the end of this file.")
    yield "tools:"
    for kind in get_args(Kind):
        yield from _indented(2, _group(kind, draft.group(kind), None if kind == "acts" else most))
    if draft.skipped:
        yield ""
        yield from _remark("These operations did not become tools. Mend the document, or correct it with `overlays`.")
        for operation in draft.skipped[:most]:
            yield from _quote(f"- {operation.method} {operation.path}: {operation.reason}", 240)
        yield from _rest(draft.skipped, most)


def _group(kind: Kind, tools: Sequence[tuple[Tool, Sequence[Risk]]], most: int | None) -> Iterator[str]:
    if not tools:
        return
    title, advice = GROUPS[kind]
    yield ""
    yield f"# ---- {title} ({len(tools)}) ----"
    yield from _remark(advice)
    for tool, risks in tools[:most]:
        yield ""
        yield from _quote(f"{tool.route}: {tool.summary}" if tool.summary else tool.route)
        yield from (line for risk in risks for line in _quote(f"- {risk.reason}"))
        settings = {key: value for risk in risks for key, value in risk.setting.items()}
        if kind == "acts":
            yield f"{_yaml(tool.short_name)}:"
            yield from (f"  {(_on if key == 'effect' else _off)(key, value)}" for key, value in settings.items())
        else:
            yield _off(tool.short_name, settings)
    if rest := list(_rest(tools, most)):
        yield from ("", *rest)


def _rest(listed: Sequence[object], most: int | None) -> Iterator[str]:
    if most is not None and len(listed) > most:
        yield from _remark(f"Left out here: {len(listed) - most} more. `toolway init --all` lists every one.")


def _credentials(draft: Draft) -> Iterator[Json]:
    def secret(*parts: str) -> str:
        return f"${{{variable(draft.name, *parts)}}}"

    kinds = {scheme.kind for scheme in draft.schemes.values()}
    keys = [name for name, scheme in draft.schemes.items() if scheme.kind == "api_key"]
    if kinds & {"bearer", "oauth2"}:
        yield {"bearer": secret("token")}
    if len(keys) == 1:
        yield {"api_key": secret("api_key")}
    elif keys:
        yield {"schemes": {name: secret(name if name.isascii() else f"key_{n}") for n, name in enumerate(keys, 1)}}
    if "basic" in kinds:
        yield {"basic": {"username": secret("user"), "password": secret("password")}}
    if any(scheme.token_url for scheme in draft.schemes.values()):
        # The operator says where the client's secret goes, and the document does not.
        yield {"oauth2": {key: secret(key) for key in ("token_url", "client_id", "client_secret")}}


def _model(model: Json) -> Iterator[str]:
    yield from _remark("Add `context_window` if the model takes more or fewer than 8192 tokens.")
    if model:
        yield _on("default", model)
    else:
        yield from _remark('Chat needs a model. This one is on Ollama; a hosted one also needs key: "${MODEL_KEY}".')
        yield _off("default", _EXAMPLE_MODEL)


def _on(key: str, value: Any) -> str:
    return f"{_yaml(key)}: {_yaml(value)}"


def _off(key: str, value: Any) -> str:
    return f"#{_on(key, value)}"


def _yaml(value: Any) -> str:
    """On one line, whatever the value holds."""
    if isinstance(value, dict):
        return f"{{{', '.join(_on(key, item) for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, str) and _BARE.fullmatch(value):
        return value
    return _visible(json.dumps(value, ensure_ascii=False))


def _visible(text: str) -> str:
    """YAML has more line breaks than JSON, and refuses control characters even in a comment."""
    return "".join(
        it if it.isprintable() else f"\\u{ord(it):04x}" if it <= "\uffff" else f"\\U{ord(it):08x}" for it in text
    )


def _remark(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, _WIDTH - 8)]


def _quote(text: str, limit: int = _WIDTH) -> list[str]:
    """A remark with a document's words. It is never wrapped, since editors obey some comments by how they begin."""
    return [f"# {_visible(shorten(' '.join(text.split()), limit))}"]


def _indented(spaces: int, lines: Iterator[str]) -> Iterator[str]:
    return (" " * spaces + line if line else "" for line in lines)
