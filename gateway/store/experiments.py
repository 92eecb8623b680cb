"""Comparisons of real answers with their shadows', and totals by day for those and for prompt versions.

A comparison goes with its conversation. Totals name no user, and stay.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gateway.domain.experiments import Counts, Rating, Trial
from gateway.store.database import Database, StoreUnavailable, Transaction, insert, of_tenants, select

_DAY_SECONDS = 86_400
_KEY = ("tenant", "day", *Trial._fields, "name")

Cell = tuple[str, int, Trial]
"""A tenant, a day and a trial."""
Only = Literal["all", "disagreed", "unrated"]


class Origin(NamedTuple):
    """A stored message. The time tells it from one of a later conversation with the same id."""

    conversation: str
    seq: int
    at: float


class Comparison(NamedTuple):
    """One message, with both answers as JSON in `data`."""

    id: str
    tenant: str
    at: float
    agent: str
    version: str
    candidate: str
    candidate_version: str
    agrees: int
    data: str
    rating: Rating | None = None


@dataclass(frozen=True, slots=True)
class Selection:
    """With no `tenants`, those of any."""

    tenants: Collection[str] | None
    since: float = 0


def cell(tenant: str, at: float, trial: Trial) -> Cell:
    return tenant, int(at // _DAY_SECONDS), trial


def is_stored(transaction: Transaction, origin: Origin) -> bool:
    """If so, it cannot be deleted until the transaction ends."""
    sql = "UPDATE conversations SET seq = seq WHERE key = ?"
    found = "SELECT 1 FROM events WHERE conversation = ? AND seq = ? AND at = ?"
    return bool(transaction.change(sql, origin.conversation) and transaction.rows(found, *origin))


def keep(transaction: Transaction, origin: Origin, comparison: Comparison, counts: Counts) -> bool:
    """False if its conversation has gone."""
    if not is_stored(transaction, origin):
        return False
    insert(transaction, "comparisons", ("conversation", "seq", *Comparison._fields), [(*origin[:2], *comparison)])
    _add(transaction, {cell(comparison.tenant, comparison.at, Trial(*comparison[3:7])): counts})
    return True


async def latest(database: Database, chosen: Selection, only: Only, before: str | None, limit: int) -> list[Comparison]:
    """The newest first. An id begins with its time."""
    whose, values = of_tenants(chosen.tenants)
    kind = {"all": "", "disagreed": "AND agrees = 0", "unrated": "AND rating IS NULL"}[only]
    sql = (
        f"SELECT {', '.join(Comparison._fields)} FROM comparisons WHERE {whose} {kind} AND id >= ? AND id < ?"
        " ORDER BY id DESC LIMIT ?"
    )
    rows = await select(database, sql, *values, id_at(chosen.since), before or id_at(2**37), limit)
    return [Comparison(*row) for row in rows]


def id_at(at: float) -> str:
    return f"{int(at * 1000):015}"


async def rate(database: Database, tenants: Collection[str] | None, comparison_id: str, rating: Rating) -> bool:
    """A second opinion replaces the first. False if these tenants have no such comparison."""
    whose, values = of_tenants(tenants)
    lock = f"UPDATE comparisons SET rating = rating WHERE id = ? AND {whose}"

    def work(transaction: Transaction) -> bool:
        found = transaction.rows(
            f"{lock} RETURNING rating, tenant, at, {', '.join(Trial._fields)}", comparison_id, *values
        )
        for earlier, tenant, at, *trial in found:
            transaction.change("UPDATE comparisons SET rating = ? WHERE id = ?", rating, comparison_id)
            counts = Counter({f"rated.{rating}": 1})
            counts.subtract([f"rated.{earlier}"] if earlier else [])
            _add(transaction, {cell(tenant, at, Trial(*trial)): counts})
        return bool(found)

    return await database.run(work)


class Totals:
    """Counts gather here and are stored each second, so that no run waits for the lock on a total."""

    def __init__(self, database: Database) -> None:
        self._database, self._flushing = database, asyncio.Lock()
        self._waiting: defaultdict[Cell, Counts] = defaultdict(Counter)

    def add(self, tenant: str, trial: Trial, counts: Counts) -> None:
        self._waiting[cell(tenant, time.time(), trial)].update(counts)

    async def flush(self) -> None:
        async with self._flushing:
            taken, self._waiting = self._waiting, defaultdict(Counter)
            try:
                if taken:
                    await self._database.run(lambda transaction: _add(transaction, taken))
            except StoreUnavailable as error:
                for key, counts in () if error.in_doubt else taken.items():
                    self._waiting[key].update(counts)
                raise

    async def read(self, chosen: Selection) -> dict[Trial, Counts]:
        """In whole days of UTC, from the one that holds the selection's start."""
        await self.flush()
        (whose, values), columns = of_tenants(chosen.tenants), ", ".join(_KEY[2:])
        sql = f"SELECT {columns}, sum(amount) FROM experiment_totals WHERE {whose} AND day >= ? GROUP BY {columns}"
        found: defaultdict[Trial, Counts] = defaultdict(Counter)
        for *trial, name, amount in await select(self._database, sql, *values, int(chosen.since // _DAY_SECONDS)):
            found[Trial(*trial)][name] = int(amount)
        return dict(sorted(found.items()))


def _add(transaction: Transaction, cells: Mapping[Cell, Counts]) -> None:
    # Replicas lock rows in one order, and so cannot deadlock.
    rows = sorted((*key[:2], *key[2], *count) for key, counts in cells.items() for count in counts.items() if count[1])
    adding = f"ON CONFLICT ({', '.join(_KEY)}) DO UPDATE SET amount = experiment_totals.amount + excluded.amount"
    insert(transaction, "experiment_totals", (*_KEY, "amount"), rows, adding)
