import threading

from discovery import pacing


def rests_beside(main_thread_work, monkeypatch):
    """How often a thread rests when the main thread's CPU clock moves by this much between looks."""
    rests, used = [], iter(range(1, 100))
    monkeypatch.setattr(pacing.time, "clock_gettime", lambda clock: next(used) * main_thread_work)
    monkeypatch.setattr(pacing.time, "sleep", rests.append)

    def work():
        pacing._pace.due = 0
        pacing.give_way()

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    return sum(map(bool, rests))


def test_a_thread_rests_only_while_the_main_one_works_and_never_for_good(monkeypatch):
    assert (rests_beside(0, monkeypatch), rests_beside(0.001, monkeypatch)) == (0, 10)
