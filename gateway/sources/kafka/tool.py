"""A message as a tool: one attempt at sending its record, and one look for its reply."""

import hashlib
import time
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

import cachetools
from aiokafka.errors import UnsupportedCodecError

import discovery
from discovery import media
from discovery.ordering import sorted_keys
from discovery.replies import read_reply
from gateway.domain.calls import Job, Result, idempotency_key
from gateway.domain.files import File
from gateway.domain.text import digest, json_bytes
from gateway.settings.sources import KafkaService
from gateway.sources.credentials import without_credentials
from gateway.sources.examples import example_result
from gateway.sources.interface import Action, Attempt, CallContext, Json, NotSent, Tool, begin_while_connected
from gateway.sources.kafka import producer, replies
from gateway.sources.kafka.catalog import METHOD, Answer, Message
from gateway.sources.kafka.cluster import BROKEN, Cluster, Connections, Refused, Unreachable
from gateway.sources.kafka.records import Record
from gateway.sources.kafka.replies import Bookmark
from gateway.sources.oauth import CredentialsError
from sidecar.kafka import record_claims

_POLL_SECONDS = 1
_THE_CALLS_ID = "(the call's id)"


class Client(Cluster):
    """A service's brokers, and what its calls keep between attempts."""

    def __init__(self, name: str, settings: KafkaService) -> None:
        super().__init__(name, settings)
        self.producer_ids: list[producer.Identity] = []
        self.bookmarks: cachetools.LRUCache[str, Bookmark] = cachetools.LRUCache(10_000)
        """How far each job's replies have been read, by its link. A poll that finds no entry only reads more."""


@dataclass(frozen=True, eq=False, kw_only=True)
class KafkaTool(Tool):
    """One message that a service receives."""

    message: Message
    client: Client

    @property
    def reply_schema(self) -> Json | None:
        return self.message.answer.response.schema if self.message.answer else None

    def example(self) -> Result:
        return example_result(self.message.answer.response) if self.message.answer else Result("accepted", 202)

    def prepare(self, arguments: Mapping[str, Any], bound: Mapping[str, Any], files: Mapping[str, File]) -> "Send":
        message = self.message
        record, parameters = message.signature.record(arguments, bound)
        if message.answer is None:
            return Send(self, record, None)
        reply_topic = message.answer.topic.fill(parameters)
        return Send(self, record.having(message.reply_to, reply_topic), reply_topic)

    def is_unfinished(self, result: Result) -> bool:
        return result.outcome == "accepted"

    def job_link(self, result: Result) -> str | None:
        return result.job.link if result.job else None

    def poll(self, action: Action, link: str, open_reads: Iterable[Tool]) -> "Listen":
        if self.message.answer is None:
            raise discovery.InvalidArgument("", "Its document no longer declares a reply.")
        return Listen(self.client, self.message.answer, link)


def kafka_tool(message: Message, prefix: str, client: Client) -> KafkaTool:
    alike = ("description", "signature", "path", "operation_id", "summary", "tags", "deprecated")
    return KafkaTool(
        **{name: getattr(message, name) for name in alike},
        name=prefix + message.name,
        short_name=message.name,
        effect="write",
        method=METHOD,
        replies_later=True,
        lacks_address=not client.settings.brokers and not client.settings.mock,
        message=message,
        client=client,
    )


