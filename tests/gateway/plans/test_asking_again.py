"""A client whose stream broke asks to resume a plan again."""

import json

import pytest

from tests.support.plans import NEVER, approve, pay, sent, submit


async def resumed_as_a_stream(client, plan):
    response = await client.post(f"/v1/plans/{plan['planId']}/resume", headers={"Accept": "text/event-stream"})
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


@pytest.mark.parametrize("is_held", [False, True])
async def test_a_repeated_resume_streams_the_new_plan_from_its_start(world, numbered, is_held):
    client = await world.start(service={} if is_held else NEVER)
    numbered(409)
    plan = await submit(client, pay("a"), pay("b"))
    if is_held:
        await approve(client, plan)

    first, again = await resumed_as_a_stream(client, plan), await resumed_as_a_stream(client, plan)

    assert first[-1]["type"] == "done" and again == first
    if is_held:
        await approve(client, first[-1]["pendingToolCalls"][0])
        assert (await resumed_as_a_stream(client, plan))[-1]["plans"][0]["outcome"] == "done"
    assert sent(world.bank) == ["a", "a", "b"]
