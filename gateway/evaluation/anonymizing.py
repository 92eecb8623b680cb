"""Takes secrets and personal data out of a conversation, and puts in samples that a case can run with. No I/O."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.calls.masks import Masker
from gateway.domain.plans import leaves
from gateway.domain.secrets import PLACEHOLDER, Secrets
from gateway.domain.text import json_text
from gateway.settings.root import Masking

# A call that holds a placeholder is invalid, so none may stay in a message.
_SAMPLES = {
    "email": "masked@example.com",
    "phone": "+1 202 555 0100",
    "card": "4000 0000 0000 0002",
    "chinese_id": "110101190001010006",
}
_SAMPLE_SECRET = "Example-Secret-1"
_MASKED = re.compile(r"\[masked:([\w-]+)\]")
_SECRET_WORD = r"password|passwd|passcode|passphrase|secret|api[ _-]?key|pin|cvv|cvc|otp|(?:access|refresh)[ _-]?token"
_SECRET_KEY = re.compile(rf"(?:(?<![a-z])(?:{_SECRET_WORD})|^token|^authorization|密码|口令)$", re.IGNORECASE)
_ANNOUNCED = re.compile(
    rf"(?:(?<![a-z])(?:{_SECRET_WORD}|token)(?![a-z])|密码|口令|验证码|密钥)"
    r"(?P<link>\s*[:：=是为]\s*|\s+is:?\s+|\s+to\s+|\s*[改设换][成为]\s*|\s*)(?P<value>[!-~]+)",
    re.IGNORECASE,
)
_PIECE = re.compile(r"[A-Za-z]+|[0-9]+|.", re.DOTALL)
_MOST_PIECES = 64


class Anonymizer:
    """For one conversation. Every kind of personal data is masked, whatever the settings mask for the model."""

    def __init__(self, masking: Masking | None, keyed: Secrets, messages: Iterable[str], stored: Any) -> None:
        """`keyed` makes the placeholders of this user's secrets, and `stored` is all the data of their calls."""
        self._masker = Masker(Masking(patterns=masking.patterns if masking else {}))
        wanted, found = set(PLACEHOLDER.findall(json_text(stored))), set(_under_secret_keys(stored))
        for message in messages:
            found.update(_announced(message), _passed_as_secrets(message, keyed, wanted) if wanted else ())
        plain = Secrets("")
        self._secrets = Secrets("", {plain.placeholder(each): each for each in found if not PLACEHOLDER.search(each)})

    def clean(self, value: Any) -> Any:
        return self._with_samples(self._masker.value(self._secrets.scrub(value)))

    def kept(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments that hold nothing to hide. A case leaves the others free."""
        cleaned = self.clean(arguments)
        return {key: value for key, value in arguments.items() if key in cleaned and cleaned[key] == value}

    def _with_samples(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self._with_samples(name): self._with_samples(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._with_samples(item, key) for item in value]
        if _is_secret_field(key, value):
            return _sample_for(str(value))
        if not isinstance(value, str):
            return value
        text = PLACEHOLDER.sub(lambda match: _sample_for(self._secrets.values.get(match[0], "")), value)
        return _MASKED.sub(lambda match: _SAMPLES.get(match[1], f"masked-{match[1]}"), text)


def _sample_for(secret: str) -> str:
    """A PIN stays digits, so that its schema still takes it."""
    return ("8" if set(secret) == {"9"} else "9") * len(secret) if secret.isdecimal() else _SAMPLE_SECRET


def _is_secret_field(key: str, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key)
    return type(value) in (str, int) and value != "" and _SECRET_KEY.search(words) is not None


def _under_secret_keys(stored: Any) -> Iterator[str]:
    return (str(value) for path, value in leaves(stored) if path and _is_secret_field(str(path[-1]), value))


def _announced(message: str) -> Iterator[str]:
    """As in "my PIN is 4821". A plain word counts only after a colon, since "my password is wrong" names none."""
    for match in _ANNOUNCED.finditer(message):
        value = match["value"].strip("\"'`").rstrip(".,;?)\"'`")
        if re.search(r"[0-9@#$%^&*_+=]|.[A-Z]", value) or re.search("[:：=]", match["link"]):
            yield value


def _passed_as_secrets(message: str, keyed: Secrets, placeholders: set[str]) -> Iterator[str]:
    """The values are gone, but a placeholder is a digest, so each part of the message can be tried against it."""
    edges = [0, *(piece.end() for piece in _PIECE.finditer(message))]
    for number, start in enumerate(edges):
        for end in edges[number + 1 : number + 1 + _MOST_PIECES]:
            part = message[start:end]
            is_a_number = part.isdecimal() and len(part) < 100
            if keyed.placeholder(part) in placeholders or (
                is_a_number and keyed.placeholder(int(part)) in placeholders
            ):
                yield part
