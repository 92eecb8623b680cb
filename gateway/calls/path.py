"""Find the tool, validate, bind, authorize, decide on approval, sign and send. Every door comes here."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import discovery
import parsing
from gateway.calls import policy
from gateway.calls.catalog import Entry
from gateway.calls.http import Outgoing
from gateway.calls.registry import Registry
from gateway.calls.signing import Issuer
from gateway.calls.values import Call, Hold, Refusal, Result, Scope, idempotency_key, new_call_id
from gateway.identity import Caller
from gateway.settings.root import Settings
from gateway.settings.services import ApprovalRule
from gateway.text import digest, json_text, shorten


@dataclass(frozen=True)
class Prepared:
    """A valid, permitted call, resolved to the request that it makes."""

    entry: Entry
    scope: Scope
    arguments: Mapping[str, Any]
    """The bound ones included."""
    request: discovery.Request
    rule: ApprovalRule | None

    @property
    def lacks_user_token(self) -> bool:
        return self.entry.service_settings.auth.needs_user_token and not self.scope.caller.has_fresh_token

    @property
    def request_digest(self) -> str:
        request = self.request
        return digest(request.method, request.url, request.headers, hashlib.sha256(request.body).hexdigest())

    @property
    def approval_digest(self) -> str:
        """Changes with the request, the tool, its approval rule or the caller's rights."""
        rule = self.rule or policy.ANY_APPROVER
        rights = sorted(self.scope.caller.roles)
        return digest(self.request_digest, self.entry.tool.fingerprint, rule.roles, rule.second_person, rights)

    def shown_request(self) -> dict[str, Any]:
        headers = dict(self.request.headers)
        body = discovery.decode_reply(headers.get("Content-Type"), self.request.body)
        return {"method": self.request.method, "url": self.request.url, "headers": headers, "body": body}

    def hold(self, seconds: float, warning: str = "") -> Hold:
        rule = self.rule or policy.ANY_APPROVER
        confirm = warning + policy.confirm_sentence(self.entry, self.arguments)
        expires_at = time.time() + seconds
        return Hold(self.approval_digest, confirm, self.shown_request(), expires_at, rule.roles, rule.second_person)


def invalid(error: parsing.InvalidCall) -> Refusal:
    details = {"pointer": error.pointer, "offset": error.offset, "schema": error.schema}
    return Refusal(422, str(error), {name: value for name, value in details.items() if value is not None})


def short_or_full_name(name: str, entries: Iterable[Entry]) -> str:
    """An operator may leave out the service's prefix where only one service has the tool."""
    names = [entry.name for entry in entries if name in (entry.name, entry.tool.short_name)]
    return names[0] if len(names) == 1 else name


def repair_notes(parsed: parsing.Parsed) -> tuple[str, ...]:
    return tuple(f"{repair.pointer or '/'}: {repair.message}" for repair in parsed.repairs[:50])


class CallPath:
    def __init__(
        self,
        registry: Registry,
        issuer: Issuer | None,
        settings: Callable[[], Settings],
        current_rights: Callable[[Caller], Caller | None] = lambda caller: caller,
    ) -> None:
        self._registry = registry
        self._issuer = issuer
        self._settings = settings
        self._current_rights = current_rights

    def offered(self, scope: Scope) -> list[Entry]:
        return [entry for entry in self._registry.catalog.entries.values() if self._permits(scope, entry)]

    def find(self, name: str, scope: Scope) -> Entry:
        entry = self._registry.catalog.entries.get(name)
        if entry is None:
            entries = {entry.name: entry for entry in self.offered(scope)}
            try:
                return entries[parsing.match_name(name, entries)]
            except parsing.InvalidCall as error:
                raise Refusal(404, error.message) from None
        if not self._permits(scope, entry):
            raise Refusal(403, f"This caller may not use {entry.name}.")
        return entry

    def parse(self, entry: Entry, text: str, *, strict: bool = False) -> parsing.Parsed:
        try:
            return entry.schema.parse(text if text.strip() else "{}", strict=strict)
        except parsing.InvalidCall as error:
            raise invalid(error) from None

    def check(self, name: str, text: str, scope: Scope) -> tuple[Call, Prepared | Refusal]:
        """A call whose arguments come whole. Even a refused one is returned, for the log."""
        call = Call(new_call_id(), name, {}, refused_text=shorten(text, 1000))
        try:
            if scope.agent is None and not policy.may_call_directly(self._settings().auth, scope):
                raise Refusal(403, "This caller may not call tools directly: see `auth.direct_call_roles`.")
            entry = self.find(name, scope)
            parsed = self.parse(entry, text)
            call = Call(call.id, entry.name, parsed.value, repairs=repair_notes(parsed))
            return call, self.prepare(entry, parsed.value, scope)
        except Refusal as refusal:
            return call, refusal

    def prepare(self, entry: Entry, arguments: Mapping[str, Any], scope: Scope) -> Prepared:
        """For arguments that have just passed `entry.schema`."""
        policy.check_user_token(entry, scope)
        bound = policy.bound_values(entry, scope)
        try:
            request = entry.tool.request(arguments, bound)
        except discovery.InvalidArgument as error:
            raise Refusal(422, str(error), {"pointer": error.pointer}) from None
        filled = {**arguments, **bound}
        return Prepared(entry, scope, filled, request, policy.approval_rule(entry, filled))

    def prepare_again(self, call: Call, scope: Scope) -> Prepared:
        """A stored call against the catalog, policy and rights as they are now."""
        caller = self._current_rights(scope.caller)
        if caller is None:
            raise Refusal(403, "The caller's access has been withdrawn.")
        scope = replace(scope, caller=caller)
        entry = self.find(call.name, scope)
        return self.prepare(entry, self.parse(entry, json_text(call.arguments), strict=True).value, scope)

    async def send(self, prepared: Prepared, call: Call, run_deadline: float, in_doubt: bool = False) -> Result:
        entry, request, scope, issuer = prepared.entry, prepared.request, prepared.scope, self._issuer
        assert issuer, "a path without an issuer only prepares calls"
        if entry.tool.base_url is None:
            return Result("failed", error=f"The document of {entry.service} names no server: set its base_url.")
        if entry.writes:
            request = replace(request, headers=(*request.headers, ("Idempotency-Key", idempotency_key(call.id))))
        started = time.time()
        deadline = min(started + (entry.settings.timeout or entry.service_settings.timeout), run_deadline)
        claims = issuer.call_claims(entry.service, request, call, scope, deadline)
        outgoing = Outgoing(
            entry,
            request,
            deadline,
            lambda query: issuer.headers(claims, query) + scope.trace.headers(),
            in_doubt,
            scope.caller.token,
        )
        result = await self._registry.sources[entry.service].client.execute(outgoing)
        return replace(result, seconds=time.time() - started)

    def _permits(self, scope: Scope, entry: Entry) -> bool:
        if scope.agent is not None:
            agent = self._settings().agents.get(scope.agent)
            if agent is None or not scope.caller.has_any(agent.roles):
                return False
            if agent.services is not None and entry.service not in agent.services:
                return False
        return policy.may_call(scope.caller, entry)
