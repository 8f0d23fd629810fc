"""Combines concurrent prediction requests into one matrix, without ever waiting for a batch to fill."""

import asyncio
from concurrent.futures import Executor
from functools import cached_property

from bernoullinet.api.http.problems import build_problem_response
from bernoullinet.api.serving.coalescing import encode_together
from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.requests import PredictionRequest, ResponseCallback
from bernoullinet.api.serving.responses import predict_batch

TARGET_BATCH_ROWS = 256  # a batch with this many rows takes no further requests

Batch = list[PredictionRequest]


class Batcher:
    """Queues requests by model version, and runs one batch at a time for each version."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._queues: dict[LoadedModel, Batch] = {}  # a version has a queue while a batch is scheduled or running

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def submit(self, request: PredictionRequest, on_response: ResponseCallback, wait: bool = True) -> None:
        """Call `on_response` with the response. With `wait`, that is after this iteration's other requests are read."""
        request.on_response = on_response
        loaded_model = request.loaded_model
        if loaded_model in self._queues:
            self._queues[loaded_model].append(request)
        elif not wait and loaded_model.can_predict_inline(request.row_count):
            _run_batch([request])
            on_response(request.response)
        else:
            self._queues[loaded_model] = [request]
            self._loop.call_soon(self._flush, loaded_model)

    def _flush(self, loaded_model: LoadedModel) -> None:
        batch, row_count = _dequeue_batch(self._queues[loaded_model], loaded_model.max_batch_rows)
        if loaded_model.can_predict_inline(row_count):
            _run_batch(batch)
            self._send_responses(loaded_model, batch)
        else:  # the next batch accumulates meanwhile
            future = self._loop.run_in_executor(self._executor, _run_batch, batch)
            future.add_done_callback(lambda _: self._send_responses(loaded_model, batch))

    def _send_responses(self, loaded_model: LoadedModel, batch: Batch) -> None:
        if self._queues[loaded_model]:
            self._loop.call_soon(self._flush, loaded_model)
        else:
            del self._queues[loaded_model]
        for request in batch:
            request.on_response(request.response)


def _dequeue_batch(queue: Batch, max_rows: int) -> tuple[Batch, int]:
    """Dequeue a batch and return it with its row count. If not all fit, trusted clients go first, oldest first."""
    count = len(queue)
    row_count = sum([request.row_count for request in queue])
    if count > 1 and row_count > TARGET_BATCH_ROWS:
        queue.sort(key=lambda request: not request.context.trusted)
        count = 1
        row_count = queue[0].row_count
        while count < len(queue) and row_count < TARGET_BATCH_ROWS and row_count + queue[count].row_count <= max_rows:
            row_count += queue[count].row_count
            count += 1
    batch = queue[:count]
    del queue[:count]
    return batch, row_count


def _run_batch(batch: Batch) -> None:
    """Set each request's `response`. An exception fails only the request that causes it."""
    try:
        if len(batch) > 1:
            encode_together([request for request in batch if request.X is None])
        if encoded := [request for request in batch if request.X is not None or _try_encode(request)]:
            predict_batch(encoded)
    except Exception as error:
        for request in batch:
            if len(batch) > 1:
                _run_batch([request])
            else:
                request.response = build_problem_response(error, request.context.path)


def _try_encode(request: PredictionRequest) -> bool:
    try:
        request.encode_rows()
    except Exception as error:
        request.response = build_problem_response(error, request.context.path)
    return request.X is not None
