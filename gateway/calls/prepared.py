"""What the first half of the pipeline hands to the second, and what an approver is shown of it. No I/O."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import discovery
from gateway.calls import references
from gateway.catalog import policy
from gateway.catalog.entries import Entry
from gateway.catalog.policy import Hold
from gateway.domain.calls import ApprovalRequest, Call, Scope
from gateway.domain.files import File
from gateway.domain.plans import Reference
from gateway.domain.secrets import Secrets, scrubbed
from gateway.domain.text import digest
from gateway.sources.interface import Action, Json


@dataclass(frozen=True)
class Prepared:
    """A valid, permitted call, resolved to the action that it takes."""

    entry: Entry
    scope: Scope
    arguments: Mapping[str, Any]
    """They include the bound arguments and the defaults that are sent. Secret values are placeholders."""
    action: Action
    """It has the secret values, so `digest` and `preview` here are the ones to store and show."""
    hold: Hold | None
    """What the policy asks of an approver, if it asks for one."""
    lacks_files: bool = False
    """The arguments name files that `complete` has yet to look up."""
    by_link: bool = False
    """The action follows a link from an earlier page."""
    is_poll: bool = False
    """It asks after a job, so it is never cached and begins no job of its own."""
    references: tuple[Reference, ...] = ()
    """While it has any, labels stand in for their values, and the action can be shown but not sent."""
    secrets: Secrets | None = None
    shown: Action | None = None
    """If it has secrets, the same action with their placeholders."""

    @property
    def digest(self) -> str:
        return self.secrets.digest(self.action.digest) if self.secrets else self.action.digest

    def preview(self) -> Json:
        preview = references.readable((self.shown or self.action).preview(), self.references)
        for placeholder in self.secrets.values if self.secrets else ():
            preview = preview | {"url": preview["url"].replace(quote(placeholder, safe=""), placeholder)}
        return preview

    @property
    def is_plain_read(self) -> bool:
        return not self.entry.writes and self.hold is None

    @property
    def lacks_user_token(self) -> bool:
        needs_one = self.entry.service_settings.auth.needs_user_token and not self.scope.stand_in
        return needs_one and not self.scope.caller.has_fresh_token

    @property
    def approval_digest(self) -> str:
        """Changes with the action, the tool, its approval rule, the caller's rights or whose credentials are sent."""
        hold = self.hold or Hold()
        rights = sorted(self.scope.caller.roles)
        tool = self.entry.tool.fingerprint
        tenant = [self.entry.instance.tenant] if self.entry.instance else []
        return digest(self.digest, tool, hold.roles, hold.second_person, rights, *self.references, *tenant)

    def approval_request(self, seconds: float, warning: str = "") -> ApprovalRequest:
        """It lasts for `seconds`, unless its rule says otherwise."""
        hold, now = self.hold or Hold(), time.time()
        return ApprovalRequest(
            self.approval_digest,
            warning + policy.confirm_sentence(self.entry, self.arguments),
            self.preview(),
            now + (hold.expires or seconds),
            hold.roles,
            hold.second_person,
            edition=2,
            asked_at=now,
            rule=scrubbed(hold.rule, self.secrets) or None,
        )


def with_placeholders(
    prepared: Prepared, call: Call, known: Secrets, bound: dict[str, Any], files: Mapping[str, File]
) -> Prepared:
    """Adds the action to show. It is made from the placeholders, so no encoding of a secret value can be in it."""
    tool = prepared.entry.tool
    hidden = {name: known.placeholder(bound[name]) for name in prepared.entry.secret.bound}
    known = Secrets(known.salt, known.values | {placeholder: bound[name] for name, placeholder in hidden.items()})
    arguments = references.standing_in(call.arguments, call.references)
    filled = {**tool.signature.with_defaults(arguments), **bound, **hidden}
    try:
        shown = tool.prepare(arguments, bound | hidden, files)
    except discovery.InvalidArgument:
        shown = references.Outline(tool, filled)
    return replace(prepared, arguments=filled, secrets=known, shown=shown)
