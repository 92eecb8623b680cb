"""Plans for the recording bank."""

NEVER = {"approval": "never"}
UNDO = {"undo": {"tool": "close_account", "arguments": {"account_id": "{{ result.id }}"}}}
UNDOABLE = {"tools": {"pay": UNDO}}


def pay(to, **more):
    return {"tool": "pay", "arguments": {"to": to, **more}}


def ref(step, pointer="/id"):
    return {"$step": step, "pointer": pointer}


async def submit(client, *steps, status=None, headers=None, **more):
    response = await client.post("/v1/plans", json={"steps": steps, **more}, headers=headers)
    assert response.status_code == status if status else response.is_success, response.text
    return response.json()


async def approve(client, plan, status=200, **more):
    response = await client.post(f"/v1/approvals/{plan['planId']}", json={"approved": True, **more})
    assert response.status_code == status, response.text
    return response.json()


def standings(plan):
    return [step["standing"] for step in plan["steps"]]


def sent(bank):
    """The payee of each payment, and the method and last segment of any other write."""
    return [
        it.json["to"] if it.method == "POST" else f"{it.method} {it.target.rpartition('/')[2]}" for it in bank.writes
    ]
