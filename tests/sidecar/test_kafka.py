"""Verifying a Kafka record."""

import asyncio
import time

import pytest

from sidecar.kafka import RecordVerifier, Refusal, record_claims
from tests.support.sockets import serving

HEADERS = [("region", b"eu")]


@pytest.fixture
async def verifier(issuer):
    async with serving(issuer, lifespan="off") as url:
        yield lambda **options: RecordVerifier(audience="shop", jwks_url=url, **options)


@pytest.fixture
def record(issuer):
    def signed(age=0, **claims):
        now = int(time.time()) - age
        claims = record_claims("orders", b"k", b"{}", HEADERS) | {"iat": now, "exp": now + 4, "call": "c1", **claims}
        headers = [*HEADERS, ("X-Agent-Context", issuer.unusual_token(claims).encode())]
        return {"topic": "orders", "key": b"k", "value": b"{}", "headers": headers}

    return signed


async def verdict(verifier, record):
    try:
        return (await verifier.verify(**record)).user
    except Refusal as refusal:
        return refusal.reason


async def test_a_changed_record_is_refused_and_does_not_use_up_the_real_one(verifier, record):
    checking, good = verifier(), record()
    token = good["headers"][-1]
    for change, reason in [
        ({"topic": "refunds"}, "target_mismatch"),
        ({"key": b"other"}, "target_mismatch"),
        ({"key": None}, "target_mismatch"),
        ({"value": b"{ }"}, "body_mismatch"),
        ({"value": None}, "body_mismatch"),
        ({"headers": [token]}, "header_mismatch"),
        ({"headers": [("region", b"us"), token]}, "header_mismatch"),
        ({"headers": [*HEADERS, ("Region", b"us"), token]}, "header_mismatch"),
        ({"headers": None}, "missing_token"),
        ({"headers": [*HEADERS, token, token]}, "malformed_token"),
        ({"headers": [("X-Agent-Context", b"\xff")]}, "malformed_token"),
        (record(aud="other"), "wrong_audience"),
        ({"headers": [*good["headers"], ("added-by-a-mirror", None)]}, "user-1"),
    ]:
        assert await verdict(checking, good | change) == reason, change


async def test_a_record_is_good_until_max_age_and_only_if_the_broker_had_it_in_time(verifier, record):
    assert await verdict(verifier(), record(age=600)) == "user-1"
    assert await verdict(verifier(max_age=300), record(age=600)) == "expired"
    assert await verdict(verifier(), record(age=-600)) == "not_yet_valid"
    assert await verdict(verifier(), record(age=600) | {"appended_at": time.time() - 600}) == "user-1"
    assert await verdict(verifier(), record(age=600) | {"appended_at": time.time() - 500}) == "expired"


async def test_a_call_is_admitted_once_whatever_its_token(verifier, record):
    checking, first = verifier(), record()
    verdicts = [await verdict(checking, each) for each in (first, first, record(), record(call="c2"))]
    assert verdicts == ["user-1", "replayed", "replayed", "user-1"]


async def test_approval_can_be_required_also_with_no_event_loop(verifier, record):
    checking = verifier(require_approval=True)
    assert await verdict(checking, record()) == "approval_required"
    context = await asyncio.to_thread(checking.verify_blocking, **record(approved_by={"sub": "ann"}))
    assert context.approved_by == {"sub": "ann"}


async def test_a_token_fits_only_its_own_transport(verifier, issuer, guard):
    for_http = [("X-Agent-Context", issuer.token("SEND", "orders", body=b"{}").encode())]
    sent = {"topic": "orders", "key": None, "value": b"{}", "headers": for_http}
    assert await verdict(verifier(), sent) == "method_mismatch"
    for_kafka = issuer.signer.sign({"iss": "toolway", "aud": "shop", "sub": "u"} | record_claims("/", None, b"", []))
    async with guard() as client:
        assert (await client.get("/", headers={"X-Agent-Context": for_kafka})).json()["reason"] == "method_mismatch"
