"""The encrypted secret values of calls that have not ended."""

from collections.abc import Mapping, Sequence

from gateway.store.database import Database, Transaction, among, insert


def put_secrets(transaction: Transaction, conversation: str, sealed: Mapping[str, bytes | None]) -> None:
    """By call. None deletes."""
    rows = [(call, conversation, data) for call, data in sealed.items() if data is not None]
    replacing = "ON CONFLICT (call) DO UPDATE SET data = excluded.data"
    insert(transaction, "secrets", ("call", "conversation", "data"), rows, replacing)
    for call, data in sealed.items():
        if data is None and transaction.change("DELETE FROM secrets WHERE call = ?", call):
            transaction.erase_traces()


async def sealed_secrets(database: Database, calls: Sequence[str]) -> dict[str, bytes]:
    rows = await database.run(
        lambda transaction: among(transaction, "SELECT call, data FROM secrets WHERE call", calls)
    )
    return {call: bytes(data) for call, data in rows}
