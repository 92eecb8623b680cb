"""What reaches the broker, and what the gateway says of it."""

import asyncio
import contextlib
import json
import ssl

import confluent_kafka
import pytest
from starlette.responses import JSONResponse

from gateway.settings.sources import KafkaService
from gateway.sources.kafka import producer
from gateway.sources.kafka.cluster import Cluster
from sidecar.kafka import RecordVerifier
from tests.support import scripted_model
from tests.support.certificates import Authority
from tests.support.commands import run_toolway
from tests.support.kafka import PRODUCE, front_of
from tests.support.kafka_bank import PAYMENTS, document
from tests.support.relay import relay_to
from tests.support.sockets import eventually, serving


async def pay(client, **arguments):
    return (await client.tool("k_pay", **{"to": "ann", **arguments})).json()


def producer_state(request):
    """The acks of a produce request, and its batch's producer id and first sequence number."""
    acks = request.index(b"toolway") + len("toolway") + 2
    batch = request.index(PAYMENTS.encode()) + len(PAYMENTS) + 12
    fields = (request[acks : acks + 2], request[batch + 43 : batch + 51], request[batch + 53 : batch + 57])
    return tuple(int.from_bytes(field, signed=True) for field in fields)


@pytest.fixture
def keyed(tmp_path):
    described = document()
    described["channels"]["pay"]["messages"]["only"] |= {
        "bindings": {"kafka": {"key": {"type": "string"}}},
        "headers": {"properties": {"region": {"type": "string"}}},
    }
    (tmp_path / "keyed.json").write_text(json.dumps(described))
    return {"asyncapi": str(tmp_path / "keyed.json"), "wait": False}


@pytest.fixture
async def relay(bank):
    async with relay_to(bank.front.port) as running:
        bank.front.advertised, bank.settings["brokers"] = running.port, [f"127.0.0.1:{running.port}"]
        yield running


def is_produce(data):
    return int.from_bytes(data[4:6]) == PRODUCE


async def test_a_record_arrives_exactly_and_verifies(start, bank, keyed):
    client = await start(**keyed, bind={"account": "user"})
    arguments = '{"to": "安", "amount": 123456789012345678901234567890, "key": "k1", "region": "eu"}'
    await client.post("/v1/tools/k_pay", content=arguments, headers={"Content-Type": "application/json"})
    (record,) = bank.broker.records(PAYMENTS)
    verifier = RecordVerifier(audience="k", jwks_url=f"{client.url}/.well-known/jwks.json")
    context = await verifier.verify(record.topic(), record.key(), record.value(), record.headers())
    assert (
        record.value().decode() == f'{{"to":"安","amount":123456789012345678901234567890,"account":"{context.user}"}}'
    )
    assert (record.key(), dict(record.headers())["region"]) == (b"k1", b"eu")
    assert record.partition() == confluent_kafka.murmur2(b"k1", 4)
    assert set(context.claims["headers_sha256"]) == {"content-type", "region", "Idempotency-Key", "correlation_id"}


async def test_records_are_numbered_under_one_producer_id_until_one_is_in_doubt(start, bank, keyed):
    client = await start(**keyed)
    bank.front.faults += [None, None, "drop"]
    outcomes = [(await pay(client, key="k", amount=n))["outcome"] for n in range(4)]
    assert outcomes == ["accepted", "accepted", "unknown", "accepted"]
    acks, ids, sequences = zip(*map(producer_state, bank.front.produced), strict=True)
    assert (set(acks), sequences, len(bank.broker.records(PAYMENTS))) == ({-1}, (0, 1, 2, 0), 4)
    assert ids[0] == ids[1] == ids[2] != ids[3] and min(ids) >= 0


async def test_an_error_is_a_failure_only_if_the_record_cannot_be_in_the_log(start, bank):
    client = await start(wait=False)
    too_large, not_allowed, too_few_replicas, not_leader, timed_out, too_few_after_append = 10, 29, 19, 6, 7, 20
    expected = {too_large: ("failed", 1), not_allowed: ("failed", 1), too_few_replicas: ("accepted", 2)}
    expected |= dict.fromkeys((not_leader, timed_out, too_few_after_append, 9999), ("unknown", 1))
    for code, wanted in expected.items():
        bank.front.produced.clear()
        bank.front.faults.append(code)
        assert ((await pay(client, amount=code))["outcome"], len(bank.front.produced)) == wanted, code


