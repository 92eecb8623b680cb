import itertools

import pytest
from starlette.responses import JSONResponse

STAFF = [
    {"key": name, "user": name, "roles": roles, "approve": True}
    for name, roles in (("clerk", []), ("manager", ["manager"]), ("director", ["director"]))
]


@pytest.fixture
def numbered(world):
    """The bank answers its next requests with ids, or with a status or a reply of the test's own."""

    def answer(*replies):
        ids = itertools.count(1)
        for reply in replies:
            made = JSONResponse({"id": f"p{next(ids)}", "amount": 500}, reply) if isinstance(reply, int) else reply
            world.bank.replies.append(made)

    return answer


@pytest.fixture
def staff(world):
    """Starts a gateway, and gives clients for a clerk, a manager and a director."""

    async def start(**settings):
        gateway = await world.start(auth={"api_keys": STAFF}, **settings)
        clients = [await world.client(gateway, key["key"]) for key in STAFF]
        for client in clients:
            client.gateway = gateway.gateway
        return clients

    return start
