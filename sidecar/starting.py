"""What makes a process of our own quick to start and cheap to run. An app that embeds us is left alone."""

import contextlib
import gc
import sys
from collections.abc import Iterator

# Libraries import these if they happen to be installed, for features that we do not use.
_UNUSED = ("rich", "watchfiles", "python_multipart", "multipart", "greenlet")


@contextlib.contextmanager
def importing_quickly(*also_unused: str) -> Iterator[None]:
    hidden = [name for name in (*_UNUSED, *also_unused) if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        # What is loaded by now lives as long as the process, so the collector need not walk it again.
        gc.freeze()
        gc.set_threshold(2000)
        gc.enable()