@pytest.mark.real
async def test_an_idempotent_service_gets_a_record_in_doubt_again_under_the_same_ids(start, bank):
    bank.front.faults.append("drop")
    assert (await pay(await start(idempotent=True)))["outcome"] == "done"
    first, second = (dict(record.headers()) for record in bank.broker.records(PAYMENTS))
    assert all(first[name] == second[name] for name in ("Idempotency-Key", "correlation_id"))


async def test_a_dead_broker_fails_its_calls_and_harms_nothing_else(start, bank):
    await bank.stop()
    client = await start(retries=0)
    assert {"k_pay", "pay"} <= set(await client.tool_names())
    result = await pay(client)
    assert (result["outcome"], "no connection" in result["error"]) == ("failed", True)
    assert (await client.tool("get_account", account_id="a")).json()["outcome"] == "done"


@pytest.mark.real
async def test_a_dead_first_broker_is_passed_over(start, bank):
    async with front_of(bank.broker) as dead:
        pass
    client = await start(brokers=f"{dead.address},{bank.front.address}", retries=0, wait=False)
    client.gateway.registry.services["k"].source._client.seeds.sort(key=lambda seed: seed[1] != dead.port)
    assert (await pay(client))["outcome"] == "accepted"


async def test_a_topic_that_does_not_exist_is_not_made(start, world):
    (file := world.folder / "typo.json").write_text(json.dumps(document()).replace(PAYMENTS, "typo"))
    result = await pay(await start(asyncapi=str(file)))
    assert (result["outcome"], "UNKNOWN_TOPIC_OR_PARTITION for typo" in result["error"]) == ("failed", True)


@pytest.mark.real
@pytest.mark.parametrize("stalls_at_record", [False, True])
async def test_nothing_leaves_after_a_timeout(relay, start, bank, stalls_at_record):
    client, sent = await start(timeout=1, wait=False), []
    relay.watch = lambda link, data: relay.stall() if is_produce(data) or not stalls_at_record else None
    assert (await pay(client))["outcome"] == ("unknown" if stalls_at_record else "failed")
    relay.watch = lambda link, data: sent.append(data)
    if stalls_at_record:
        relay.cut()
    relay.resume()
    await asyncio.sleep(1)
    assert sent == []
    await pay(client, to="bob")
    assert [json.loads(record.value()) for record in bank.broker.records(PAYMENTS)] == [{"to": "bob"}]


@pytest.mark.real
async def test_nothing_leaves_after_a_cancellation(relay, start, world, bank):
    client = await start()
    world.model.add(scripted_model.call("k_pay", {"to": "ann"}))
    relay.stall()
    chat = asyncio.create_task(client.chat("pay"))
    await eventually(lambda: relay.links)
    assert (await client.post("/v1/conversations/c/cancel")).is_success
    assert [call["outcome"] for call in (await chat)["toolCalls"]] == ["withdrawn"]
    relay.resume()
    await eventually(lambda: not relay.links)
    assert bank.front.produced == []


async def test_the_rest_of_a_half_written_record_is_dropped(relay, bank):
    size, seen = 32 * 1024**2, []

    def stop_reading(link, data):
        if not seen:
            link.client.transport.pause_reading()
        seen.append(len(data))

    with contextlib.suppress(TimeoutError):
        async with Cluster("k", KafkaService(**bank.settings)).connections() as connections:
            ready = await producer.connect(connections, PAYMENTS, None, [])
            relay.watch, (link,) = stop_reading, relay.links
            await asyncio.wait_for(ready.append(bytes(size), []), 0.05)
    link.client.transport.resume_reading()
    await eventually(lambda: link.client.ended)
    assert 0 < sum(seen) < size / 2  # Only what the receiver had buffered.


