"""Prefetches an iterator's items on a background thread."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, producing the next on another thread while the caller handles this one. No item may be None."""
    with ThreadPoolExecutor(1, "prefetch") as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
