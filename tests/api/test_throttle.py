import asyncio

from hypothesis import given
from hypothesis import strategies as st

from bernoullinet.api.http.throttle import ITERATION_BYTES, MIN_THROTTLED_BYTES, ParseThrottle


@given(st.lists(st.tuples(st.integers(MIN_THROTTLED_BYTES, ITERATION_BYTES), st.booleans()), min_size=1, max_size=40))
def test_burst_is_parsed_in_order_with_bounded_bytes_per_iteration(requests):
    """Each request is a size in bytes, and whether it is cancelled while it waits."""

    async def run_burst():
        throttle, parsed_indices, iteration_sizes = ParseThrottle(), [], []

        async def parse_request(index, size):
            await throttle.acquire(size)
            parsed_indices.append(index)

        tasks = [asyncio.create_task(parse_request(index, size)) for index, (size, _) in enumerate(requests)]
        for _ in range(len(requests) + 3):
            parsed_count = len(parsed_indices)
            await asyncio.sleep(0)
            iteration_sizes.append(sum(requests[index][0] for index in parsed_indices[parsed_count:]))
            [task.cancel() for task, (_, is_cancelled) in zip(tasks, requests, strict=True) if is_cancelled]
        return parsed_indices, iteration_sizes

    parsed_indices, iteration_sizes = asyncio.run(run_burst())
    assert parsed_indices == sorted(parsed_indices)
    assert set(parsed_indices) >= {index for index, (_, is_cancelled) in enumerate(requests) if not is_cancelled}
    assert max(iteration_sizes) < 2 * ITERATION_BYTES
