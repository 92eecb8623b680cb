"""A bank that speaks gRPC, and records each write that reaches it."""

import contextlib
from dataclasses import dataclass

import grpc

from tests.support.grpc_servers import as_dict, grpc_server
from tests.support.relay import relay_to

_PROTO = """
syntax = "proto3";
package bank;
service Bank {
  rpc Pay(Payment) returns (Receipt);
  rpc GetAccount(AccountId) returns (Account) { option idempotency_level = NO_SIDE_EFFECTS; }
}
message Payment { string to = 1; double amount = 2; string account = 3; /* more */ }
message Receipt { string id = 1; }
message AccountId { string id = 1; }
message Account { string id = 1; string email = 2; }
"""


@dataclass(frozen=True)
class Write:
    arguments: dict
    token: str | None


class GrpcBank:
    def __init__(self):
        self.server = self.relay = self.settings = None
        self._writes = []

    def writes(self):
        return list(self._writes)

    async def change(self):
        self.server.describe(_PROTO.replace("/* more */", "string memo = 4;"))

    async def stop(self):
        await self.server.stop()

    async def pay(self, request, context):
        if request.to == "reject":
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "The bank refuses this payment.")
        self._writes.append(Write(as_dict(request), dict(context.invocation_metadata()).get("x-agent-context")))
        if request.to == "vanish":
            self.relay.cut()
        return {"id": "p1"}

    async def get_account(self, request, context):
        return {"id": request.id, "email": "ann@example.com"}


@contextlib.asynccontextmanager
async def grpc_bank(folder):
    """It is described by reflection, so it keeps nothing in `folder`. A relay lets it drop its connections."""
    bank = GrpcBank()
    answers = {"Pay": bank.pay, "GetAccount": bank.get_account}
    async with grpc_server(_PROTO, answers) as bank.server, relay_to(bank.server.port) as bank.relay:
        bank.settings = {"grpc": f"127.0.0.1:{bank.relay.port}", "poll": 0.2}
        yield bank
