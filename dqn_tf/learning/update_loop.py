"""Running consecutive updates in one graph call, which releases the GIL throughout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..replay.transitions import Batch
from ..runtime.backend import tf
from .losses import LossOutput

_MAX_CHUNK_LENGTH = 128
_MAX_CHUNK_VALUE_COUNT = 2**19  # of observations


def make_function(function: Callable[..., Any], jit_compile: bool = False) -> Any:
    # With `partial`, TensorFlow does not report the tracing of a second learner as retracing.
    return tf.function(partial(function), jit_compile=jit_compile, autograph=False)


class UpdateLoop:
    """Calls `update_fn(batch, update_number)`, a `tf.function`, for each batch of an iterator.

    Launching an XLA computation takes longer than a small network's update. With `jit_compile`,
    one launch therefore loops over a chunk of batches. The chunk is padded to a fixed length, so
    that it is compiled once.
    """

    def __init__(self, update_fn: Any, jit_compile: bool) -> None:
        self._update_fn, self._jit_compile = update_fn, jit_compile
        self._run_fn = make_function(self._run_chunk if jit_compile else self._run_streaming)

    def run(self, batches: tf.data.Iterator, first_number: int, count: int) -> LossOutput:
        """Returns the outputs of `count` updates, as NumPy arrays stacked on a new first axis."""
        length = _get_chunk_length(batches.element_spec) if self._jit_compile else count
        outputs = [
            self._run_fn(
                batches,
                tf.constant(first_number + start, tf.int64),
                tf.constant(min(length, count - start)),
            )
            for start in range(0, count, length)
        ]
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *outputs)

    def _run_streaming(
        self, batches: tf.data.Iterator, first_number: tf.Tensor, count: tf.Tensor
    ) -> LossOutput:
        return self._loop(lambda _: batches.get_next(), batches.element_spec, first_number, count)

    def _run_chunk(
        self, batches: tf.data.Iterator, first_number: tf.Tensor, count: tf.Tensor
    ) -> LossOutput:
        batch_spec = batches.element_spec
        length = _get_chunk_length(batch_spec)
        chunk = tf.map_fn(
            lambda _: batches.get_next(), tf.range(count), fn_output_signature=batch_spec
        )
        padded_indices = tf.minimum(tf.range(length), count - 1)
        chunk = tf.nest.map_structure(lambda field: tf.gather(field, padded_indices), chunk)

        def run_compiled(chunk: Batch, first_number: tf.Tensor, count: tf.Tensor) -> LossOutput:
            def get_batch(index: tf.Tensor) -> Batch:
                return tf.nest.map_structure(lambda field: tf.gather(field, index), chunk)

            return self._loop(get_batch, batch_spec, first_number, count, length)

        outputs = make_function(run_compiled, jit_compile=True)(chunk, first_number, count)
        return tf.nest.map_structure(lambda output: output[:count], outputs)

    def _loop(
        self,
        get_batch: Callable[[tf.Tensor], Batch],
        batch_spec: Batch,
        first_number: tf.Tensor,
        count: tf.Tensor,
        padded_length: int | None = None,
    ) -> LossOutput:
        function = self._update_fn.get_concrete_function(batch_spec, tf.TensorSpec((), tf.int64))
        arrays = tf.nest.map_structure(
            lambda x: tf.TensorArray(x.dtype, padded_length or count, element_shape=x.shape),
            function.structured_outputs,
        )

        def update(index: tf.Tensor, arrays: Any) -> tuple[tf.Tensor, Any]:
            output = self._update_fn(get_batch(index), first_number + tf.cast(index, tf.int64))
            return index + 1, tf.nest.map_structure(lambda a, x: a.write(index, x), arrays, output)

        _, arrays = tf.while_loop(
            lambda index, _: index < count, update, (0, arrays), parallel_iterations=1
        )
        return tf.nest.map_structure(lambda array: array.stack(), arrays)


def _get_chunk_length(batch_spec: Batch) -> int:
    value_count = batch_spec.observation.shape.num_elements() or _MAX_CHUNK_VALUE_COUNT
    return max(1, min(_MAX_CHUNK_VALUE_COUNT // value_count, _MAX_CHUNK_LENGTH))
