"""Temporal's development server, by its reflection."""

import base64

import jsonschema_rs
import pytest

from tests.support.sockets import eventually
from tests.support.temporal import running_temporal

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    with running_temporal(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
async def client(world, temporal):
    return await world.start(services={"jobs": {"grpc": temporal}})


async def test_every_method_that_takes_one_message_is_a_tool(client):
    service = client.gateway.registry.services["jobs"]
    assert (service.error, service.tools.warnings) == (None, ())
    assert [each.reason for each in service.tools.skipped] == ["it takes a stream of messages"]
    tools = {entry.name: entry for entry in service.tools.entries}
    assert len(tools) == 168  # With that one and the two of reflection, the server has 171.
    assert not tools["jobs_describe_namespace"].writes and tools["jobs_start_workflow_execution"].writes
    for entry in tools.values():
        jsonschema_rs.meta.validate(entry.tool.reply_schema)
        assert entry.schema and len(str(entry.tool.compact_schema)) < 8000


async def test_a_workflow_is_started_once_and_only_when_approved(client):
    start = {
        "namespace": "default",
        "workflow_id": "order-42",
        "workflow_type": {"name": "Ship"},
        "task_queue": {"name": "orders"},
        "workflow_run_timeout": "600s",
        "input": {"payloads": [{"data": base64.b64encode(b"42").decode()}]},
    }
    workflow = {"namespace": "default", "execution": {"workflow_id": "order-42"}}

    async def read(tool, **arguments):
        return (await client.tool(f"jobs_{tool}", **arguments)).json()

    async def started(key):
        return await client.tool("jobs_start_workflow_execution", {"Idempotency-Key": key}, **start)

    held = await started("first")
    assert (held.status_code, (await read("describe_workflow_execution", **workflow))["status"]) == (202, 404)
    await client.decide(held)
    run = (await started("first")).json()["body"]["run_id"]

    await client.decide(await started("second"))
    again = (await started("second")).json()
    assert (again["outcome"], again["body"]["code"]) == ("failed", "ALREADY_EXISTS")
    assert again["body"]["details"][0]["@type"].endswith("WorkflowExecutionAlreadyStartedFailure")

    async def listed():
        return (await read("list_workflow_executions", namespace="default"))["body"]["executions"]

    assert [each["execution"]["run_id"] for each in await eventually(listed)] == [run]
    history = (await read("get_workflow_execution_history", **workflow))["body"]
    first = history["history"]["events"][0]
    assert (first["event_id"], first["event_type"]) == (1, "EVENT_TYPE_WORKFLOW_EXECUTION_STARTED")
    assert first["workflow_execution_started_event_attributes"]["input"]["payloads"][0]["data"] == "NDI="
