"""AG-UI, for CopilotKit and `@ag-ui/client`."""

from starlette.responses import Response

from gateway.api.ag_ui.messages import interrupts, messages
from gateway.api.ag_ui.request import AgUiRequest
from gateway.api.ag_ui.stream import AgUiWriter
from gateway.api.frontends.submissions import submit
from gateway.api.frontends.threads import named_thread, standing
from gateway.api.http import Route, Visit, json_response
from gateway.api.sse import EventStream
from gateway.store import aliases
from gateway.text import digest

DOOR = "ag-ui"


async def run(visit: Visit) -> Response:
    body, database = await visit.body(AgUiRequest), visit.gateway.database
    scope = visit.scope(DOOR, visit.path("agent"), body.thread_id, body.user_id)
    alias = digest(DOOR, scope.caller.tenant, scope.caller.user, body.thread_id, body.run_id)
    reply = await submit(visit, scope, body.submission(new_run=await aliases.recall(database, alias) is None))
    if reply.cursor:
        await aliases.remember(database, alias, reply.cursor.key, body.thread_id)
    return EventStream(AgUiWriter(reply, body).chunks(visit.gateway.desk))


async def history(visit: Visit) -> Response:
    thread = await named_thread(visit, DOOR)
    view = {
        "threadId": visit.path("id"),
        "messages": list(messages(standing(thread.exchanges), thread.conversation)),
        "interrupts": interrupts(thread.conversation),
        **thread.status,
    }
    return json_response(view, headers={"Cache-Control": "no-store"})


ROUTES = [
    Route("POST", "/v1/agents/{agent}/ag-ui", run, "chat"),
    Route("GET", "/v1/agents/{agent}/ag-ui/{id}", history, "chat"),
]
