"""Telling this process's own lack of something from a peer's failure."""

import contextlib
import errno
import resource
import socket
from collections.abc import Iterator

from sidecar.capacity.delay import has_just_stalled

_LACKS: dict[int | None, str] = {
    errno.EMFILE: "has run out of open files",
    errno.ENFILE: "has run out of open files",
    errno.ENOBUFS: "has run out of network buffers",
    errno.ENOMEM: "has run out of memory",
    errno.EADDRNOTAVAIL: "has no free local port or address",
}
# macOS reports no hard limit, yet refuses a soft one above the last of these.
_FILE_LIMITS = (2**20, 10_240)


def raise_file_limit() -> None:
    """Each connection is an open file, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in _FILE_LIMITS:
        wanted = most if hard == resource.RLIM_INFINITY else min(most, hard)
        with contextlib.suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def shortage_in(error: BaseException | None) -> str | None:
    """The lack that caused an error, however deeply it is wrapped. The words go on from "The gateway"."""
    for cause in _causes(error):
        if isinstance(cause, OSError) and cause.errno in _LACKS:
            return _LACKS[cause.errno]
        if isinstance(cause, MemoryError):
            return _LACKS[errno.ENOMEM]
        if isinstance(cause, RuntimeError) and "can't start new thread" in str(cause):
            return "has run out of threads"
    return None


def shortage_on_connecting(error: BaseException | None) -> str | None:
    """The same for a connection that was not made. Resolvers and gRPC hide the cause, so a socket is tried too."""
    if lack := shortage_in(error):
        return lack
    if has_just_stalled() and any(isinstance(cause, TimeoutError) for cause in _causes(error)):
        return "was too busy to connect in time"
    try:
        socket.socket().close()
    except OSError as refusal:
        return _LACKS.get(refusal.errno)
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
