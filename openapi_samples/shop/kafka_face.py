"""The shop as a reader of a Kafka topic, as asyncapi.yaml describes it. It needs the `kafka` extra."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from openapi_samples.shop.app import plain
from openapi_samples.shop.state import Conflict, NotFound, Shop
from sidecar import AgentContext
from sidecar.kafka import RecordVerifier, Refusal

DOCUMENT = Path(__file__).with_name("asyncapi.yaml")
FAILED_WHEN = "result.error"
"""The gateway's `failed_when` for this face."""
_REQUESTS, _REPLIES, _CORRELATION = "shop.cancellations", "shop.replies", "correlation_id"

logger = logging.getLogger("shop")


class _Cancellation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    order_id: int
    reason: str | None = Field(default=None, max_length=200)


@contextlib.asynccontextmanager
async def serving(shop: Shop, brokers: str, jwks_url: str, audience: str = "shop") -> AsyncIterator[list[AgentContext]]:
    """Gives the list of who has called. The orders live in memory, so it reads only what is sent from now on."""
    verifier, callers = RecordVerifier(audience=audience, jwks_url=jwks_url), list[AgentContext]()

    async def answer_all() -> None:
        async for record in consumer:
            try:
                callers.append(await verifier.verify(record.topic, record.key, record.value, record.headers))
            except Refusal as refusal:
                # No reply: a copy of a record must not be able to report that the original has failed.
                logger.warning("Refused the record at offset %s: %s", record.offset, refusal.reason)
                continue
            reply = json.dumps(_cancel(shop, record.value), default=plain).encode()
            await producer.send(_REPLIES, reply, headers=[it for it in record.headers if it[0] == _CORRELATION])

    async with (
        AIOKafkaProducer(bootstrap_servers=brokers, enable_idempotence=True) as producer,
        AIOKafkaConsumer(bootstrap_servers=brokers, fetch_max_wait_ms=50) as consumer,
    ):
        await producer.partitions_for(_REPLIES)
        partitions = [TopicPartition(_REQUESTS, number) for number in await producer.partitions_for(_REQUESTS)]
        consumer.assign(partitions)
        await consumer.seek_to_end()
        answering = asyncio.create_task(answer_all())
        try:
            yield callers
        finally:
            answering.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await answering


def _cancel(shop: Shop, payload: bytes) -> Any:
    try:
        wanted = _Cancellation.model_validate_json(payload)
        return shop.cancel(wanted.order_id, wanted.reason)
    except (NotFound, Conflict, ValidationError) as error:
        return {"error": str(error)}
