"""Limits the bytes parsed per event loop iteration, so that an overload does not wait in the sockets, where it is
neither counted nor shed, and delays the health probes."""

import asyncio

MIN_THROTTLED_BYTES = 2**13  # a smaller body costs little more to parse than to throttle
ITERATION_BYTES = 2**21  # a few milliseconds of parsing


class ParseThrottle:
    def __init__(self, iteration_bytes: int = ITERATION_BYTES) -> None:
        self._iteration_bytes = iteration_bytes
        self._acquired_bytes = 0
        self._lock = asyncio.Lock()  # keeps the waiters in order

    async def acquire(self, size: int) -> None:
        """Wait until `size` bytes may be parsed on the event loop: immediately, unless this iteration is full."""
        async with self._lock:
            while not self.try_acquire(size):
                await asyncio.sleep(0)

    def try_acquire(self, size: int) -> bool:
        """Count `size` bytes against this iteration, or return False if it is already full."""
        if self._acquired_bytes >= self._iteration_bytes:
            return False
        if not self._acquired_bytes:
            asyncio.get_running_loop().call_soon(setattr, self, "_acquired_bytes", 0)
        self._acquired_bytes += size
        return True
