"""Server-sent events, split as their bytes arrive."""

from gateway.models.failure import Failure

MAX_EVENT_BYTES = 8 * 1024 * 1024


class EventSplitter:
    """Gives the data of each whole event. Event names are not needed: every API repeats them in the data."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0
        self._after_return = False

    def feed(self, received: bytes) -> list[bytes]:
        if self._after_return:
            received = received.removeprefix(b"\n")
        self._after_return = received.endswith(b"\r")
        self._held += len(received)
        lines = received.splitlines()
        unfinished = lines.pop() if received and received[-1] not in b"\r\n" else None
        if lines and self._line:
            lines[0] = b"".join((*self._line, lines[0]))
            self._line.clear()
        if unfinished:
            self._line.append(unfinished)
        events = []
        for line in lines:
            if not line:
                self._held = 0
                if event := b"\n".join(self._data).strip():
                    events.append(event)
                self._data.clear()
            elif line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"\xef\xbb\xbfdata:"):
                self._data.append(line[8:])
        if self._held > MAX_EVENT_BYTES:
            raise Failure("it sent an event of more than 8 MB", retry=False)
        return events
