"""Garbage collection that does not stall the streams of a process of our own.

Python walks every object whenever enough have outlived a few moments. Each conversation's objects do, so under load it
would stop all streams for 300 ms several times a minute, and find nothing: reference counts have freed what died.
"""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Callable

_NEVER = 2**31 - 1
_YOUNG_SECONDS = 0.05
_YOUNG_ROUNDS = 20
_BLOCKS_OF_SLACK = 1_500_000  # Some 150 MB: more than 500 streams and the reload of a large document take together.
_MMAP_THRESHOLD, _ARENA_MAX = -3, -8  # From glibc's malloc.h.


def return_freed_memory() -> None:
    """glibc would keep what each reload's threads and large buffers have used, and the process would creep up."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 512 * 1024)
        mallopt(_ARENA_MAX, 1)


def is_worth_a_pause(blocks: int, blocks_after_last: int, busy: bool) -> bool:
    return blocks - blocks_after_last > max(blocks_after_last // 4, _BLOCKS_OF_SLACK if busy else 0)


async def collect_gently(is_busy: Callable[[], bool]) -> None:
    """Collect new objects often, so that each pause is short, and all of them only once memory has grown."""
    usual, after_last = gc.get_threshold(), sys.getallocatedblocks()
    gc.set_threshold(usual[0], _NEVER, _NEVER)
    try:
        while True:
            for _ in range(_YOUNG_ROUNDS):
                await asyncio.sleep(_YOUNG_SECONDS)
                # Python waits until objects made outnumber objects freed, which under steady load can take long.
                if is_busy():
                    gc.collect(0)
            if is_worth_a_pause(sys.getallocatedblocks(), after_last, is_busy()):
                gc.collect()
                after_last = sys.getallocatedblocks()
    finally:
        gc.set_threshold(*usual)
