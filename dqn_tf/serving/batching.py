"""Runs inference on worker threads: merges concurrent requests, and splits large ones.

No request waits for a batch to fill. A batch is whatever has queued while the workers were busy.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..types import Arrays
from .servable import Servable

# A large request is split evenly among the workers. This bounds the activations of each shard.
_MAX_SHARD_BATCHES = 4


class _Task(NamedTuple):
    servable: Servable
    inputs: Arrays
    row_count: int
    future: asyncio.Future[Arrays]


type _Result = Arrays | Exception


class Batcher:
    """A queue of predictions, and the threads that run them until `close`.

    Args:
        worker_count: The number of batches that run concurrently.
        record_batch: Receives each batch's row count and duration in seconds, on its worker.
    """

    def __init__(self, worker_count: int, record_batch: Callable[[int, float], None]) -> None:
        self._record_batch = record_batch
        self._queue: deque[_Task] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        self._workers = [
            threading.Thread(target=self._run_worker, daemon=True) for _ in range(worker_count)
        ]
        for worker in self._workers:
            worker.start()

    async def predict(self, servable: Servable, inputs: Arrays) -> Arrays:
        """Returns `servable.predict(inputs)`. All calls must come from one event loop."""
        loop, row_count = asyncio.get_running_loop(), len(next(iter(inputs.values())))
        size = max(math.ceil(row_count / len(self._workers)), servable.max_batch_size)
        size = min(size, _MAX_SHARD_BATCHES * servable.max_batch_size)
        tasks = [
            _Task(
                servable,
                _slice_rows(inputs, start, start + size),
                min(size, row_count - start),
                loop.create_future(),
            )
            for start in range(0, row_count, size)
        ]
        with self._condition:
            self._queue.extend(tasks)
            self._condition.notify(len(tasks))
        if len(tasks) == 1:
            return await tasks[0].future
        try:
            return _concatenate_rows(await asyncio.gather(*(task.future for task in tasks)))
        finally:
            for task in tasks:  # After one has failed, the workers skip the others.
                task.future.cancel()

    def close(self) -> None:
        """Waits for the running batches. Call it before the event loop closes."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for worker in self._workers:
            worker.join()

    def _run_worker(self) -> None:
        while tasks := self._take_batch():
            loop = tasks[0].future.get_loop()
            loop.call_soon_threadsafe(_resolve_futures, tasks, self._run_batch(tasks))
            del tasks  # An idle worker must not keep an unloaded version in memory.

    def _take_batch(self) -> list[_Task]:
        """Waits for the oldest tasks that share a version and fit in a batch. Empty if closed."""
        tasks: list[_Task] = []
        row_count = 0
        with self._condition:
            while not tasks and not self._is_closed:
                self._condition.wait_for(lambda: self._queue or self._is_closed)
                while self._queue:
                    task = self._queue[0]
                    is_full = row_count + task.row_count > task.servable.max_batch_size
                    if tasks and (is_full or task.servable is not tasks[0].servable):
                        break
                    if not self._queue.popleft().future.cancelled():
                        tasks.append(task)
                        row_count += task.row_count
        return tasks

    def _run_batch(self, tasks: Sequence[_Task]) -> list[_Result]:
        start_time = time.perf_counter()
        try:
            outputs = tasks[0].servable.predict(_concatenate_rows([x.inputs for x in tasks]))
        except Exception as error:
            if len(tasks) == 1:
                return [error]
            # One client's invalid input must not fail the others.
            return [result for task in tasks for result in self._run_batch([task])]
        results: list[_Result] = []
        start = 0
        for task in tasks:
            results.append(_slice_rows(outputs, start, start + task.row_count))
            start += task.row_count
        self._record_batch(start, time.perf_counter() - start_time)
        return results


def _resolve_futures(tasks: Sequence[_Task], results: Sequence[_Result]) -> None:
    for task, result in zip(tasks, results, strict=True):
        if task.future.cancelled():
            continue
        if isinstance(result, Exception):
            task.future.set_exception(result)
        else:
            task.future.set_result(result)


def _slice_rows(arrays: Arrays, start: int, stop: int) -> Arrays:
    return {name: array[start:stop] for name, array in arrays.items()}


def _concatenate_rows(parts: Sequence[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
