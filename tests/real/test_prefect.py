"""The gateway in front of a real Prefect, from its live document."""

import httpx
import pytest

from tests.support.prefect import running_prefect

pytestmark = pytest.mark.real

# Text, a null and an integer that a float cannot hold.
VALUE = {"备注": '每日 "对账" & 100%', "limit": 2**53 + 1, "owner": None}


@pytest.fixture(scope="module")
def prefect(tmp_path_factory):
    with running_prefect(tmp_path_factory.mktemp("prefect")) as server:
        yield server


@pytest.fixture
def direct(prefect):
    with httpx.Client(base_url=f"{prefect.url}/api", auth=(prefect.user, prefect.password), trust_env=False) as client:
        yield client


async def start(world, prefect, path="/api", password=None, **settings):
    auth = {"basic": {"username": prefect.user, "password": password or prefect.password}}
    service = {"openapi": prefect.url + path, "auth": auth, **settings}
    return await world.start(services={"prefect": service})


def ended(response, outcome, status):
    assert response.status_code == 200, response.text
    result = response.json()
    assert (result["outcome"], result["status"]) == (outcome, status), result
    return result.get("body")


@pytest.mark.parametrize(("path", "name"), [("", "from_root"), ("/api", "from_api")])
async def test_a_variable_is_written_after_approval_and_read_back(world, prefect, direct, path, name):
    client = await start(world, prefect, path)
    operations = sum(map(len, direct.get("/openapi.json").json()["paths"].values()))
    assert sum(tool.startswith("prefect_") for tool in await client.tool_names()) == operations

    held = await client.post("/v1/tools/prefect_create_variable", json={"name": name, "value": VALUE, "tags": ["财务"]})
    assert held.status_code == 202, held.text
    assert direct.get(f"/variables/name/{name}").status_code == 404
    ended(await client.decide(held), "done", 201)
    stored = direct.get(f"/variables/name/{name}").json()
    assert (stored["value"], stored["tags"]) == (VALUE, ["财务"])

    assert ended(await client.tool("prefect_read_variable", id=stored["id"]), "done", 200) == stored


async def test_a_patch_changes_only_what_it_names_and_a_refused_delete_nothing(world, prefect, direct):
    before = direct.post("/variables/", json={"name": "patched", "value": "old", "tags": ["kept"]}).json()
    address = f"/variables/{before['id']}"
    client = await start(world, prefect)

    held = await client.tool("prefect_update_variable", id=before["id"], value="new")
    assert held.status_code == 202, held.text
    assert direct.get(address).json() == before
    ended(await client.decide(held), "done", 204)
    after = direct.get(address).json()
    assert (after["name"], after["value"], after["tags"]) == ("patched", "new", ["kept"])

    refused = await client.decide(await client.tool("prefect_delete_variable", id=before["id"]), approved=False)
    assert refused.status_code == 200, refused.text
    assert direct.get(address).json() == after


async def test_a_search_by_post_can_be_declared_a_read(world, prefect, direct):
    for name in ("对账", "payroll"):
        direct.post("/flows/", json={"name": name}).raise_for_status()
    client = await start(world, prefect, tools={"POST /flows/filter": {"effect": "read"}})

    found = ended(await client.tool("prefect_read_flows", flows={"name": {"any_": ["对账"]}}), "done", 200)
    assert [flow["name"] for flow in found] == ["对账"]


async def test_a_wrong_password_gives_no_tools_and_says_why(world, prefect, capfd):
    client = await start(world, prefect, password="not-the-password")

    assert not [tool for tool in await client.tool_names() if tool.startswith("prefect_")]
    logged = "".join(capfd.readouterr())
    assert "401 Unauthorized; check the service's credentials" in logged
    assert "not-the-password" not in logged
