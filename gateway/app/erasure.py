"""Erasing a user from the store, the files and the archive. Each step can be repeated, so a crash needs a rerun."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.runs.plan import is_half_done
from gateway.runs.run import load, new_lease
from gateway.runs.runner import CANCELLED, Runner, fail
from gateway.settings.root import Settings
from gateway.store import approvers, audit, chain, erased
from gateway.store.archive import conversations, lease, records
from gateway.store.archive.objects import Archive, Damaged, Listed, archive_bucket, discard, listed
from gateway.store.conversations import TAKEOVER_SECONDS, Conflict
from gateway.store.database import Database
from gateway.store.erasure import UserData
from gateway.store.files import Files

PATIENCE_SECONDS = 60.0
# Replicas store the rows of direct reads and of usage in batches.
_LATE_ROWS_SECONDS = 0.3
# A running gateway gets this long to take over a lapsed run, before the erasure ends that run itself.
_ORPHAN_SECONDS = TAKEOVER_SECONDS + 2


def _incomplete(why: str) -> Problem:
    return Problem(409, "erasure_incomplete", f"The erasure is not complete: {why}. Run it again to finish it.")


class Erasure:
    """Erases one user. It needs only the store, so it works in a gateway, beside one, and with none running."""

    def __init__(self, runner: Runner, files: Files, settings: Settings, tenant: str, user: str) -> None:
        self._runner, self._files, self._settings = runner, files, settings
        self._database = runner.store.database
        self._data = UserData(self._database, tenant, user)

    async def preview(self) -> dict[str, int]:
        return await self._data.count()

    async def carry_out(self, by: Caller, door: str, ignore_damaged: bool = False) -> dict[str, int]:
        """Returns what there was, and only once none of it is left. Raises Problem or StoreUnavailable."""
        data, give_up = self._data, time.monotonic() + PATIENCE_SECONDS
        found = await data.count()
        if any(found.values()):  # The order is recorded first, since an erasure that fails has removed things too.
            order = audit.erasure_order(data.tenant, data.user, by, door, found)
            await self._database.run(partial(audit.append, rows=[order]))
        await data.delete_rows()  # Their browser tokens go first, so that they begin nothing new.
        while True:
            await self._stop_runs(give_up)
            await data.delete_conversations()
            for file_id in await data.files():
                await self._files.delete(file_id)
            for key in await data.decided_in():
                await data.leave_decisions(key)
            await data.delete_rows()
            await data.anonymise()
            await self._from_archive(ignore_damaged)
            await self._database.run(partial(erased.note, tenant=data.tenant, user=data.user))
            await asyncio.sleep(_LATE_ROWS_SECONDS)
            if not (left := [name for name, count in (await data.count()).items() if count]):
                return found
            if "files" in left and "conversations" not in left:
                raise _incomplete("the content of a file could not be deleted from its storage")
            if time.monotonic() > give_up:
                raise _incomplete(f"some are still in use: {', '.join(left)}")

    async def _stop_runs(self, give_up: float) -> None:
        """A write that is under way ends first, so that the audit has it."""
        store = self._runner.store
        while keys := await self._data.unsettled():
            if time.monotonic() > give_up:
                raise _incomplete("a conversation has not stopped; an atomic plan needs a gateway to undo it")
            for key in keys:
                await self._runner.stop(await load(store, key))
            for key, until in await store.lapsed(self._settings.limits.active_runs):
                if key in keys and until < time.time() - _ORPHAN_SECONDS:
                    await self._end_orphan(key, until)
            await asyncio.sleep(0.2)

    async def _end_orphan(self, key: str, until: float) -> None:
        store, holder = self._runner.store, new_lease()
        if not is_half_done((await load(store, key)).conversation) and await store.claim(holder, [(key, until)]):
            run = self._runner.new_run(await load(store, key), holder)
            fail(run, CANCELLED)
            with contextlib.suppress(Conflict):
                await run.commit()

    async def _from_archive(self, ignore_damaged: bool) -> None:
        damage = []
        # Once this is held, a batch that was read before the store was erased has either been listed or given up.
        async with lease.held(self._database, urgent=True) as holder:
            if not await self._data.archived():
                return
            if (bucket := archive_bucket(self._settings)) is None:
                raise _incomplete("an archive holds some of it, and the settings no longer name that archive")
            archive = Archive(self._database, bucket, holder)
            naming = "name IN (SELECT object FROM archive_names WHERE tenant = ? AND name = ?)"
            async for entry in listed(self._database, naming, self._data.tenant, self._data.user):
                try:
                    await self._from_object(archive, entry)
                except Damaged as error:
                    if ignore_damaged:
                        await archive.commit(partial(discard, name=entry.name))
                    else:
                        damage.append(str(error))
            await archive.sweep()
        if damage:
            raise _incomplete(f"{damage[0]}. Restore it, or give it up with `toolway erase --ignore-damaged`")

    async def _from_object(self, archive: Archive, entry: Listed) -> None:
        tenant, user = self._data.tenant, self._data.user
        if entry.owner == user:
            await archive.check(entry)  # Deleting from the wrong bucket would succeed too.
            await archive.commit(partial(discard, name=entry.name))
        elif entry.kind == "conversations":
            lines = await archive.read(entry)
            for line in lines:
                await asyncio.to_thread(approvers.take_out, line["events"], user)
            await archive.rewrite(entry, lines, conversations.people_in(lines), lambda _: None)
        else:
            await records.blank(
                archive, entry, "erased", lambda row: chain.parts_naming(row, user) if row.tenant == tenant else ()
            )


class ErasureWatch:
    """Tells a replica who was erased, so that it drops what it has cached of them."""

    def __init__(self, database: Database, forget: Callable[[Callable[[str, str], bool]], None]) -> None:
        self._database, self._forget = database, forget
        self._seen: dict[str, float] = {}

    async def look(self) -> None:
        times = await self._database.read(erased.lately)
        if new := {mark for mark, _ in times.items() - self._seen.items()}:
            self._forget(lambda tenant, user: erased.mark_of(tenant, user) in new)
        self._seen = times
