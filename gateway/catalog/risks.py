"""Guesses from names and summaries which tools need an operator's thought, and which setting would help. No I/O."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Literal

from pydantic import ValidationError

from discovery.names import folded
from gateway.catalog import risk_words as known
from gateway.catalog.entries import Entry, unknown_arguments
from gateway.catalog.narrowing import ITEM, OTHER
from gateway.catalog.places import is_secret, side_by_side
from gateway.catalog.review import review
from gateway.catalog.risk_words import singular, words_of
from gateway.catalog.shapes import Shape
from gateway.settings.tools import ToolSettings
from gateway.sources.interface import Json, Tool

Kind = Literal["acts", "money", "bulk", "deletes", "powers", "secret", "reads"]
"""The gravest is first."""

LARGE_AMOUNT = 100
_DEEPEST = 3
_PLAIN_NAME = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class Risk:
    """One doubt about a tool."""

    kind: Kind
    reason: str
    setting: Json
    """Keys of the tool's settings that would meet it."""


@dataclass(frozen=True)
class Owner:
    """An argument that seems to say whose data a call is about, and which a model could therefore choose."""

    argument: str
    source: Literal["user", "tenant"]
    tools: int


@dataclass(frozen=True)
class _Wording:
    name: list[str]
    summary: list[str]
    path: list[str]
    ending: list[str]
    """The path's last fixed segment."""

    @classmethod
    def of(cls, tool: Tool) -> "_Wording":
        fixed = [words for part in re.split("[/:#]", re.sub(r"\{[^{}]*\}", "", tool.path)) if (words := words_of(part))]
        # Generators put the method in an id, where it says nothing of what the operation does.
        name = re.sub(r"Using[A-Z]+(_\d+)?$|_(get|post|put|patch)$", "", tool.operation_id or "")
        sentence = re.split(r"[.。,，(（\n]", (tool.summary or tool.description).removeprefix("Deprecated. "))[0]
        summary = [] if sentence.startswith(tool.method) else words_of(sentence[:200])
        # Only a summary's first word is surely a verb in the third person. Elsewhere, "updates" is a plural.
        summary[:1] = [singular(word) for word in summary[:1] if len(summary) > 1 or singular(word) == word]
        return cls(words_of(name), summary, [word for part in fixed for word in part], fixed[-1] if fixed else [])

    @property
    def verbs(self) -> list[str]:
        """What the name, the summary and the path each give as the verb."""
        parts = (self.name, self.summary if self.is_chinese else self.summary[:1], self.ending)
        return [verb for part in parts if (verb := _verb(part))]

    @property
    def is_chinese(self) -> bool:
        """Such a summary is often all that says what the operation does, and its verb may stand anywhere."""
        return not "".join(self.summary).isascii()

    def mention(self, among: frozenset[str], *, in_prose: bool = False) -> str | None:
        """An English summary mentions much in passing, so it counts only with `in_prose`."""
        words = (*self.ending, *self.name, *self.path, *(self.summary if in_prose or self.is_chinese else ()))
        return next((word for word in words if singular(word) in among), None)


def _verb(words: list[str]) -> str | None:
    """An English word that may be a noun counts only at the start."""
    for place, word in enumerate(words):
        if word in known.READS or word in known.ACTS or (word in known.MAY_ACT and not (place and word.isascii())):
            return word
    return None


def risks_of(entry: Entry) -> list[Risk]:
    """The gravest first."""
    tool, wording = entry.tool, _Wording.of(entry.tool)
    found, writes = [], entry.writes
    if not writes and tool.method == "GET" and (verb := _acting_verb(wording)):
        found.append(Risk("acts", f'"{verb}" suggests that it changes something', {"effect": "write"}))
        writes = True
    reading = _reading_verb(wording) if entry.writes and tool.method == "POST" else None
    if writes and not reading:
        found += [risk for risk in [_money(entry, wording) or _loss(tool, wording)] if risk]
    if word := _power(wording, writes and not reading):
        found.append(Risk("powers", f'"{word}" suggests that it is not for every user', {"roles": ["admin"]}))
    if names := _secrets(entry):
        found.append(Risk("secret", f"{', '.join(names)} would be logged and shown", {"secret": names}))
    if reading:
        found.append(Risk("reads", f'"{reading}" suggests that it only reads', {"effect": "read"}))
    return found


