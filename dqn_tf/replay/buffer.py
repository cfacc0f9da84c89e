"""The replay buffer. Samplers and eviction policies select its indices."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..types import Indices
from .compression import compress_frame, decompress_observations
from .transitions import Batch, CompressedObservation, Transition

type Rows = NDArray[Any]  # of `make_row_dtype`


def make_row_dtype(stacked_frames: int) -> np.dtype[Any]:
    """Returns the structured dtype of a `Transition` with references to compressed frames."""
    observation = np.dtype((object, (stacked_frames,)))
    dtypes = (observation, np.int32, np.float32, np.float32, observation)
    return np.dtype(list(zip(Transition._fields, dtypes, strict=True)), align=True)


def decode_rows(rows: Rows, weights: NDArray[np.float32], spec: EnvironmentSpec) -> Batch:
    """Decompresses `rows`. Each array in the result has `rows.shape` as its leading axes."""
    frames = np.stack([rows["observation"], rows["next_observation"]])
    observation, next_observation = decompress_observations(frames, spec)
    numbers = (np.ascontiguousarray(rows[name]) for name in ("action", "reward", "discount"))
    action, reward, discount = numbers
    return Batch(observation, action, reward, discount, next_observation, weights)


@dataclass(frozen=True)
class ReplayState:
    """A buffer's state, except for its rows. Both arrays have one entry for each stored row."""

    capacity: int
    total_add_count: int
    latest_add_count: int
    cursor: int
    max_priority: float
    transition_ids: NDArray[np.int64]
    priorities: NDArray[np.float32]


