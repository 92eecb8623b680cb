"""A gateway whose agent has a shadow, with a scripted model of its own."""

import asyncio
import contextlib

from tests.support.scripted_model import ScriptedModel
from tests.support.sockets import serving


@contextlib.asynccontextmanager
async def shadowed(world, candidate=None, share=1, **settings):
    """Gives the client and the candidate's model."""
    async with serving(model := ScriptedModel(), lifespan="off") as url:
        models = {"new": {"name": "scripted", "url": f"{url}/v1", "retries": 0}}
        agents = {
            "default": {"shadow": {"agent": "candidate", "share": share}},
            "candidate": {"model": "new", "prompt": "Be new.", **(candidate or {})},
        }
        async with world.running(models=models, agents=agents, **settings) as client:
            yield client, model


async def rested(client):
    await asyncio.gather(*client.gateway.experiments.running)


async def comparisons(client, **query):
    await rested(client)
    return (await client.get("/v1/shadows/comparisons", params=query)).json()["comparisons"]


async def totals(client):
    [pair] = (await client.get("/v1/shadows")).json()["shadows"]
    return pair
