"""Names for tools and keys for arguments, in the alphabet that every model API accepts."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from discovery.pacing import paced

MAX_NAME = 64
SAFE_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")

_WORD_EDGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])")
_SIGNS = (("<=", "_lte_"), (">=", "_gte_"), ("!=", "_ne_"), ("<", "_lt_"), (">", "_gt_"))
_ANY_METHOD = "(?:get|put|post|delete|options|head|patch|trace)"
_ENDS_IN_METHOD = re.compile(rf"(.+)_{_ANY_METHOD}")


def snake_case(words: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", _WORD_EDGE.sub("_", words).lower()).strip("_")


def tool_names(operations: Sequence[tuple[str | None, str, str]], prefix: str) -> list[str]:
    """A name without the prefix for each (operation id, method, path), whatever their order."""
    room = MAX_NAME - len(prefix)
    stems = [_stem(*operation, room) for operation in paced(operations)]
    uses = Counter(stems)
    return [
        _hashed(stem, f"{method} {path}", room) if uses[stem] > 1 or len(stem) > room else stem
        for stem, (_, method, path) in zip(stems, operations, strict=True)
    ]


def _stem(operation_id: str | None, method: str, path: str, room: int) -> str:
    name = operation_id or ""
    if found := _ENDS_IN_METHOD.fullmatch(name):
        appended = re.sub(r"\W", "_", path)
        if found[1].endswith(appended) and found[1] != appended:
            name = found[1].removesuffix(appended)
    if name.isascii() and not re.search(r"_\d{1,3}$", operation_id or "") and (stem := snake_case(name)):
        return f"_{stem}" if stem[0].isdigit() else stem
    stem = snake_case(f"{method.lower()} {path}")
    return stem if path.isascii() else _hashed(stem, f"{method} {path}", room)


def plain_key(name: str) -> str:
    """The key that a wire name gets when nothing else wants it."""
    if SAFE_KEY.fullmatch(name):
        return name
    key = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    loses_letters = any(char.isalnum() and not char.isascii() for char in key)
    for sign, word in _SIGNS:
        key = key.replace(sign, word.replace("_", " "))
    key = "_".join(re.findall(r"[A-Za-z0-9_]+", key))
    key = f"_{key}" if key[:1].isdigit() else key
    return _hashed(key or "arg", name, MAX_NAME) if loses_letters or not 0 < len(key) <= MAX_NAME else key


def argument_keys(arguments: Sequence[tuple[str, str]]) -> list[str]:
    """A distinct key for each (location, wire name). Of equal names, the first keeps its key."""
    keys, seen = [], set()
    for location, name in arguments:
        keys.append(plain_key(f"{plain_key(name)}_{location}" if name in seen else name))
        seen.add(name)
    uses = Counter(keys)
    return [
        key if uses[key] == 1 or key == name else _hashed(key, f"{location} {name}", MAX_NAME)
        for key, (location, name) in zip(keys, arguments, strict=True)
    ]


def folded(name: str) -> str:
    """What is left of a name for a server that ignores case and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).upper().casefold()))


def _hashed(stem: str, identity: str, room: int) -> str:
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:8]
    return f"{stem[: room - 9].rstrip('_')}_{digest}"
