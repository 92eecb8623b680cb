"""Reading the execution log."""

from gateway.store.executions import Selection, latest


async def find_executions(database, equal, since, limit):
    """The latest calls with these values in these columns, oldest first."""
    return (await latest(database, Selection(equal, since, kind="calls"), limit))[::-1]
