"""Taking credentials out of replies. Services echo them in errors and links, which would carry them to the model."""

from collections.abc import Mapping, Sequence
from typing import Any

from multidict import CIMultiDict

MARK = "[redacted]"
_SHORTEST_SECRET = 8


def redacted(body: bytes, secrets: Sequence[str], *, same_size: bool = False) -> bytes:
    """`same_size` is for a format that states the length of each part."""
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            mark, size = MARK.encode(), len(secret.encode())
            body = body.replace(secret.encode(), mark.ljust(size, b"*")[:size] if same_size else mark)
    return body


def redacted_text(text: str, secrets: Sequence[str]) -> str:
    return redacted(text.encode(errors="replace"), secrets).decode()


def redacted_headers(headers: Mapping[str, str], secrets: Sequence[str]) -> Mapping[str, str]:
    """The same object if no header holds a secret."""
    values = "\n".join(headers.values())
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET and secret in values:
            headers = CIMultiDict((name, value.replace(secret, MARK)) for name, value in headers.items())
    return headers


def redacted_json(value: Any, secrets: Sequence[str]) -> Any:
    """For parsed JSON, whose text has many ways to spell one secret. Objects and lists are changed in place."""
    root = [value]
    holders: list[Any] = [root]
    for holder in holders:
        for key, member in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if isinstance(member, dict | list):
                holders.append(member)
            elif isinstance(member, str) and any(secret in member for secret in secrets):
                holder[key] = redacted_text(member, secrets)
            if isinstance(key, str) and any(secret in key for secret in secrets):
                holder[redacted_text(key, secrets)] = holder.pop(key)
    return root[0]