@pytest.mark.real
async def test_tls_with_a_client_certificate_and_a_password(start, bank, tmp_path):
    ours, theirs = Authority(tmp_path, "ours"), Authority(tmp_path, "theirs")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ours.file)
    context.load_cert_chain(ours.issue("broker"))
    context.verify_mode = ssl.CERT_REQUIRED
    async with front_of(bank.broker, context) as front:
        common = {"brokers": front.address, "retries": 0, "auth": {"basic": {"username": "u", "password": "hush"}}}
        wary = await pay(await start(**common, tls={"ca": theirs.file}))
        assert (wary["outcome"], "not trusted" in wary["error"], front.logins) == ("failed", True, [])
        client = await start(**common, tls={"ca": ours.file, "cert": ours.issue("gateway")})
        assert ((await pay(client))["outcome"], front.logins[0]) == ("done", ("PLAIN", b"u\0u\0hush"))
        front.lets_in = False
        refused = await pay(client)
    assert (refused["outcome"], "credentials" in refused["error"], "hush" in str(refused)) == ("failed", True, False)


@pytest.mark.real
@pytest.mark.parametrize("kind", ["bearer", "oauth2"])
async def test_a_token_goes_by_oauthbearer(start, bank, kind):
    async with serving(JSONResponse({"access_token": "t0ken", "token_type": "Bearer"}), lifespan="off") as url:
        auth = {"bearer": "t0ken", "oauth2": {"token_url": url, "client_id": "c", "client_secret": "s"}}[kind]
        assert (await pay(await start(auth={kind: auth}, wait=False)))["outcome"] == "accepted"
    assert bank.front.logins == [("OAUTHBEARER", b"n,,\x01auth=Bearer t0ken\x01\x01")]


@pytest.mark.real
async def test_scram_does_not_send_the_password_or_trust_a_broker_that_cannot_prove_itself(start, bank):
    auth = {"basic": {"username": "u", "password": "hush"}}
    result = await pay(await start(auth=auth, sasl="SCRAM-SHA-512", retries=0))
    ((mechanism, first),) = bank.front.logins
    assert (result["outcome"], mechanism, first[:7], b"hush" in first) == ("failed", "SCRAM-SHA-512", b"n,,n=u,", False)


@pytest.mark.real
async def test_a_changed_document_is_followed(start, bank):
    client = await start(wait=False)
    assert (await pay(client, memo="rent"))["code"] == "invalid_call"
    await bank.change()
    await eventually(
        lambda: "memo" in client.gateway.registry.catalog.entries["k_pay"].tool.compact_schema["properties"]
    )
    await pay(client, memo="rent")
    assert [write.arguments for write in await eventually(bank.writes)] == [{"to": "ann", "memo": "rent"}]


async def test_a_mock_needs_no_broker(start):
    result = await pay(await start(mock=True, brokers=[]))
    assert (result["outcome"], result["body"]["id"]) == ("done", "string")


@pytest.mark.real
async def test_the_commands_work(services, bank, tmp_path):
    (tmp_path / "toolway.yaml").write_text(json.dumps({"services": services()}))
    listed, checked = await run_toolway(tmp_path, "tools"), await run_toolway(tmp_path, "check")
    assert ("k_pay" in listed.out, PAYMENTS in listed.out, checked.status) == (True, True, 0)
    for arguments in (("pay", "--args", '{"to": "ann"}', "--yes"), ("get_account", "--args", '{"id": "p1"}')):
        called = await run_toolway(tmp_path, "call", "k", *arguments)
        assert (called.status, json.loads(called.out)["body"]["id"]) == (0, "p1"), called.err
    assert len(bank.writes()) == 1


@pytest.mark.real
async def test_check_refuses_a_wait_that_polls_a_topic(services, tmp_path):
    wait = {"tool": "get_account", "arguments": {"id": "a"}, "until": "result.id"}
    (tmp_path / "toolway.yaml").write_text(json.dumps({"services": services(wait=wait)}))
    checked = await run_toolway(tmp_path, "check")
    assert checked.status != 0 and "does not answer at once" in checked.out + checked.err