def owners(entries: Iterable[Entry]) -> list[Owner]:
    """The most used first."""
    names = (name for entry in entries for name in set(entry.tool.signature.wire_names.values()))
    uses = Counter(filter(_PLAIN_NAME.fullmatch, names))
    ranked = sorted(uses.items(), key=lambda use: (-use[1], use[0]))
    return [Owner(name, kind, count) for name, count in ranked if (kind := _owner_kind(name))]


def _owner_kind(name: str) -> Literal["user", "tenant"] | None:
    plain = folded(re.sub(r"^[Xx]-", "", name))
    return "user" if plain in known.USERS else "tenant" if plain in known.TENANTS else None


def _acting_verb(wording: _Wording) -> str | None:
    verbs = wording.verbs
    names_a_thing = any(
        part[-1] in known.ENDS_A_READ for part in (wording.name, wording.summary, wording.ending) if part
    )
    if not known.READS.isdisjoint(verbs):
        # A name such as `getLogout` has its verb from the method.
        is_just_the_path = wording.name == ["get", *wording.ending] and known.READS.isdisjoint(wording.summary)
        return next((it for it in verbs if it in known.ACTS), None) if is_just_the_path and not names_a_thing else None
    if not names_a_thing:
        return next(iter(verbs), None)
    # "Reset the status" acts, and "cancel history" need not.
    sure = [verb for verb in verbs if verb in known.ACTS or verb in ("update", "set", "change", "更新", "设置")]
    is_a_list = any(part[-1:] in (["list"], ["列表"], ["查询"], ["详情"]) for part in (wording.name, wording.summary))
    leads = any(part[0] in sure for part in (wording.name, wording.summary) if part)
    return sure[0] if leads and not is_a_list else None


def _reading_verb(wording: _Wording) -> str | None:
    """Any word of acting outweighs it, since a write that is taken for a read is never held."""
    said = {*wording.name, *wording.summary, *wording.ending}
    # To get a token is to make one, and a server that downloads keeps what it gets.
    if not said.isdisjoint({*known.ACTS, "token", "令牌", "验证码", "download", "下载"}):
        return None
    if not known.MAY_ACT.isdisjoint(wording.verbs):
        return None
    if not said.isdisjoint(("and", "or", "并", "或")) and not said.isdisjoint(known.MAY_ACT):
        return None
    # A name such as `markRead` or `customerList` may end in a word of reading, and yet write.
    leading = [word for part in (wording.name, wording.summary) for word in part[:1] if word in known.READS]
    final = [part[-1] for part in (wording.name, wording.ending) if part and part[-1] in ("search", "query", "count")]
    chinese = [word for word in wording.summary if not word.isascii() and word in known.READS | {"列表", "详情"}]
    return next(iter([*leading, *final, *chinese]), None)


def _money(entry: Entry, wording: _Wording) -> Risk | None:
    amount = next(_amounts(entry), None)
    if amount and (word := wording.mention(known.MONEY | known.MAY_BE_MONEY, in_prose=True)):
        reason = f'"{word}" and its argument {amount} suggest that it moves money'
        return Risk("money", reason, {"approval": _rules(amount)})
    # A POST to `/refunds/{id}` changes a refund, and makes none.
    made = [] if entry.tool.path.endswith("}") else [singular(word) for word in wording.ending[-1:]]
    word = next(
        (it for it in (*wording.verbs, *made, *wording.summary[-1:] * wording.is_chinese) if it in known.MONEY), None
    )
    if word and entry.tool.method in ("GET", "POST"):
        return Risk("money", f'"{word}" suggests that it moves money', {"approval": [{"roles": ["manager"]}]})
    return None


