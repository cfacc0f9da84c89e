"""The tf.data pipeline that decompresses sampled rows while the learner trains on earlier ones."""

import math
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..envs.spec import EnvironmentSpec
from ..replay.buffer import Rows, decode_rows, make_batch_signature
from ..replay.transitions import Batch
from ..runtime.backend import tf

_PREFETCH_COUNT = 2
# Observation values decompressed in one call, which wakes a thread and acquires the GIL repeatedly.
_CHUNK_VALUE_COUNT = 128 * 84 * 84 * 4


class BatchPrefetcher:
    """Yields exactly the enqueued batches, in order, so timing cannot affect training."""

    def __init__(self, spec: EnvironmentSpec, batch_size: int, device: str | None = None) -> None:
        self._spec = spec
        self._queue: SimpleQueue[tuple[Rows, NDArray[np.float32]] | None] = SimpleQueue()
        self._batches_per_chunk = max(
            1, _CHUNK_VALUE_COUNT // (batch_size * math.prod(spec.observation_shape))
        )
        signature = make_batch_signature(spec, (None, batch_size))
        self._dtypes = [field.dtype for field in signature]
        shapes = [field.shape for field in signature]
        no_autograph = tf.autograph.experimental.do_not_convert
        options = tf.data.Options()
        options.autotune.enabled = False
        # Blocking on the queue must not occupy one of the learner's threads.
        options.threading.private_threadpool_size = 1
        # Under op determinism, tf.data prefetches only from stateless functions. The chunk index
        # is an input so that the call is not folded into a constant.
        decode = partial(tf.numpy_function, self._decode, Tout=self._dtypes, stateful=False)
        dataset = (
            tf.data.Dataset.counter()
            .map(no_autograph(lambda chunk_index: tuple(decode([chunk_index]))))
            .take_while(no_autograph(lambda observation, *_: tf.size(observation) > 0))
            .map(
                no_autograph(
                    lambda *fields: Batch(*map(tf.ensure_shape, fields, shapes, strict=True))
                )
            )
            .prefetch(_PREFETCH_COUNT)
            .unbatch()
            .with_options(options)
        )
        if device:
            prefetch = tf.data.experimental.prefetch_to_device(device, _PREFETCH_COUNT)
            dataset = dataset.apply(prefetch)
        self._iterator = iter(dataset)

    def enqueue(self, rows: Rows, weights: NDArray[np.float32]) -> tf.data.Iterator:
        """Enqueues arrays of shape [update_count, batch_size], and returns the batch iterator."""
        for start in range(0, len(rows), self._batches_per_chunk):
            chunk = slice(start, start + self._batches_per_chunk)
            self._queue.put((rows[chunk], weights[chunk]))
        return self._iterator

    def close(self) -> None:
        """Ends the dataset, and waits for its thread to finish."""
        self._queue.put(None)
        for _ in self._iterator:
            pass
        del self._iterator

    def _decode(self, _chunk_index: np.int64) -> tuple[Any, ...]:
        if (chunk := self._queue.get()) is None:  # Empty arrays end the dataset.
            return tuple(np.empty(0, dtype.name) for dtype in self._dtypes)
        return tuple(decode_rows(*chunk, self._spec))
