"""The audit's hash chain: sealing a record, blanking parts of it, and checking a run of records. No I/O.

A record's hash covers its lasting columns, the hash before it, and one commitment for each part that may have to go.
A commitment is the hash of the part's values and a random salt. While the part is there, `seals` holds its salt. Once
it is blanked, `seals` holds the commitment instead: the record's hash still checks, and the values cannot be guessed.
"""

import bisect
import hashlib
import json
import re
import secrets
from array import array
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from gateway.domain.calls import dropped_by
from gateway.store.executions import Execution

PARTS: dict[str, dict[str, str | None]] = {
    "requester": {"caller": "", "conversation": None, "input_sha256": ""},
    "key": {"key": None},
    "approver": {"approver": None},
    "arguments": {"input": None},
    "reason": {"reason": None},
    "result": {"output": None, "repairs": None, "error": None},
}
"""Each part's columns, with what they hold once it is blanked. This and `_LASTING` are a stored format."""
_LASTING = (
    *("tenant", "seq", "previous", "call", "kind", "at", "trace", "agent", "door", "credential", "tool", "parent"),
    *("plan", "outcome", "status", "duration_ms", "output_cut", "fingerprint", "decided_via", "removed"),
)
_BITS = {part: 1 << place for place, part in enumerate(PARTS)}
_BLANKED = "#"
_STOPPED = re.compile(r"Not sent: (.+) (?:denied|left it out of) its plan\.")
_encode = json.JSONEncoder(separators=(",", ":"), default=repr).encode


class Link(NamedTuple):
    """A place in a tenant's chain: a record's number and its hash."""

    seq: int = 0
    hash: str = ""


START = Link()


class Fault(NamedTuple):
    """Something wrong with a chain, at the record with this number."""

    seq: int
    what: str


def _hash(*values: object) -> str:
    return hashlib.sha256(_encode(values).encode()).hexdigest()


def _seals(record: Execution) -> dict[str, str]:
    return dict(zip(PARTS, str(record.seals).split(","), strict=True))


def _is_empty(record: Execution, part: str) -> bool:
    return all(getattr(record, column) == nothing for column, nothing in PARTS[part].items())


def _commitment(record: Execution, part: str, seal: str) -> str:
    if _is_empty(record, part) and (not seal or seal.startswith(_BLANKED)):
        return seal.removeprefix(_BLANKED)
    return _hash(seal, *(getattr(record, column) for column in PARTS[part]))


def _hash_of(record: Execution) -> str:
    commitments = [_commitment(record, part, seal) for part, seal in _seals(record).items()]
    return _hash(*(getattr(record, column) for column in _LASTING), *commitments)


def seal(row: Execution, after: Link) -> Execution:
    """The row as the record that follows `after`."""
    salts = ",".join("" if _is_empty(row, part) else secrets.token_hex(16) for part in PARTS)
    # The store gives these two back as floats, and 0 does not hash as 0.0 does.
    row = row._replace(at=float(row.at), duration_ms=float(row.duration_ms))
    row = row._replace(seq=after.seq + 1, previous=after.hash, seals=salts)
    return row._replace(hash=_hash_of(row))


def is_intact(record: Execution) -> bool:
    return str(record.seals).count(",") == len(PARTS) - 1 and _hash_of(record) == record.hash


def blank(record: Execution, parts: Collection[str]) -> tuple[Execution, list[str]]:
    """The record without these parts, and those of them that it had. A `removal` record must tell of those."""
    had = [part for part in PARTS if part in parts and not _is_empty(record, part)]
    values: dict[str, Any] = {column: nothing for part in had for column, nothing in PARTS[part].items()}
    if is_intact(record):  # Any other loses its content all the same, and goes on failing the check.
        seals = _seals(record)
        seals |= {part: _BLANKED + _commitment(record, part, seals[part]) for part in had}
        values["seals"] = ",".join(seals.values())
    return record._replace(**values), had


def approver_of(record: Execution) -> str | None:
    """A step that went with a denied plan has its approver only in its error text."""
    stopped = record.outcome == "withdrawn" and _STOPPED.fullmatch(record.error or "")
    return stopped[1] if stopped else record.approver


def parts_naming(record: Execution, user: str) -> set[str]:
    """What erasing this user takes from a record. The error text of a denial names its approver."""
    theirs = {"requester", "arguments", "reason", "result"} if record.caller == user else set()
    if record.key == user:
        theirs.add("key")
    if record.approver == user:
        theirs |= {"approver", "reason", *["result"] * (record.outcome == "denied")}
    if record.outcome == "withdrawn" and (record.error or "").startswith(dropped_by(user)):
        theirs.add("result")
    return theirs


