import asyncio
import collections
import itertools
import threading

from gateway.store.sqlite import Sqlite


async def test_the_results_of_one_commit_arrive_in_order_over_several_turns_of_the_loop(tmp_path):
    database, queued, arrivals, turn = Sqlite(tmp_path / "store.db", exclusive=True), threading.Event(), [], 0

    async def job(number):
        arrivals.append((await database.run(lambda _: queued.wait() and number), turn))

    jobs = asyncio.gather(*map(job, range(60)))
    await asyncio.sleep(0)
    queued.set()
    for turn in itertools.takewhile(lambda _: not jobs.done(), itertools.count()):  # noqa: B007
        await asyncio.sleep(0)
    await database.aclose()
    assert [number for number, _ in arrivals] == list(range(60))
    assert max(collections.Counter(turn for _, turn in arrivals).values()) < 10
