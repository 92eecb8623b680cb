"""The gate and the test for shortages, which the proxy and the gateway share."""

import asyncio
import errno
import time

import pytest

from sidecar.capacity import gate as gates
from sidecar.capacity.gate import Gate
from sidecar.capacity.shortage import shortage_in, shortage_on_connecting


async def passes(gate, party=None):
    return gate.enter() or await gate.wait(party)


@pytest.fixture
async def gate():
    watching = asyncio.create_task((gate := Gate(lambda: 0.3)).delay.watch())
    await asyncio.sleep(0)
    yield gate
    watching.cancel()


async def test_a_burst_is_let_in_a_few_at_a_time():
    gate = Gate()
    burst = [asyncio.create_task(passes(gate)) for _ in range(500)]
    await asyncio.sleep(0)
    assert sum(each.done() for each in burst) == 16
    assert all(await asyncio.gather(*burst))


async def test_one_stall_sheds_nothing_and_excuses_a_connection_that_timed_out(gate):
    assert shortage_on_connecting(TimeoutError()) is None
    burst = asyncio.gather(*(passes(gate) for _ in range(50)))
    await asyncio.sleep(0)
    time.sleep(0.7)
    assert "too busy" in shortage_on_connecting(TimeoutError())
    assert shortage_on_connecting(ConnectionRefusedError()) is None
    assert all(await burst)


async def test_a_late_loop_sheds_the_flood_and_serves_the_quiet_tenant(gate, monkeypatch):
    monkeypatch.setattr(gates, "_LONGEST_WAIT_SECONDS", 0.3)
    flood = asyncio.gather(*(passes(gate, "flood") for _ in range(400)))
    quiet = asyncio.gather(*(passes(gate, "quiet") for _ in range(2)))
    while not flood.done():
        time.sleep(0.06)
        await asyncio.sleep(0)
    assert (await quiet, gate.is_pressed) == ([True, True], True)
    assert 0 < sum(await flood) < 200
    assert await passes(gate, "flood")


async def test_a_queue_that_stands_takes_no_more_but_another_tenants_does():
    is_stuck = True
    gate = Gate(lambda: 0, lambda: is_stuck)
    flood = [asyncio.create_task(passes(gate, "flood")) for _ in range(30)]
    quiet = asyncio.create_task(passes(gate, "quiet"))
    await asyncio.sleep(0)
    assert not any(each.done() for each in flood)
    assert gate.sheds("flood")
    assert [gate.sheds("quiet") for _ in range(17)] == [False] * 16 + [True]
    is_stuck = False
    assert await quiet
    await asyncio.gather(*flood)


async def test_a_queue_at_its_bound_sheds_before_the_burst_is_over():
    is_stuck = True
    gate = Gate(is_backed_up=lambda: is_stuck, most_waiting=40)
    flood = [asyncio.create_task(passes(gate)) for _ in range(40)]
    await asyncio.sleep(0)
    assert not gate.is_shedding
    flood.append(asyncio.create_task(passes(gate)))
    await asyncio.sleep(0)
    assert gate.is_shedding
    is_stuck = False
    await asyncio.gather(*flood)


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        *((OSError(number, ""), "open files") for number in (errno.EMFILE, errno.ENFILE)),
        (OSError(errno.ENOBUFS, ""), "buffers"),
        (OSError(errno.ENOMEM, ""), "memory"),
        (OSError(errno.EADDRNOTAVAIL, ""), "local port"),
        (RuntimeError("can't start new thread"), "threads"),
    ],
)
def test_a_shortage_is_found_inside_the_error_that_wraps_it(cause, words):
    wrapper = ValueError()
    wrapper.__context__ = cause
    assert words in shortage_in(wrapper)
    assert shortage_in(OSError(errno.ECONNRESET, "")) is None
