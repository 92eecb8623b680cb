"""Several requests can race to add to one conversation. Those that lose load it afresh and try again."""

import asyncio

from gateway.agent.run import Loaded
from gateway.agent.runner import Cursor, Runner
from gateway.errors import Problem

RACES = 20
_WAIT_FOR_REST_SECONDS = 60


async def until_rest(runner: Runner, loaded: Loaded) -> None:
    try:
        await asyncio.wait_for(runner.rest(Cursor(loaded.key, loaded.conversation)), _WAIT_FOR_REST_SECONDS)
    except TimeoutError:
        raise contended() from None


def contended() -> Problem:
    return Problem(409, "busy", "This conversation is busy. Try again.", headers={"Retry-After": "1"})
