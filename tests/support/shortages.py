"""Running a real process out of open files, and filling a gate."""

import contextlib
import resource


@contextlib.contextmanager
def no_more_files(pid):
    """Those that are open stay so."""
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def shed_all(monkeypatch, gate):
    """Returns the parties whose work comes to the gate from now on."""
    parties = []

    async def wait(party):
        parties.append(party)
        return False

    monkeypatch.setattr(gate, "enter", lambda: False)
    monkeypatch.setattr(gate, "wait", wait)
    return parties
