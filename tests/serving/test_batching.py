import asyncio
import threading
from contextlib import closing

import numpy as np
import pytest

from dqn_tf import InputError
from dqn_tf.serving.batching import Batcher


class FakeServable:
    """Multiplies its input by `factor`, once `gate` is open. It rejects negative values."""

    max_batch_size = 4

    def __init__(self, factor=2):
        self.factor, self.batches = factor, []
        self.gate, self.has_started = threading.Event(), threading.Event()

    def predict(self, inputs):
        self.batches.append(inputs["x"].tolist())
        self.has_started.set()
        assert self.gate.wait(60)
        if (inputs["x"] < 0).any():
            raise InputError("negative")
        return {"y": self.factor * inputs["x"]}


def run_behind_busy_worker(requests, cancelled_index=None):
    """Queues each `(servable, values)` while the only worker is busy, and returns the results."""

    async def send_requests():
        with closing(Batcher(1, lambda *_: None)) as batcher:

            def start_request(servable, values):
                return asyncio.create_task(batcher.predict(servable, {"x": np.array(values)}))

            blocker = FakeServable()
            blocking_task = start_request(blocker, [0])
            await asyncio.to_thread(blocker.has_started.wait, 60)
            tasks = [start_request(*request) for request in requests]
            await asyncio.sleep(0)
            if cancelled_index is not None:
                tasks[cancelled_index].cancel()
            for servable in [*dict(requests), blocker]:
                servable.gate.set()
            await blocking_task
            return await asyncio.gather(*tasks, return_exceptions=True)

    results = asyncio.run(send_requests())
    return [x["y"].tolist() if isinstance(x, dict) else type(x) for x in results]


def test_queued_requests_are_merged_up_to_batch_size():
    servable = FakeServable()
    results = run_behind_busy_worker([(servable, x) for x in ([1], [2, 3], [4], [5], [6])])
    assert results == [[2], [4, 6], [8], [10], [12]]
    assert servable.batches == [[1, 2, 3, 4], [5, 6]]


def test_versions_never_share_a_batch():
    old, new = FakeServable(2), FakeServable(3)
    assert run_behind_busy_worker([(old, [1]), (new, [1]), (old, [2])]) == [[2], [3], [4]]


def test_invalid_request_does_not_fail_its_batch():
    servable = FakeServable()
    results = run_behind_busy_worker([(servable, [x]) for x in (1, -1, 3)])
    assert results == [[2], InputError, [6]]
    assert servable.batches[0] == [1, -1, 3]


def test_cancelled_request_is_not_computed():
    servable = FakeServable()
    results = run_behind_busy_worker([(servable, [x]) for x in (1, 2, 3)], cancelled_index=1)
    assert results == [[2], asyncio.CancelledError, [6]]
    assert servable.batches == [[1, 3]]


@pytest.mark.parametrize(("row_count", "sizes"), [(4, [4]), (11, [5, 6]), (40, [8, 16, 16])])
def test_large_request_is_split_among_workers_in_order(row_count, sizes):
    servable, values = FakeServable(), np.arange(row_count)
    servable.gate.set()

    async def send_request():
        with closing(Batcher(2, lambda *_: None)) as batcher:
            return await batcher.predict(servable, {"x": values})

    np.testing.assert_array_equal(asyncio.run(send_request())["y"], 2 * values)
    assert sorted(map(len, servable.batches)) == sizes
