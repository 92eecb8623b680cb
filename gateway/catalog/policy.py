"""Who may call a tool, what is filled in for them, and when a person must approve. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gateway.catalog.entries import Entry
from gateway.domain.calls import ApprovalRequest, CallRejected, Decision, Scope
from gateway.domain.identity import Caller, claim
from gateway.domain.text import json_text, shorten
from gateway.settings import conditions, templates
from gateway.settings.agents import AgentSettings
from gateway.settings.auth import AuthSettings
from gateway.settings.comparisons import Unjudged
from gateway.settings.root import Settings
from gateway.settings.services import Constant
from gateway.settings.tools import ApprovalRule


@dataclass(frozen=True, slots=True)
class Allow:
    """The call may be sent now."""


@dataclass(frozen=True, slots=True)
class Hold:
    """The call must wait for a person: one with any of `roles`, and with `second_person` not its requester."""

    roles: tuple[str, ...] = ()
    second_person: bool = False
    expires: float | None = None
    rule: str = ""
    """For the approver: the part of the settings that asks for them."""


@dataclass(frozen=True, slots=True)
class Deny:
    """The call must not be sent."""

    reason: str


def decide(
    entry: Entry, scope: Scope, arguments: Mapping[str, Any], ask: conditions.Ask | None = None
) -> Allow | Hold | Deny:
    """For a tool that the caller may use, with the bound arguments filled in.

    Without `ask`, a rule that needs a total or the user's words cannot be judged, and so holds the call.
    """
    auth, approval = entry.service_settings.auth, entry.approval
    if auth.needs_user_token and scope.caller.kind != "oidc":
        return Deny(f"{entry.name} needs the user's own access token, and this caller did not sign in with one.")
    if auth.forward_user_token and scope.door == "mcp":
        return Deny(f"{entry.name} forwards the user's token, which is never done for an MCP client.")
    if isinstance(approval, str):
        holds = approval == "always" or (approval == "writes" and entry.writes)
        return Hold(rule=f"approval: {approval}") if holds else Allow()
    applying = list(_possible_rules(approval, template_values(entry, arguments), ask))
    if not applying:
        return Allow()
    possible = [rule for rule, _ in applying]
    # A value that cannot be judged must not win an easier approver than a later rule would ask for.
    roles = next((rule.roles for rule in possible if rule.roles), ())
    second_person = any(rule.second_person for rule in possible)
    # Without roles of its own, the second person is someone who could make the call too.
    peers = (entry.settings.roles or entry.service_settings.roles) if second_person else ()
    expires = min((rule.expires for rule in possible if rule.expires), default=None)
    return Hold(roles or peers, second_person, expires, "; ".join(why for _, why in applying))


def may_use(settings: Settings, scope: Scope, entry: Entry) -> bool:
    if not entry.serves(scope.caller.tenant):
        return False
    if scope.agent is not None:
        agent = settings.agents.get(scope.agent)
        if agent is None or not scope.caller.has_any(agent.roles) or not agent_has(agent, entry):
            return False
    return scope.caller.has_any(entry.service_settings.roles) and scope.caller.has_any(entry.settings.roles)


def agent_has(agent: AgentSettings, entry: Entry) -> bool:
    if agent.services is not None and entry.service not in agent.services:
        return False
    return agent.tools is None or any(map(entry.is_named, agent.tools))


def remembers(agent: AgentSettings, caller: Caller) -> bool:
    """A guest has a new name with each token, and so could never see or delete a fact again.

    A backend that names no user speaks for many people, who must not read each other's facts.
    """
    return agent.user_memory and not caller.is_guest and not caller.is_bare_backend


def may_call_directly(auth: AuthSettings | None, scope: Scope) -> bool:
    """Without an agent, there is no prompt between the caller and the tools."""
    caller = scope.caller
    if caller.kind == "browser":
        return False
    if auth and auth.direct_call_roles and caller.kind != "local":
        return caller.has_any(auth.direct_call_roles)
    return caller.kind != "oidc" or scope.door == "mcp"


def bound_values(entry: Entry, scope: Scope) -> dict[str, Any]:
    context = {
        "user": scope.caller.user,
        "tenant": scope.caller.tenant,
        "agent": scope.agent,
        "conversation": scope.conversation,
    }
    values = {}
    for name in entry.tool.signature.bound:
        source = entry.service_settings.bind[name]
        if isinstance(source, Constant):
            values[name] = source.value
            continue
        value = context[source] if source in context else claim(scope.caller.claims, source[len("claims.") :])
        if value is None or value == "":
            raise CallRejected(403, f"{entry.name} needs the caller's {source}, and this caller has none")
        values[name] = value
    return values


def template_values(entry: Entry, arguments: Mapping[str, Any]) -> dict[str, Any]:
    named = {**arguments, **{name: arguments[key] for key, name in entry.own_names.items() if key in arguments}}
    return {"arguments": named, **named}


def is_open_read(entry: Entry, called: Entry) -> bool:
    """Whether a link in the reply of `called` may be followed to `entry` without bypassing any of its policy."""
    unasked = entry.approval in ("writes", "never")
    whole = entry.settings.fields in ((), called.settings.fields) and not entry.tool.signature.bound
    return entry.service == called.service and not entry.writes and unasked and whole


def may_write_unasked(entry: Entry) -> bool:
    policy = entry.approval
    return entry.writes and (policy == "never" if isinstance(policy, str) else all(rule.when for rule in policy))


def _possible_rules(
    rules: Iterable[ApprovalRule], values: Mapping[str, Any], ask: conditions.Ask | None
) -> Iterator[tuple[ApprovalRule, str]]:
    """The first rule that holds, and those before it that cannot be judged, each with the reason for the approver."""
    for rule in rules:
        try:
            if rule.when is None or conditions.holds(rule.when, values, ask=ask):
                yield rule, rule.when or "a rule for every call"
                return
        except Unjudged as unjudged:
            # A refund with no amount may be the largest of all: what cannot be judged is held.
            yield rule, f"{rule.when} (cannot be judged: {unjudged})"


def confirm_sentence(entry: Entry, arguments: Mapping[str, Any]) -> str:
    if entry.settings.confirm:
        try:
            return templates.render(entry.settings.confirm, template_values(entry, arguments))
        except templates.TemplateFailed:
            pass  # The plain sentence below still lets a person decide.
    shown = {entry.own_names.get(key, key): value for key, value in arguments.items()}
    return f"Run {entry.name} with {shorten(json_text(shown), 500)}?"


def may_see(caller: Caller, requester: Caller, hold: ApprovalRequest) -> bool:
    """Whether a held call exists for this caller: it is theirs, or the policy makes them its approver."""
    if caller.tenant != requester.tenant:
        return False
    if is_requester(caller, requester):
        return True
    for_others = caller.kind != "browser" or caller.approves_for_others
    return for_others and caller.has_any(hold.roles) and bool(hold.roles or hold.second_person)


def why_not_approver(caller: Caller, requester: Caller, hold: ApprovalRequest) -> str | None:
    """Why a caller who can see a held call may not approve it."""
    # A browser's user approves what they asked for themselves, but a key cannot mint itself an approver.
    if not caller.can_approve and not caller.kind == requester.kind == "browser":
        return "This API key may not approve calls: it needs `approve: true`."
    if not caller.has_any(hold.roles):
        return f"Approving this call needs the role {' or '.join(hold.roles)}."
    if hold.undo and not caller.has_any(hold.undo.roles):
        return f"Approving this call covers its undo, which needs the role {' or '.join(hold.undo.roles)}."
    if hold.second_person and is_requester(caller, requester):
        return "This call must be approved by someone other than the person who asked for it."
    return None


def waits_for_another(requester: Caller, hold: ApprovalRequest) -> bool:
    """Whether the policy names an approver, and the requester cannot be that."""
    return bool(hold.roles or hold.second_person) and why_not_approver(requester, requester, hold) is not None


def covers(asked: ApprovalRequest | None, decision: Decision | None, hold: Hold | None) -> bool:
    """Whether an approval that was given before all values were known meets the rule that applies to them."""
    if hold is None or asked is None or decision is None:
        return hold is None
    has_role = not hold.roles or not set(hold.roles).isdisjoint(decision.roles)
    return has_role and (asked.second_person or not hold.second_person)


def is_requester(caller: Caller, requester: Caller) -> bool:
    """A backend that names no user stands for whichever user it made the request for."""
    return caller.is_same_user(requester) or (caller.acts_for_users and caller.key_id == requester.key_id)
