"""`toolway log --verify`."""

import json
import re
from pathlib import Path

from gateway.cli.terminal import complain, say
from gateway.domain.text import json_text
from gateway.settings.base import SettingsError
from gateway.store import audit
from gateway.store.archive import records
from gateway.store.archive.objects import Archive, archived_tenants
from gateway.store.chain import Link
from gateway.store.database import Database

# The same in a line of text and in a line of JSON.
_HEAD = re.compile(r'("(?:[^"\\]|\\.)*")[:,][^\n]*?head\W+(\d+):([0-9a-f]{64})')
_MOST_FAULTS_SHOWN = 100


def kept_heads(file: Path) -> dict[str, set[Link]]:
    """By tenant, the heads in what earlier checks printed."""
    heads: dict[str, set[Link]] = {}
    try:
        for line in file.read_text("utf-8-sig").split("\n"):
            if found := _HEAD.search(line.removeprefix('{"tenant":')):
                heads.setdefault(json.loads(found[1]), set()).add(Link(int(found[2]), found[3]))
    except (OSError, ValueError) as error:
        raise SettingsError(f"--against: cannot read {file}: {error}") from None
    if not heads:
        raise SettingsError(f"--against: {file} has no head. It should hold what `toolway log --verify` printed")
    return heads


async def verify_chains(
    database: Database, only: str | None, kept: dict[str, set[Link]], as_json: bool, archive: Archive | None
) -> bool:
    """Prints each chain's faults and its head, and says whether all are whole."""
    known = {*await audit.chained_tenants(database), *await archived_tenants(database), *kept}
    if only and only not in known:
        raise SettingsError(f"--tenant: {only} has no audit records")
    is_whole = True
    for tenant in [only] if only else sorted(known):
        heads = kept.get(tenant, ())
        verdict = await (records.verify(archive, tenant, heads) if archive else audit.verify(database, tenant, heads))
        is_whole &= not verdict.faults
        _print(verdict, as_json)
        if heads and max(heads).seq < verdict.pruned:
            complain(
                f"the kept heads of {tenant} are all of records that are deleted, so they prove nothing", "warning"
            )
    if not as_json:
        say("No audit records yet." if not known else "The audit is intact." if is_whole else "The audit is BROKEN.")
    return is_whole


def _print(verdict: audit.Verdict, as_json: bool) -> None:
    tenant, count, link, faults, pruned = verdict
    # The head of a broken chain is not one to keep.
    head = None if faults else f"{link.seq}:{link.hash}"
    if as_json:
        found = [fault._asdict() for fault in faults]
        say(json_text({"tenant": tenant, "records": count, "pruned": pruned, "head": head, "faults": found}))
        return
    name = f"tenant {json_text(tenant)}:"
    for fault in faults[:_MOST_FAULTS_SHOWN]:
        say(f"{name} {fault.what}")
    if pruned:
        say(f"{name} retention has deleted the records up to {pruned}")
    say(f"{name} records {count}, " + (f"head {head}" if head else f"faults {len(faults)}"))
