"""Other names for a conversation, for protocols whose clients do not send its id. They go when it does."""

from gateway.store.database import Database, Transaction


async def remember(database: Database, alias: str, conversation_key: str, value: str) -> None:
    """`alias` must be a digest that includes the tenant and the user. A later value replaces an earlier one."""

    def work(transaction: Transaction) -> None:
        transaction.change(
            "INSERT INTO aliases SELECT ?, key, ? FROM conversations WHERE key = ?"
            " ON CONFLICT (alias) DO UPDATE SET conversation = excluded.conversation, value = excluded.value",
            *(alias, value, conversation_key),
        )

    await database.run(work)


async def recall(database: Database, alias: str) -> str | None:
    rows = await database.run(lambda transaction: transaction.rows("SELECT value FROM aliases WHERE alias = ?", alias))
    return rows[0][0] if rows else None
