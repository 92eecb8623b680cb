"""Appends one record, as an idempotent producer with acks=all. It never sends a record a second time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from aiokafka import errors
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from gateway.sources.kafka.cluster import Connections, Refused, check

_ALL_REPLICAS = -1
_REPLICATION_MS = 30_000
_INVALID_RECORD = 87
_WORTH_ANOTHER_TRY = (
    errors.NotEnoughReplicasError,
    errors.OutOfOrderSequenceNumber,
    errors.InvalidProducerEpoch,
    errors.UnknownProducerId,
)
_FINAL = (
    errors.CorruptRecordException,
    errors.MessageSizeTooLargeError,
    errors.InvalidTopicError,
    errors.RecordListTooLargeError,
    errors.TopicAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.InvalidTimestampError,
    errors.UnsupportedForMessageFormatError,
)


def left_nothing(refusal: Refused) -> bool:
    """After any other error, such as a lost leadership, the record may be in the log."""
    return refusal.code == _INVALID_RECORD or errors.for_code(refusal.code) in _WORTH_ANOTHER_TRY + _FINAL


def is_worth_another_try(refusal: Refused) -> bool:
    return errors.for_code(refusal.code) in _WORTH_ANOTHER_TRY


@dataclass
class Identity:
    """A producer id. It has one record under way at a time, so its sequence numbers cannot arrive out of order."""

    id: int
    epoch: int
    sequences: Counter[tuple[str, int]] = field(default_factory=Counter)


@dataclass
class Producer:
    """Connected to the leader of one partition, with nothing left to wait for."""

    topic: str
    partition: int
    key: bytes | None
    _connection: Any
    _identity: Identity
    _idle: list[Identity]

    @property
    def is_connected(self) -> bool:
        return bool(self._connection.connected())

    async def append(self, value: bytes, headers: Sequence[tuple[str, bytes]]) -> int:
        """Writes to the socket before it first yields. Returns the record's offset."""
        identity, place = self._identity, (self.topic, self.partition)
        batch = DefaultRecordBatchBuilder(2, 0, False, identity.id, identity.epoch, identity.sequences[place], 0)
        batch.append(0, None, self.key, value, list(headers))
        records = [(self.topic, [(self.partition, bytes(batch.build()))])]
        reply = await self._connection.send(ProduceRequest(None, _ALL_REPLICAS, _REPLICATION_MS, records))
        _, code, offset, *_ = reply.topics[0][1][0]
        check(code, self.topic)
        # Only now is the next sequence number known. After any doubt the id is never used again.
        identity.sequences[place] = (identity.sequences[place] + 1) % 2**31
        self._idle.append(identity)
        return int(offset)


async def connect(connections: Connections, topic: str, key: bytes | None, idle: list[Identity]) -> Producer:
    """`idle` keeps producer ids between calls, since a broker remembers each one for a day."""
    leaders = await connections.leaders(topic)
    partition = DefaultPartitioner()(key, sorted(leaders), [number for number in leaders if leaders[number]])
    connection = await connections.to(leaders[partition])
    if idle:
        return Producer(topic, partition, key, connection, idle.pop(), idle)
    granted = await connection.send(InitProducerIdRequest(None, 0))
    check(granted.error_code)
    return Producer(topic, partition, key, connection, Identity(granted.producer_id, granted.producer_epoch), idle)