def blanking(blanked: Mapping[int, Collection[str]]) -> str:
    """The `removed` of a record which tells that these records, by number, lost these parts."""
    numbers = {part: sorted(seq for seq, parts in blanked.items() if part in parts) for part in PARTS}
    return _encode({part: each for part, each in numbers.items() if each})


def moving(through: Link) -> str:
    """The `removed` of a record which tells that the chain up to here has moved to the archive."""
    return _encode({"through": through})


def pruning(through: Link) -> str:
    """The `removed` of a record which tells that the chain up to here is deleted."""
    return _encode({"pruned": through})


def only_tell_of_shortening(records: Iterable[Execution]) -> bool:
    """Moving or pruning adds such a record, which alone is no reason to do it again."""
    return all((record.removed or "").startswith(('{"through":', '{"pruned":')) for record in records)


def intact_start(records: Iterable[Execution], after: Link) -> Link:
    """The last of these records up to which nothing is wrong."""
    check = Check(after)
    for record in records:
        check.add(record)
        if check.faults:
            break
        after = check.last
    return after


class Check:
    """Takes one tenant's records in the order of their numbers, from the store, an archive or both."""

    def __init__(self, after: Link = START, kept: Iterable[Link] = (), start: Link = START) -> None:
        """`after` is the link before the first record, and `start` the last one that was pruned.

        `kept` are heads that were printed earlier.
        """
        self.after = self.last = after
        self.count = 0
        self.faults: list[Fault] = []
        self._kept = {link for link in kept if link.seq >= start.seq}
        self._left_by = pruning(after) if after == start else moving(after)
        self._start_is_told = after == START
        # For each record with blanks, its number and the parts that no removal has told of yet.
        self._blanked, self._untold = array("q"), bytearray()
        self._kept.discard(after)

    def add(self, record: Execution) -> None:
        seq, expected = record.seq or 0, self.last.seq + 1
        self.count += 1
        if seq < expected:
            self.faults.append(Fault(seq, f"record {seq} ({record.call}) is out of order"))
            return
        if seq > expected:
            self.faults.append(_missing(expected, seq - 1))
        if not is_intact(record):
            self.faults.append(Fault(seq, f"record {seq} ({record.call}) was changed or moved"))
        else:
            if seq == expected and record.previous != self.last.hash:
                self.faults.append(Fault(seq, f"record {seq} ({record.call}) does not follow the one before it"))
            self._note_removals(seq, record)
        self.last = Link(seq, record.hash or "")
        self._kept.discard(self.last)

    def end(self, head: Link) -> list[Fault]:
        """All the faults of a chain that should end at `head`. For a part of a chain, read `faults` instead."""
        faults, last = list(self.faults), self.last
        if last.seq < head.seq:
            faults.append(_missing(last.seq + 1, head.seq))
        elif last != head:
            faults.append(Fault(last.seq, f"record {last.seq} is the last, but is not the stored head"))
        if not self._start_is_told:
            faults.append(Fault(1, f"{_missing(1, self.after.seq).what}, and no record tells why"))
        for seq, bits in zip(self._blanked, self._untold, strict=True):
            if parts := [part for part, bit in _BITS.items() if bits & bit]:
                faults.append(Fault(seq, f"record {seq} lost its {', '.join(parts)} by no recorded removal"))
        for link in self._kept:
            why = "is in the archive: check it there" if link.seq < self.after.seq else "is not in the chain"
            faults.append(Fault(link.seq, f"the head that was kept at record {link.seq} {why}"))
        return sorted(faults)

    def _note_removals(self, seq: int, record: Execution) -> None:
        if bits := sum(_BITS[part] for part, seal in _seals(record).items() if seal.startswith(_BLANKED)):
            self._blanked.append(seq)
            self._untold.append(bits)
        removed = json.loads(record.removed) if record.removed else {}
        self._start_is_told |= record.removed == self._left_by
        for part, bit in _BITS.items():
            for number in removed.get(part, ()):
                place = bisect.bisect_left(self._blanked, number)
                if place < len(self._blanked) and self._blanked[place] == number:
                    self._untold[place] &= ~bit


def _missing(first: int, last: int) -> Fault:
    return Fault(first, f"record {first} is missing" if first == last else f"records {first} to {last} are missing")
