"""Rules: the part of planning that needs no model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gateway.calls import references
from gateway.calls.pipeline import Pipeline
from gateway.calls.planning import PlanDraft, StepRejected
from gateway.catalog.entries import Catalog, Entry
from gateway.catalog.policy import agent_has
from gateway.catalog.tools import short_or_full_name
from gateway.domain.calls import Call, Scope
from gateway.domain.errors import Problem
from gateway.domain.plans import Path, Reference
from gateway.domain.secrets import joined, scrubbed
from gateway.domain.text import json_text, shorten
from gateway.domain.user_memory import FORGET, REMEMBER
from gateway.runs import events as ev
from gateway.runs.events import RuleMatch
from gateway.runs.phrases import phrase
from gateway.runs.reports import decision_sentences, plans_in
from gateway.runs.state import Step
from gateway.settings import templates
from gateway.settings.agents import AgentSettings, Rule
from gateway.settings.root import Settings
from gateway.sources.builtins import CODE


def match_rule(rules: Sequence[Rule], message: str) -> tuple[Rule, dict[str, str]] | None:
    """The whole message must match: "don't cancel order 42" contains a request that it is not."""
    message = message.strip()
    for rule in rules:
        for text in (message.rstrip(".!?。！？ "), message):
            if match := re.fullmatch(rule.pattern, text, re.IGNORECASE):
                return rule, {name: _ascii_number(part) for name, part in match.groupdict().items() if part is not None}
    return None


def _ascii_number(text: str) -> str:
    """A pattern's digits include the full-width ones of Chinese keyboards, which no service takes."""
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text) if re.fullmatch(r"[\d.-]+", text) else text


def unknown_tools(settings: Settings, catalog: Catalog) -> Iterator[str]:
    """Faults for tools that an agent names and does not have. A service that has not been read may yet bring them."""
    for name, agent in settings.agents.items():
        services = {*settings.services, *catalog.services} if agent.services is None else agent.services
        if all(service in catalog.services for service in services):
            entries = {key: entry for key, entry in catalog.entries.items() if agent_has(agent, entry)}
            for pattern in agent.tools or ():
                if not any(entry.is_named(pattern) for entry in entries.values()):
                    yield f"agents.{name}.tools: {pattern!r} matches no tool of the agent's services"
            for index, rule in enumerate(agent.rules):
                yield from (f"agents.{name}.rules.{index}.{fault}" for fault in _misfits(rule, agent, entries))


def _misfits(rule: Rule, agent: AgentSettings, entries: Mapping[str, Entry]) -> Iterator[str]:
    named = {f"steps.{number}.tool": step.tool for number, step in enumerate(rule.steps)}
    if rule.tool and not (rule.tool == CODE and agent.code):
        named["tool"] = rule.tool
    if agent.user_memory:
        named = {place: tool for place, tool in named.items() if tool not in (REMEMBER, FORGET)}
    found = {place: entries.get(short_or_full_name(tool, entries.values())) for place, tool in named.items()}
    yield from (f"{place}: {named[place]!r} is not one of the agent's tools" for place, it in found.items() if not it)
    writes = [(place, entry) for place, entry in found.items() if entry and entry.writes]
    for place, entry in writes[:-1] if rule.atomic else ():
        if not entry.settings.undo:
            yield f"{place}: {entry.name} has no `undo`, which each write of an atomic rule needs, except the last"


async def plan_events(
    pipeline: Pipeline, scope: Scope, rule: Rule, match: RuleMatch, context: Mapping[str, Any]
) -> list[ev.Event]:
    """The events for a rule with `steps`: its plan, or else the step that was rejected."""
    draft, known, names = PlanDraft(pipeline, scope), {**context, **match.groups}, dict[str, str]()
    unmatched = re.compile(rule.pattern).groupindex.keys() - match.groups.keys()

    def defer(path: Path, template: str) -> Reference | None:
        used = templates.variables_in(template)
        needed = {name: names[name] for name in sorted(used & names.keys())}
        values = {name: known[name] for name in sorted(used & known.keys())}
        return Reference(path, template, template=template, names=needed, values=values) if needed else None

    try:
        for step in rule.steps:
            name = short_or_full_name(step.tool, pipeline.tools.usable(scope).values())
            given = {key: it for key, it in step.arguments.items() if not _is_blank(it, unmatched, known)}
            with draft.blaming(name):
                arguments, waiting = references.from_templates(given, known, defer)
            call = await draft.add(name, arguments, waiting)
            names |= {step.name: call.id} if step.name else {}
        await draft.count(paid=1)
        # Groups are always text, so reading "42" as a number is no repair worth reporting.
        calls = tuple(replace(call, repairs=()) for call in draft.finish(rule.atomic))
    except StepRejected as rejection:
        return [
            ev.Requested((rejection.call,), without_secrets(match, [*draft.steps, rejection.call])),
            ev.Finished(rejection.call.id, rejection.result),
        ]
    except Problem as problem:
        return [ev.Drafted(problem.detail, "gateway", "refused")]
    return [ev.Requested(calls, without_secrets(replace(match, names=names), calls))]


