"""A page of an approver's lists, for the route and for its live stream."""

from typing import NamedTuple

from gateway.api import views
from gateway.api.http import RequestContext
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller


class Page(NamedTuple):
    """What to show, and the keys of the logs whose atomic plans may yet add to it."""

    view: views.Json
    unfinished: frozenset[str]


async def approvals_page(
    context: RequestContext, caller: Caller, waiting: bool, after: tuple[float, str] | None, limit: int
) -> Page:
    gateway = context.gateway
    found, last = await gateway.approvals.page(caller, waiting, after, limit)
    atomic = {it.call.plan.id: it for it in found if it.call.plan and it.call.is_atomic and it.call.outcome == "done"}
    undos, unfinished = [], set()
    # An atomic plan's undos are not held, so without them its steps would still read as done.
    for name, approval in atomic.items():
        try:
            stored = await gateway.plans.find(approval.scope.caller, name)
            steps = (await gateway.approvals.of_plan(caller, name))[1] if stored.plan.undos else []
        except Problem:
            continue
        if stored.plan.outcome is None:
            unfinished.add(stored.now.key)
        undos += [
            {"id": undo.id, "name": undo.name, "undoes": undo.undoes, "step": undo.index, "outcome": undo.outcome}
            for step in steps
            if (undo := stored.plan.undos.get(step.call.id))
        ]
    view: views.Json = {"approvals": [views.approval(approval, caller) for approval in found]}
    view |= ({"undos": undos} if undos else {}) | ({"next": f"{last[0]!r}_{last[1]}"} if last else {})
    return Page(view, frozenset(unfinished))
