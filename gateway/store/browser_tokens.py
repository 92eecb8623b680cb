"""Browser tokens, kept as digests, so that any replica can check one and none can leak it."""

from gateway.store.database import Database, Transaction


async def add(database: Database, digest: str, caller: str, seconds: float) -> None:
    def work(transaction: Transaction) -> None:
        transaction.change("INSERT INTO browser_tokens VALUES (?, ?, clock() + ?)", digest, caller, seconds)

    await database.run(work)


async def find(database: Database, digest: str) -> str | None:
    sql = "SELECT caller FROM browser_tokens WHERE digest = ? AND expires_at > clock()"
    rows = await database.run(lambda transaction: transaction.rows(sql, digest))
    return rows[0][0] if rows else None
