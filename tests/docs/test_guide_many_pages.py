import csv
import json
from decimal import Decimal

import pytest
import yaml
from fastapi import FastAPI

from openapi_samples.shop.state import Shop
from tests.support.guide import reading
from tests.support.scripted_model import call
from tests.support.sockets import serving

pytestmark = pytest.mark.real

ledger = FastAPI()


@ledger.get("/entries")
def list_entries(from_here: str = "a"):
    rows, following = {"a": ([1, 2], "b7"), "b7": ([3], None)}[from_here]
    return {"data": {"rows": [{"id": row} for row in rows], "resume_at": following}}


async def test_a_script_adds_up_every_page_and_saves_a_file(world):
    refunds = Shop().past_refunds

    async def script(code, **settings):
        async with world.running(**settings) as gateway:
            world.model.add(call("run_code", {"code": code}), "There.")
            [ran] = (await gateway.chat("Add them up", conversation=str(len(world.model.requests))))["toolCalls"]
            return ran

    async with reading("many-pages.md", world) as reader:
        reader.save("toolway.yaml")
        await reader.start("toolway serve", "8081", "8080")
        code = reader.block("totals = {}")
        world.model.add(call("run_code", {"code": code}), "Here are the totals.")
        totals = json.loads(await reader.run("in each region?"), parse_float=Decimal)["body"]
        assert totals == {name: sum(each.amount for each in refunds if each.region == name) for name in totals}

        await reader.run("> reply.json")
        rows = csv.DictReader(reader.read("refunds.csv").splitlines())
        assert [int(row["id"]) for row in rows] == [each.id for each in refunds if each.amount > 199]
        assert len(world.model.requests) == 2

        async with serving(ledger, int(reader.ports["8082"])):
            ran = await script('len(all_items("ledger_list_entries"))', **yaml.safe_load(reader.block("ledger:")))
        assert ran["body"] == 3

        services = {"shop": {"openapi": f"{reader.url('8081')}/openapi.json"}}
        ran = await script(code, services=services, scripts={"calls": 10})
        assert (ran["outcome"], ran["error"]) == ("failed", reader.block("passed its limit").strip())
        assert (await script(code, services=services, **yaml.safe_load(reader.block("read_size"))))["outcome"] == "done"