def _rules(amount: str) -> list[Json]:
    """The last rule holds the smaller amounts, which would otherwise need no approval at all."""
    return [{"when": f"{amount} > {LARGE_AMOUNT}", "roles": ["manager"]}, {}]


def _amounts(entry: Entry) -> Iterator[str]:
    """The spellings of the call's own amount that `toolway check` would accept in a rule. The likeliest is first."""
    top = Shape.of(entry.tool.signature.schema)
    fields = {entry.own_names.get(key, key): top.member(key) for key in _fields(top)}
    fields |= {f"body.{key}": fields["body"].member(key) for key in _fields(top.member("body"))}
    found = []
    for name, shape in fields.items():
        # `amount_to_capture` is an amount too.
        *before, last = list(takewhile(lambda word: word != "to", words_of(name.removeprefix("body.")))) or [""]
        is_plain = name.removeprefix("body.").isidentifier()
        if is_plain and last in known.AMOUNTS and known.OF_THE_WHOLE.issuperset(before):
            inner = [f"{name}.{key}" for key in ("value", "total") if key in _fields(shape)]
            found += inner or [name] * _is_one_of(shape.variants, "number", "integer")
    for amount in sorted(found, key=len):
        try:
            own = ToolSettings.model_validate({"approval": _rules(amount)})
        except ValidationError:
            continue
        findings = review(entry.service_settings, [(entry.tool, own, True)])
        if not any(unknown_arguments(entry.tool, own)) and not any(findings):
            yield amount


def _fields(shape: Shape) -> list[str]:
    return [name for variant in shape.variants for name in variant.get("properties", ())]


def _loss(tool: Tool, wording: _Wording) -> Risk | None:
    verb = next((it for it in wording.verbs if it in known.DELETES), "DELETE" if tool.method == "DELETE" else None)
    of_all = (
        b
        for part in (wording.name, wording.summary)
        for a, b in pairwise(part)
        if a in known.DELETES and b in known.ALL
    )
    # `/batch/v1` is the name of an API.
    word = None if re.search(r"/batch/v\d", tool.path) else wording.mention(known.BULK)
    if word := word or next(of_all, None):
        return Risk("bulk", f'"{word}" suggests that one call changes many records', {"hidden": True})
    if verb:
        return Risk("deletes", f'"{verb}" suggests that data is lost', {"approval": [{"second_person": True}]})
    return None


def _power(wording: _Wording, writes: bool) -> str | None:
    """Reading who has a role is harmless, but reading a credential is not."""
    among = known.CREDENTIALS | (known.POWERS if writes else {"admin"})
    return wording.mention(among)


def _secrets(entry: Entry) -> list[str]:
    """A name in `secret` matches at any depth, so each is given once."""
    signature, names = entry.tool.signature, dict[str, None]()
    for place, forms, _ in side_by_side(signature.schema, signature.schema):
        if len(place) > _DEEPEST:
            break
        if not place or place[-1] in (ITEM, OTHER):
            continue
        name = signature.wire_names.get(place[0], place[0]) if len(place) == 1 else place[-1]
        looks_secret = not known.SECRETS.isdisjoint(words_of(name)[-1:]) and _is_one_of(forms, "integer")
        if looks_secret and not is_secret(entry.secret, place):
            names[name if _PLAIN_NAME.fullmatch(name) else place[-1]] = None
    return [name for name in names if _PLAIN_NAME.fullmatch(name)]


def _is_one_of(forms: list[Json], *others: str) -> bool:
    """Whether a place takes free text, or one of the other types."""
    kinds = (it.get("type") for it in forms if "enum" not in it)
    return any(name in ("string", *others) for kind in kinds for name in (kind if isinstance(kind, list) else [kind]))
