"""Approvals asked for by release 0.1.0, whose digests cannot always be made again.

That release read some schemas differently and sorted the keys of a request. Its approvals are therefore judged by
what the approver was shown: the call must still make that request, under the same rule and with the same rights.
"""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from gateway.calls.prepared import Prepared
from gateway.catalog.policy import Hold
from gateway.domain.calls import ApprovalRequest
from gateway.domain.identity import Caller
from gateway.domain.text import digest, json_text
from gateway.settings.root import FUNCTIONS


def still_covers(asked: ApprovalRequest, prepared: Prepared, requester: Caller) -> bool:
    hold = prepared.hold or Hold()
    if (
        asked.edition != 1
        or (asked.roles, asked.second_person) != (hold.roles, hold.second_person)
        or sorted(prepared.scope.caller.roles) != sorted(requester.roles)
    ):
        return False
    if prepared.entry.service == FUNCTIONS:
        return bool(asked.request["url"] == f"/{prepared.entry.tool.short_name}")
    return _in_any_order(asked.request) == _in_any_order(prepared.action.preview())


def _in_any_order(preview: Mapping[str, Any]) -> str:
    address, _, query = preview["url"].partition("?")
    # A multipart boundary is a digest of the parts, and so changes with their order.
    headers = {name: re.sub(r"; boundary=\w+$", "", value) for name, value in preview["headers"].items()}
    body = json.loads(json_text(preview["body"]))
    return digest(preview["method"], address, _pieces(query), headers, _pieces(body) if isinstance(body, str) else body)


def _pieces(text: str) -> list[str]:
    return sorted(re.split(r"[&,{}]", unquote(text)))
