"""librdkafka's mock broker, and a front for it that adds what it lacks: TLS, SASL, errors and another address."""

import asyncio
import collections
import contextlib
import struct

import confluent_kafka

PRODUCE, METADATA, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 3, 17, 18, 36
_SASL_FAILED = 58


class Broker:
    """`address` is its first broker's. Records are written and read by librdkafka, as an independent judge."""

    def __init__(self, count):
        self._owner = confluent_kafka.Producer({"test.mock.num.brokers": count, "log_level": 0, "linger.ms": 0})
        self.port = next(iter(self._owner.list_topics(timeout=10).brokers.values())).port
        self.address = f"127.0.0.1:{self.port}"

    def create(self, *topics):
        for topic in topics:
            self._owner.list_topics(topic, timeout=10)

    def send(self, topic, value, headers=(), **options):
        self._owner.produce(topic, value, headers=list(headers), **options)
        assert self._owner.flush(10) == 0

    def records(self, topic):
        options = {"bootstrap.servers": self.address, "group.id": "judge", "enable.auto.commit": False}
        options |= {"enable.partition.eof": True, "fetch.wait.max.ms": 5, "check.crcs": True, "log_level": 0}
        with contextlib.closing(confluent_kafka.Consumer(options)) as consumer:
            partitions = consumer.list_topics(topic, timeout=10).topics[topic].partitions
            consumer.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in partitions])
            records, ended = [], set()
            while len(ended) < len(partitions):
                record = consumer.poll(10)
                if record.error():
                    ended.add(record.partition())
                else:
                    records.append(record)
            return records

    def close(self):
        self._owner.close()


@contextlib.contextmanager
def mock_broker(count=1):
    with contextlib.closing(Broker(count)) as broker:
        yield broker


class Front:
    """Passes requests on to one broker, and tells clients that the broker is at the port `advertised`."""

    def __init__(self, broker):
        self.port = self.advertised = 0
        self.produced = []
        """The bytes of each produce request."""
        self.faults = collections.deque()
        """For the next produce requests: an error code to answer with, or "drop" to store it and hang up."""
        self.logins = []
        """Each mechanism, with what the client sent."""
        self.lets_in = True
        self._broker, self._clients, self._server = broker, set(), None

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    async def start(self, ssl=None):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port, ssl=ssl)
        self.port = self.advertised = self._server.sockets[0].getsockname()[1]

    async def stop(self):
        self._server.close()
        for task in self._clients:
            task.cancel()
        await asyncio.gather(*self._clients, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._clients.add(asyncio.current_task())
        with contextlib.suppress(EOFError, OSError, asyncio.CancelledError), contextlib.closing(writer):
            answers, requests = await asyncio.open_connection("127.0.0.1", self._broker.port)

            async def forward(request):
                requests.write(_sized(request))
                return await _frame(answers)

            with contextlib.closing(requests):
                while reply := await self._answer(await _frame(reader), forward):
                    writer.write(_sized(reply))

    async def _answer(self, request, forward):
        kind, _, number, name_size = struct.unpack_from(">hh4sh", request)
        body = request[10 + name_size :]
        if kind == SASL_HANDSHAKE:
            self._mechanism = body[2:].decode()
            return number + struct.pack(">hi", 0, 1) + body
        if kind == SASL_AUTHENTICATE:
            self.logins.append((self._mechanism, body[4:]))
            return number + struct.pack(">hhi", 0 if self.lets_in else _SASL_FAILED, -1, 0)
        if kind == PRODUCE:
            self.produced.append(request)
            if fault := self.faults and self.faults.popleft():
                if fault == "drop":
                    await forward(request)
                    return None
                return number + struct.pack(">ih1siihqqqi", 1, 1, b"t", 1, 0, fault, -1, -1, -1, 0)
        reply = await forward(request)
        if kind == API_VERSIONS:
            (count,) = struct.unpack_from(">i", reply, 6)
            added = struct.pack(">6h", SASL_HANDSHAKE, 1, 1, SASL_AUTHENTICATE, 0, 0)
            return (
                reply[:6] + struct.pack(">i", count + 2) + reply[10 : 10 + 6 * count] + added + reply[10 + 6 * count :]
            )
        own, told = (b"127.0.0.1" + struct.pack(">i", port) for port in (self._broker.port, self.advertised))
        return reply.replace(own, told) if kind == METADATA else reply


async def _frame(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def _sized(data):
    return len(data).to_bytes(4) + data


@contextlib.asynccontextmanager
async def front_of(broker, ssl=None):
    front = Front(broker)
    await front.start(ssl)
    try:
        yield front
    finally:
        await front.stop()
