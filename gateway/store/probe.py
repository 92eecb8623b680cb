"""Whether the store takes writes, for readiness. A full disk and a read-only server both still answer reads."""

import asyncio
import secrets

from gateway.store.database import Database, StoreUnavailable, Transaction

_PATIENCE_SECONDS = 2
_SILENT = "it does not answer"
# A small write can fit where a run's commit has just failed, so after a refusal it takes a large one to be ready.
_PADDING_BYTES = 1024**2


class WriteProbe:
    """Those who ask at once share one write, since anyone may ask."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._trying: asyncio.Task[str | None] | None = None

    async def fault(self) -> str | None:
        """Why the store takes no writes, in words that anyone may read."""
        if self._trying is None or self._trying.done():
            self._trying = asyncio.create_task(self._try())
        return await asyncio.shield(self._trying)

    async def _try(self) -> str | None:
        database, is_large = self._database, self._database.has_refused

        def write(transaction: Transaction) -> None:
            name, padding = secrets.token_hex(8), secrets.token_bytes(_PADDING_BYTES * is_large)
            transaction.change("INSERT INTO probes (id, padding) VALUES (?, ?)", name, padding)
            transaction.change("DELETE FROM probes WHERE id = ?", name)

        try:
            database.check_space()
            await asyncio.wait_for(database.run(write), _PATIENCE_SECONDS)
        except StoreUnavailable as error:
            return error.refusal or _SILENT
        except TimeoutError:
            return _SILENT
        if is_large:
            database.has_refused = False
        return None
