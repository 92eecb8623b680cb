"""The plans that users want, and the requests that ask for them. No I/O."""

import json
import random
from collections.abc import Collection, Sequence
from typing import Any

from benchmarks.chaos.processes import APPROVAL_ABOVE, MANAGER_ABOVE, UNDO
from benchmarks.chaos.records import Plan, Way, Write
from benchmarks.chaos.world import DECLINED_AMOUNT, KEPT_AMOUNT, SMALL_DECLINED_AMOUNT

Payment = tuple[str, int, str | None]
"""A ref, an amount, and the ref whose receipt it carries."""

_WAYS: dict[Way, int] = {"submitted": 12, "script": 6, "turn": 2}


def wish(name: str, chance: random.Random) -> Plan:
    [way] = chance.choices(list(_WAYS), list(_WAYS.values()))
    usual = [APPROVAL_ABOVE, 500] if chance.random() < 0.5 else [APPROVAL_ABOVE]
    amounts = [chance.choice(usual) if chance.random() < 0.93 else KEPT_AMOUNT for _ in range(chance.randint(2, 6))]
    atomic = way != "turn" and chance.random() < 0.5
    if chance.random() < (0.6 if atomic else 0.3):
        declined = DECLINED_AMOUNT if len(usual) > 1 else SMALL_DECLINED_AMOUNT
        amounts[chance.randrange(1, len(amounts))] = declined
    if way == "turn":
        amounts = [5 * MANAGER_ABOVE]
    elif way == "script" and chance.random() < 0.3:
        amounts[0] = 5 * MANAGER_ABOVE
    refs, citing = [f"{name}s{number}" for number in range(len(amounts))], chance.choice([0, 0.5, 1])
    cited = [chance.choice(refs[:place]) if place and chance.random() < citing else None for place in range(len(refs))]
    plan = _plan(name, way, atomic, list(zip(refs, amounts, cited, strict=True)), chance)
    plan.conversation = None if way == "submitted" else name
    return plan


def rest_of(plan: Plan, left_out: Collection[str], chance: random.Random) -> Plan | None:
    """What resuming must make: the steps that are not done, less those left out and those that need them."""
    dropped, payments = set(left_out), []
    for step in plan.steps:
        if step.ref in dropped or step.cites in dropped:
            dropped.add(step.ref)
        elif step.outcomes != {"done"}:
            payments.append((step.ref, step.amount, step.cites))
    if not payments:
        return None
    rest = _plan(f"{plan.name}r", "resumed", plan.atomic, payments, chance)
    rest.conversation, rest.in_branch = plan.conversation, plan.conversation is not None
    return rest


def undo_of(step: Write, needs_approval: bool = False) -> Write:
    return Write(step.ref + UNDO, step.amount, needs_approval, True, step.amount == KEPT_AMOUNT, False, cites=step.ref)


def needs_manager(plan: Plan) -> bool:
    return any(step.amount > MANAGER_ABOVE for step in plan.steps)


def submission(plan: Plan) -> dict[str, Any]:
    places = {step.ref: place for place, step in enumerate(plan.steps)}

    def arguments(step: Write) -> dict[str, Any]:
        receipt = {"receipt": {"$step": places[step.cites], "pointer": "/receipt"}} if step.cites else {}
        return {"ref": step.ref, "amount": step.amount, **receipt}

    return {"steps": [{"tool": "pay", "arguments": arguments(step)} for step in plan.steps], "atomic": plan.atomic}


def message(plan: Plan) -> str:
    """What makes the scripted model ask for the plan."""
    if plan.way == "turn":
        return "pay " + " ".join(f"{step.ref}={step.amount}" for step in plan.steps)

    def line(step: Write) -> str:
        receipt = f", receipt={step.cites}['receipt']" if step.cites else ""
        return f"{step.ref} = pay(ref={step.ref!r}, amount={step.amount}{receipt})"

    return f"run {plan.name} " + json.dumps({"code": "\n".join(map(line, plan.steps)), "atomic": plan.atomic})


def _plan(name: str, way: Way, atomic: bool, payments: Sequence[Payment], chance: random.Random) -> Plan:
    # A plan sends nothing before its first decision, so one step that is held makes all wait.
    is_held = any(amount > APPROVAL_ABOVE for _, amount, _ in payments)
    will_approve = not is_held or chance.random() < 0.9
    steps = [
        Write(
            ref, amount, is_held, will_approve, amount in (DECLINED_AMOUNT, SMALL_DECLINED_AMOUNT), False, cites=cites
        )
        for ref, amount, cites in payments
    ]
    return Plan(name, way, atomic, steps, list(map(undo_of, steps)))