class ReplayBuffer:
    """Stores transitions with LZ4-compressed observations. `len` gives their number.

    Args:
        spec: The environment's spec, which gives the shape and dtype of an observation.
        capacity: The maximum number of transitions. When it is full, the oldest are evicted.
        seed: The seed of `sample` and `as_dataset`.

    Raises:
        InputError: `capacity` is less than 1.
    """

    def __init__(self, spec: EnvironmentSpec, capacity: int, seed: int | None = None) -> None:
        if capacity < 1:
            raise InputError(f"`capacity` must be at least 1, received {capacity}.")
        self.spec, self.capacity = spec, capacity
        self.rows = np.zeros(capacity, make_row_dtype(spec.stacked_frames))
        self.transition_ids = np.zeros(capacity, np.int64)  # increasing in order of insertion
        self.priorities = np.zeros(capacity, np.float32)
        self.total_add_count = 0
        self.latest_add_count = 0  # in the latest call of `add`
        self.cursor = 0  # the next index to write under FIFO eviction
        self._size = 0
        self._max_priority = 1.0
        self._rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return self._size

    def add(
        self, transitions: Sequence[Transition], evicted_indices: Indices | None = None
    ) -> Indices:
        """Stores transitions.

        Args:
            transitions: In chronological order.
            evicted_indices: The indices to overwrite once the buffer is full. The default is
                those of the oldest transitions.

        Returns:
            The index of each transition. If they exceed `capacity`, only the last are stored.

        Raises:
            InputError: An observation does not have the shape `spec.observation_shape`.
        """
        compressed = [
            (self._compress(observation), *numbers, self._compress(next_observation))
            for observation, *numbers, next_observation in transitions[-self.capacity :]
        ]
        rows = np.array(compressed, self.rows.dtype)
        indices = (self.cursor + np.arange(len(rows))) % self.capacity
        if evicted_indices is not None:
            indices[len(rows) - len(evicted_indices) :] = evicted_indices
        self.rows[indices] = rows
        self.transition_ids[indices] = self.total_add_count + np.arange(len(rows))
        self.priorities[indices] = self._max_priority  # so that each is sampled soon
        self.total_add_count += len(rows)
        self.latest_add_count = len(rows)
        self._size = min(self._size + len(rows), self.capacity)
        self.cursor = (self.cursor + len(rows)) % self.capacity
        return indices

    def sample(self, batch_size: int) -> Batch:
        """Samples uniformly, with replacement.

        Args:
            batch_size: The number of transitions.

        Returns:
            NumPy arrays. Every `weight` is 1.

        Raises:
            InputError: The buffer is empty.
        """
        if not self._size:
            raise InputError("Cannot sample from an empty replay buffer. Call `add` first.")
        rows = self.rows[self._rng.integers(self._size, size=batch_size)]
        return decode_rows(rows, np.ones(batch_size, np.float32), self.spec)

    def as_dataset(self, batch_size: int) -> Any:
        """Returns an infinite `tf.data.Dataset` of `sample(batch_size)`.

        Each batch is drawn on demand, so it can include transitions that were added later.

        Args:
            batch_size: The number of transitions in each `Batch` of tensors.
        """
        from ..runtime.backend import tf

        def generate_batches() -> Iterator[Batch]:
            while True:
                yield self.sample(batch_size)

        signature = make_batch_signature(self.spec, (batch_size,))
        return tf.data.Dataset.from_generator(generate_batches, output_signature=signature)

    def count_evictions(self, add_count: int) -> int:
        """Counts the stored transitions that an `add` would evict.

        Args:
            add_count: The number of transitions to add.
        """
        return max(0, self._size + min(add_count, self.capacity) - self.capacity)

    def set_priorities(self, indices: Indices, priorities: NDArray[Any]) -> None:
        """Sets the priorities for prioritised sampling.

        Args:
            indices: Buffer indices, in any shape.
            priorities: One positive value for each index.
        """
        self.priorities[indices] = priorities
        self._max_priority = float(priorities.max(initial=self._max_priority))

    def get_state(self) -> ReplayState:
        """Returns everything but `rows`, which a checkpoint writes incrementally."""
        return ReplayState(
            self.capacity,
            self.total_add_count,
            self.latest_add_count,
            self.cursor,
            self._max_priority,
            self.transition_ids[: self._size],
            self.priorities[: self._size],
        )

    def set_state(
        self, state: ReplayState, chunks: Iterable[tuple[NDArray[np.int64], Rows]]
    ) -> int:
        """Restores a state from `get_state`.

        Args:
            state: It may come from a buffer of another capacity. The newest transitions are kept.
            chunks: Pairs of transition IDs and their rows. IDs that `state` lacks are ignored.

        Returns:
            The number of transitions in `state` that no chunk contains.
        """
        transition_ids, priorities = state.transition_ids, state.priorities
        rows = np.zeros(len(transition_ids), self.rows.dtype)
        is_loaded, id_index = np.zeros(len(rows), bool), TransitionIndex(transition_ids)
        for chunk_ids, chunk_rows in chunks:
            is_present, indices = id_index.find(chunk_ids)
            rows[indices], is_loaded[indices] = chunk_rows[is_present], True

        order, self.cursor = np.flatnonzero(is_loaded), state.cursor
        if len(order) < len(rows) or self.capacity != state.capacity:
            order = order[np.argsort(transition_ids[order])][-self.capacity :]
            self.cursor = len(order) % self.capacity
        self._size = size = len(order)
        self.rows[:size] = rows[order]
        self.transition_ids[:size] = transition_ids[order]
        self.priorities[:size] = priorities[order]
        self.total_add_count, self._max_priority = state.total_add_count, state.max_priority
        self.latest_add_count = min(state.latest_add_count, size)
        return int(np.sum(~is_loaded))

    def _compress(self, observation: Any) -> CompressedObservation:
        if isinstance(observation, tuple) and isinstance(observation[0], bytes):
            return observation
        array, spec = np.asarray(observation, self.spec.observation_dtype), self.spec
        if array.shape != spec.observation_shape:
            raise InputError(
                f"Shape mismatch for an observation: expected {spec.observation_shape},"
                f" received {array.shape}."
            )
        return tuple(map(compress_frame, np.split(array, spec.stacked_frames, axis=-1)))


def make_batch_signature(spec: EnvironmentSpec, leading_shape: tuple[int | None, ...]) -> Batch:
    """Returns a `Batch` of `tf.TensorSpec` whose shapes start with `leading_shape`."""
    from ..runtime.backend import tf

    observation = tf.TensorSpec((*leading_shape, *spec.observation_shape), spec.observation_dtype)
    action, number = (tf.TensorSpec(leading_shape, dtype) for dtype in ("int32", "float32"))
    return Batch(observation, action, number, number, observation, number)


class TransitionIndex:
    """Maps transition IDs to their indices in `transition_ids`."""

    def __init__(self, transition_ids: NDArray[np.int64]) -> None:
        self._order = np.argsort(transition_ids)
        self._sorted_ids = np.append(transition_ids[self._order], -1)  # with a sentinel

    def find(self, transition_ids: NDArray[np.int64]) -> tuple[NDArray[np.bool_], Indices]:
        """Returns a mask of the IDs that are present, and the indices of those."""
        positions = np.searchsorted(self._sorted_ids[:-1], transition_ids)
        is_present = self._sorted_ids[positions] == transition_ids
        return is_present, self._order[positions[is_present]]
