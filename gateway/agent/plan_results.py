"""A plan as the model is told it: short however long the plan is, and exact about what stands. No I/O."""

from collections.abc import Sequence
from typing import Any

from gateway.calls.results import fit
from gateway.domain.calls import Call
from gateway.domain.text import json_text, shorten
from gateway.runs.reports import PlanReport, branch_notices, plans_in, ranges

_ADVICE = {
    "failed": "Tell the user what was done and what was not. To go on, make only the steps that are not done.",
    "undone": "The steps that were done have been undone. Tell the user.",
    "unknown": "A step may have taken effect. Do not repeat it or any that is done, and tell the user to check it.",
    None: "It waits for someone else's approval. Do not make it again.",
}


def plan_result(plan: PlanReport, tokens: int) -> dict[str, Any]:
    """Steps are counted from 0, in the order in which the script called them."""
    told: dict[str, Any] = {"outcome": plan.outcome or "pending", "steps": len(plan.steps)}
    told |= {standing: ranges(numbers) for standing, numbers in plan.numbers.items()}
    left_out = [step for step in plan.steps if step.result and step.result.left_out]
    trouble = [plan.stopped_at if plan.outcome else None, *left_out[:1]]
    trouble += [it for it in plan.undos.values() if it.result and it.outcome != "done" and not it.result.blocked_by]
    told["details"] = [fit(_step(call), tokens // 4)[0] for call in trouble if call] or None
    done = [_step(step) for step in plan.steps if plan.standing(step) == "done"]
    told["results"] = fit(done, tokens // 2)[0] if done else None
    told["advice"] = _ADVICE.get(plan.outcome)
    return {name: value for name, value in told.items() if value is not None}


def news(reported: Sequence[Call]) -> str:
    """What became of calls that went on by themselves."""
    named = [call for plan in plans_in(reported) for call in plan.steps]
    calls = shorten("; ".join(f"{call.name} {json_text(call.arguments)}" for call in named[:5]), 600)
    return f"Since the last message: {' '.join(branch_notices(reported, ''))} ({calls})"


def _step(call: Call) -> dict[str, Any]:
    result = call.result
    assert result
    told = {"undo_of" if call.undoes else "step": call.index, "tool": call.name, "body": result.body}
    if result.outcome != "done":
        told |= {"arguments": call.arguments, "outcome": result.outcome, "status": result.status, "error": result.error}
    return {name: value for name, value in told.items() if value is not None}