@dataclass
class Send:
    """A record that is ready but for the call's id and its signature."""

    tool: KafkaTool
    record: Record
    reply_topic: str | None
    _marks: dict[str, Bookmark] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        record, brokers = self.record, sorted(self.tool.client.settings.brokers)
        payload = hashlib.sha256(json_bytes(sorted_keys(record.payload))).hexdigest()
        return digest(METHOD, brokers, record.topic, record.key, record.headers, payload)

    def preview(self) -> Json:
        record = self.record.having(self.tool.message.correlation, _THE_CALLS_ID)
        url = f"kafka://{','.join(self.tool.client.settings.brokers)}/{record.topic}"
        # Every door shows the address, so there an approver cannot miss the key.
        url += "" if record.key is None else f"?key={quote(record.key, safe='')}"
        return {"method": METHOD, "url": url, "headers": dict(record.headers), "body": record.payload}

    async def execute(self, context: CallContext) -> Attempt:
        client, answer = self.tool.client, self.tool.message.answer
        if not client.settings.mock:
            return await _reporting(self._send(context), context)
        await context.begin()
        if answer:
            return Attempt(self.tool.example())
        return Attempt(Result("accepted", 202, {"topic": self.record.topic, "partition": 0, "offset": 0}))

    async def _send(self, context: CallContext) -> Attempt:
        client, call_id = self.tool.client, idempotency_key(context.call.id)
        record = replace(self.record, headers={**self.record.headers, "Idempotency-Key": call_id})
        record = record.having(self.tool.message.correlation, call_id)
        key, value = None if record.key is None else record.key.encode(), json_bytes(record.payload)
        headers = [(name, text.encode()) for name, text in record.headers.items()]
        async with client.connections() as connections:
            job = await self._listen(connections, call_id)
            ready = await producer.connect(connections, record.topic, key, client.producer_ids)
            await begin_while_connected(context)
            if not ready.is_connected:
                raise NotSent  # The leader may have changed by now, which would leave the write in doubt.
            taken = {name.lower() for name in record.headers}
            signed = context.sign(record_claims(record.topic, key, value, headers))
            headers += [(name, text.encode()) for name, text in signed if name.lower() not in taken]
            context.depart()
            try:
                offset = await ready.append(value, headers)
            except Refused as refusal:
                return _refused_record(refusal, client.name, context)
            except BROKEN:
                return context.no_reply("lost its broker before that had confirmed the record", "tool_failed")
        receipt = {"topic": record.topic, "partition": ready.partition, "offset": offset}
        return Attempt(Result("accepted", 202, receipt, job=job), health="up")

    async def _listen(self, connections: Connections, call_id: str) -> Job | None:
        if (topic := self.reply_topic) is None:
            return None
        # A later attempt keeps the first one's bookmark, since the first may be the one that is answered.
        if call_id not in self._marks:
            self._marks[call_id] = Bookmark(
                topic, call_id, await replies.ends(connections, topic), topic == self.record.topic
            )
        return Job(time.time(), link=self._marks[call_id].link())


@dataclass
class Listen:
    """A read of the reply's topic. It is `accepted` while the reply is not there."""

    client: Client
    answer: Answer
    link: str

    @property
    def digest(self) -> str:
        return digest(self.link)

    def preview(self) -> Json:
        return {"method": "RECEIVE", "url": Bookmark.from_link(self.link).topic, "headers": {}, "body": None}

    async def execute(self, context: CallContext) -> Attempt:
        # The job's next poll is the retry, and a missing reply is no reason to pause the service's other calls.
        return replace(await _reporting(self._look(context), context), again="no", health=None)

    async def _look(self, context: CallContext) -> Attempt:
        mark = self.client.bookmarks.setdefault(self.link, Bookmark.from_link(self.link))
        async with self.client.connections() as connections:
            payload = await replies.find(connections, mark, self.answer.places, _POLL_SECONDS)
        if payload is None:
            return Attempt(Result("accepted", 202))
        self.client.bookmarks.pop(self.link, None)
        if len(payload) > (limit := self.client.settings.max_reply_size):
            warning = f"The reply is left out, as it is larger than `max_reply_size`, {limit} bytes."
            return Attempt(Result("done", 200, partial=True, warnings=(warning,)))
        await context.make_room(len(payload))
        decoded = read_reply(media.JSON, payload)
        return Attempt(Result("done", 200, decoded.value, warnings=(decoded.loss,) if decoded.loss else ()))


async def _reporting(work: Awaitable[Attempt], context: CallContext) -> Attempt:
    """Turns what can go wrong before any record has left into an attempt."""
    try:
        return await work
    except CredentialsError as error:
        return without_credentials(context, error)
    except Refused as refusal:
        attempt = context.no_reply(f"cannot be called: its broker answered {refusal}")
        return attempt if refusal.is_transient else replace(attempt, again="no")
    except Unreachable as error:
        return context.no_reply(f"has no broker that can be reached ({error})", "unreachable")
    except UnsupportedCodecError:
        return context.no_reply("compresses its replies with a codec that is not installed")
    except BROKEN:
        return context.no_reply("has no broker that can be reached (it hung up)", "unreachable")


def _refused_record(refusal: Refused, service: str, context: CallContext) -> Attempt:
    if not producer.left_nothing(refusal):
        return context.no_reply(f"may have the record, but its broker answered {refusal}", "tool_failed")
    error = f"The broker of {service} refused the record: {refusal}."
    result = Result("unknown" if context.in_doubt else "failed", error=error)
    return Attempt(result, "retry" if producer.is_worth_another_try(refusal) else "no")
