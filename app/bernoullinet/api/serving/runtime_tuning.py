"""Tunes the garbage collector, the GIL switch interval and glibc's allocator for serving."""

import asyncio
import ctypes
import gc
import sys

import numpy as np

MMAP_THRESHOLD_BYTES = 2**23
TRIM_THRESHOLD_BYTES = 2**24  # a request whose peak memory exceeds this is followed by malloc_trim
SWITCH_INTERVAL_SECONDS = 0.0005


def tune_runtime() -> None:
    """Call once the libraries and models are loaded."""
    gc.freeze()  # library objects are never freed, so collections can skip them
    gc.set_threshold(20_000)  # above the object count of in-flight requests, which reference counting mostly frees
    gc.enable()
    # The event loop releases the GIL several times per request, and by default a busy thread then holds it for 5 ms.
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    # glibc raises its mmap threshold to the largest block freed so far, and maps new pages for any larger block.
    # Those page faults would take a third of a large prediction's time.
    np.empty(MMAP_THRESHOLD_BYTES, np.uint8)


def schedule_malloc_trim() -> None:
    """Schedule malloc_trim, to return freed memory to the OS. Only glibc retains it, and only glibc has this call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        loop = asyncio.get_running_loop()
        loop.call_later(0.1, loop.run_in_executor, None, trim, 0)
