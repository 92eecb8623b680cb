"""W3C trace context."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

_PARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-([0-9a-f]{2})")


@dataclass(frozen=True, slots=True)
class Trace:
    id: str
    flags: str = "01"
    state: str = ""

    def parent(self) -> str:
        """A `traceparent` value for one more hop."""
        return f"00-{self.id}-{secrets.token_hex(8)}-{self.flags}"

    def headers(self) -> list[tuple[str, str]]:
        headers = [("traceparent", self.parent()), ("X-Trace-ID", self.id)]
        return [*headers, ("tracestate", self.state)] if self.state else headers


def new_trace() -> Trace:
    return Trace(secrets.token_hex(16))


def continue_trace(headers: Mapping[str, str]) -> Trace:
    match = _PARENT.fullmatch(headers.get("traceparent", ""))
    if not match:
        return new_trace()
    state = headers.get("tracestate", "")
    return Trace(match[1], match[2], state if re.fullmatch(r"[ -~]{0,512}", state) else "")
