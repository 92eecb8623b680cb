"""A bank that reads Kafka topics, records each payment, and replies."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from discovery import exact_json
from tests.support.kafka import front_of, mock_broker

__all__ = ["kafka_bank", "mock_broker"]

PAYMENTS, ACCOUNTS, REPLIES = "bank.payments", "bank.accounts", "bank.replies"
_TEXT = {"type": "string"}


def _channel(address, properties, required=()):
    payload = {"type": "object", "properties": properties, "required": list(required)}
    message = {"correlationId": {"location": "$message.header#/correlation_id"}, "payload": payload}
    return {"address": address, "messages": {"only": message}}


def document(**more):
    channels = {
        "pay": _channel(PAYMENTS, {"to": _TEXT, "amount": {"type": "number"}, "account": _TEXT, **more}, ["to"]),
        "get_account": _channel(ACCOUNTS, {"id": _TEXT}, ["id"]),
    }
    reply = {"channel": {"$ref": "#/channels/replies"}}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Bank", "version": "1"},
        "channels": {**channels, "replies": _channel(REPLIES, {"id": _TEXT, "email": _TEXT, "error": _TEXT})},
        "operations": {
            name: {"action": "receive", "summary": name, "channel": {"$ref": f"#/channels/{name}"}, "reply": reply}
            for name in channels
        },
    }


@dataclass
class Write:
    arguments: dict
    token: str
    headers: dict


class KafkaBank:
    """The gateway reaches the broker through `front`."""

    def __init__(self, folder, broker, front):
        self.broker, self.front, self._file, self._writes = broker, front, folder / "bank-asyncapi.json", []
        self._file.write_text(json.dumps(document()))
        self.settings = {
            "asyncapi": str(self._file),
            "brokers": [front.address],
            "failed_when": "result.error",
            "tools": {"get_account": {"effect": "read"}},
        }

    def writes(self):
        return list(self._writes)

    async def change(self):
        self._file.write_text(json.dumps(document(memo=_TEXT)))

    async def stop(self):
        await self.front.stop()

    def reply(self, write, body):
        """Answer a payment that vanished."""
        self.broker.send(REPLIES, body, [("correlation_id", write.headers["correlation_id"])])

    async def answer_all(self, consumer, producer):
        async for record in consumer:
            arguments, headers = exact_json.loads(record.value.decode()), dict(record.headers)
            if record.topic == PAYMENTS:
                self._writes.append(Write(arguments, headers["X-Agent-Context"].decode(), headers))
                reply = {"vanish": None, "reject": {"error": "rejected"}}.get(arguments["to"], {"id": "p1"})
            else:
                reply = {"id": arguments["id"], "email": "ann@example.com"}
            if reply:
                correlation = [("correlation_id", headers["correlation_id"])]
                await producer.send(REPLIES, json.dumps(reply).encode(), headers=correlation)


@contextlib.asynccontextmanager
async def kafka_bank(folder):
    with mock_broker() as broker:
        broker.create(PAYMENTS, ACCOUNTS, REPLIES)
        options = {"bootstrap_servers": broker.address}
        async with (
            front_of(broker) as front,
            AIOKafkaProducer(**options) as producer,
            AIOKafkaConsumer(**options, auto_offset_reset="earliest", fetch_max_wait_ms=10) as consumer,
        ):
            numbers = await producer.partitions_for(PAYMENTS)
            consumer.assign([TopicPartition(topic, number) for topic in (PAYMENTS, ACCOUNTS) for number in numbers])
            bank = KafkaBank(folder, broker, front)
            answering = asyncio.create_task(bank.answer_all(consumer, producer))
            try:
                yield bank
            finally:
                answering.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await answering