def without_secrets(match: RuleMatch, calls: Sequence[Call]) -> RuleMatch:
    """So that neither the rule's reply nor what it remembers repeats a group that became a secret argument."""
    return replace(match, groups=scrubbed(match.groups, joined(call.secrets for call in calls)))


def _is_blank(template: object, unmatched: set[str], known: Mapping[str, Any]) -> bool:
    """Whether it stands for an optional group that did not match."""
    used = templates.variables_in(template)
    return isinstance(template, str) and bool(used) and used <= unmatched and not templates.render(template, known)


def arguments_text(rule: Rule, groups: Mapping[str, str], context: Mapping[str, Any]) -> str:
    if rule.arguments is None:
        return json_text(groups)
    filled = _fill(rule.arguments, {**context, **groups})
    # A template that comes out empty stands for an optional group that did not match.
    return json_text({name: value for name, value in filled.items() if value != "" or not rule.arguments[name]})


def _fill(value: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {name: _fill(item, values) for name, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, values) for item in value]
    return templates.render(value, values) if isinstance(value, str) else value


def reply(match: RuleMatch, step: Step, message: str, context: Mapping[str, Any]) -> str:
    """The answer after a rule's calls. The rule's template speaks of success, so it is used only if all are done."""
    call, result = step.own_calls[-1], step.own_calls[-1].result
    assert result
    others_denied = [
        it for it in step.calls if it.outcome == "denied" and it.decision and it.decision.by != context["user"]
    ]
    denials = list(decision_sentences(others_denied, message))
    if plans := [plan for plan in plans_in(step.calls) if plan.is_job and list(plan.numbers) != ["done"]]:
        stop = plans[0].stopped_at
        if stop is None:
            return " ".join([*denials, plans[0].sentences(message)])
        # A notice says which steps of a stopped plan stand, so the reply only says why it stopped.
        if stop.outcome == "denied" and denials:
            return " ".join(denials)
        if stop.outcome == "denied" and any(it.was_sent for it in step.calls):
            return phrase("not_sent", message, tool=stop.name)
        return " ".join([*denials, outcome_sentence(stop, message)])
    if denials:
        return " ".join([*denials, phrase("not_sent", message, tool=call.name)])
    if result.outcome == "done":
        try:
            bodies = {it.id: it.result.body for it in step.calls if it.result}
            named = {name: bodies[call_id] for name, call_id in match.names.items()}
            values = {**context, **match.groups, **named, "result": result.body, "status": result.status}
            remember(match, values, context["memory"])
            return templates.render(match.reply, values) or outcome_sentence(call, message)
        except templates.TemplateFailed:
            pass  # The call is done all the same, and the user must hear that.
    return outcome_sentence(call, message)


def remember(match: RuleMatch, values: Mapping[str, Any], memory: dict[str, Any]) -> None:
    memory.update({name: templates.render(template, values) for name, template in match.remember.items()})


def outcome_sentence(call: Call, message: str) -> str:
    result = call.result
    assert result
    if result.outcome in ("done", "denied", "expired"):
        return phrase(result.outcome, message, tool=call.name)
    if result.outcome == "unknown":
        return result.error or ""
    if result.outcome == "accepted":
        return result.error or phrase("accepted", message, tool=call.name)
    body = result.body if result.status else None
    if isinstance(body, dict):
        body = body.get("detail") or body.get("message") or (result.polls and body.get("error")) or body
    detail = shorten(body if isinstance(body, str) else json_text(body), 300) if body else result.error
    return phrase("not_done", message, tool=call.name, detail=detail)


def help_text(rules: Sequence[Rule], message: str) -> str:
    examples = (rule.example or re.sub(r"\(\?P<(\w+)>[^)]*\)", r"<\1>", rule.pattern) for rule in rules)
    return phrase("rules_only", message, examples="\n".join(f"- {example}" for example in examples))
