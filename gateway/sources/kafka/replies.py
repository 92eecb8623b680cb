"""Finds a request's reply, by reading its topic from where that ended just before the request was sent.

No consumer group is involved, so any replica can look for a reply, and so can the process that follows a crash.
"""

import asyncio
import json
import time
from dataclasses import asdict, dataclass
from typing import Any, Self

from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.memory_records import MemoryRecords

from discovery import decode_reply, media
from gateway.sources.kafka.cluster import Address, Connections, check
from gateway.sources.kafka.records import Place
from sidecar.token import HEADER

_LATEST, _EARLIEST, _NO_REPLICA = -1, -2, -1
_FETCH_BYTES = 1024**2
_FETCH_WAIT_MS = 100


@dataclass
class Bookmark:
    """Which reply is awaited, and how far each partition has been read."""

    topic: str
    correlation_id: str
    offsets: dict[int, int]
    shares_topic: bool
    """Whether the request, which has the same id, is in this topic too."""

    def link(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_link(cls, link: str) -> Self:
        stored = json.loads(link)
        return cls(**stored | {"offsets": {int(number): offset for number, offset in stored["offsets"].items()}})


async def ends(connections: Connections, topic: str) -> dict[int, int]:
    offsets: dict[int, int] = {}
    for connection, partitions in await _by_leader(connections, topic):
        offsets |= await _offsets(connection, topic, partitions, _LATEST)
    return offsets


async def find(connections: Connections, mark: Bookmark, places: tuple[Place, ...], seconds: float) -> bytes | None:
    """The reply's payload, if it is there within about this time. The bookmark moves past all other records."""
    until = time.monotonic() + seconds
    leaders = await _by_leader(connections, mark.topic)
    searches = [asyncio.create_task(_search(*leader, mark, places, until)) for leader in leaders]
    try:
        for search in asyncio.as_completed(searches):
            if (payload := await search) is not None:
                return payload
        return None
    finally:
        for task in searches:
            task.cancel()
        await asyncio.gather(*searches, return_exceptions=True)


async def _by_leader(connections: Connections, topic: str) -> list[tuple[Any, list[int]]]:
    led: dict[Address | None, list[int]] = {}
    for partition, leader in (await connections.leaders(topic)).items():
        led.setdefault(leader, []).append(partition)
    return [(await connections.to(leader), partitions) for leader, partitions in led.items()]


async def _offsets(connection: Any, topic: str, partitions: list[int], which: int) -> dict[int, int]:
    reply = await connection.send(OffsetRequest(_NO_REPLICA, 0, [(topic, [(each, which) for each in partitions])]))
    offsets = {}
    for partition, code, _, offset, *_ in reply.topics[0][1]:
        check(code, topic)
        offsets[partition] = offset
    return offsets


async def _search(
    connection: Any, partitions: list[int], mark: Bookmark, places: tuple[Place, ...], until: float
) -> bytes | None:
    """Past its time it still reads to the end, so that a backlog cannot hide a reply from the last poll."""
    while True:
        wanted = {each: mark.offsets.get(each, 0) for each in partitions}
        topics = [(mark.topic, [(each, offset, _FETCH_BYTES) for each, offset in wanted.items()])]
        reply = await connection.send(FetchRequest(_FETCH_WAIT_MS, 1, _FETCH_BYTES, READ_COMMITTED, topics))
        is_behind = False
        for part in (part for topic in reply.to_object()["topics"] for part in topic["partitions"]):
            number = part["partition"]
            if part["error_code"] == errors.OffsetOutOfRangeError.errno:
                mark.offsets |= await _offsets(connection, mark.topic, [number], _EARLIEST)
                is_behind = True
                continue
            check(part["error_code"], mark.topic)
            records = _records(part, mark.topic, wanted[number])
            if reply_record := next((each for each in records if _answers(each, mark, places)), None):
                return bytes(reply_record.value or b"")
            mark.offsets[number] = records.next_fetch_offset
            is_behind |= wanted[number] < records.next_fetch_offset < part["last_stable_offset"]
        if not is_behind and time.monotonic() >= until:
            return None


def _records(part: dict[str, Any], topic: str, offset: int) -> Any:
    """A partition's fetched records, without those of aborted transactions."""
    aborted = [(each["producer_id"], each["first_offset"]) for each in part["aborted_transactions"] or ()]
    place, batches = TopicPartition(topic, part["partition"]), MemoryRecords(part["message_set"] or b"")
    return PartitionRecords(place, batches, aborted, offset, None, None, True, READ_COMMITTED)


def _answers(record: Any, mark: Bookmark, places: tuple[Place, ...]) -> bool:
    headers = {name: (value or b"").decode(errors="replace") for name, value in record.headers}
    if mark.shares_topic and HEADER in headers:
        return False
    # Parsing the replies to all other requests would be slow.
    mentions_id = mark.correlation_id.encode() in (record.value or b"")
    payload = decode_reply(media.JSON, record.value) if mentions_id else None
    return any(place.read(headers, payload) == mark.correlation_id for place in places)
