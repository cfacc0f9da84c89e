"""Epsilon-greedy action selection."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .errors import RunError


def select_epsilon_greedy_actions(
    q_values: NDArray[np.float32],
    epsilon: float,
    rngs: Sequence[np.random.Generator],
    action_masks: NDArray[np.bool_] | None = None,
) -> list[int]:
    """Selects a uniformly random action with probability `epsilon`, and otherwise the argmax.

    Args:
        q_values: Shape [env_count, action_count].
        epsilon: The probability of a random action, from 0 to 1.
        rngs: One generator for each row, so that no environment's actions depend on another's.
        action_masks: Whether each action is valid, with the shape of `q_values`, as from
            `spec.get_action_masks`. A row without a valid action allows all of them.

    Returns:
        One action index for each row.

    Raises:
        RunError: `q_values` contains NaN or infinity.
    """
    return _sample_actions(q_values, epsilon, rngs, action_masks)[0]


class RepeatingExplorer:
    """Temporally extended epsilon-greedy (Dabney et al. 2021): a random action is repeated.

    It lasts at least `k` steps with probability `1 / k`, up to `max_duration` steps, and ends early
    if it is masked. Repeats cover distances, but slow the search for a sequence of different
    actions, so only half of the episodes have them. With `max_duration=1`, this is
    `select_epsilon_greedy_actions`.
    """

    def __init__(self, rngs: Sequence[np.random.Generator], max_duration: int) -> None:
        self._rngs, self._max_duration = rngs, max_duration
        # For each environment that is repeating: the action, and the number of steps that remain.
        self.repeats: dict[int, tuple[int, int]] = {}
        self._repeating_rows: set[int] = set()

    def start_episode(self, row: int, seed: int) -> None:
        self.repeats.pop(row, None)
        (self._repeating_rows.add if seed % 2 else self._repeating_rows.discard)(row)

    def select_actions(
        self, q_values: NDArray[np.float32], epsilon: float, masks: NDArray[np.bool_] | None
    ) -> list[int]:
        actions, random_rows = _sample_actions(q_values, epsilon, self._rngs, masks)
        if self._max_duration == 1:
            return actions
        repeats = {r: x for r, x in self.repeats.items() if masks is None or masks[r, x[0]]}
        for row in random_rows:
            if row in self._repeating_rows and row not in repeats:
                duration = int(1 / (1 - self._rngs[row].random()))
                repeats[row] = actions[row], min(duration, self._max_duration)
        for row, (action, _) in repeats.items():
            actions[row] = action
        self.repeats = {row: (a, count - 1) for row, (a, count) in repeats.items() if count > 1}
        return actions


def _sample_actions(
    q_values: NDArray[np.float32],
    epsilon: float,
    rngs: Sequence[np.random.Generator],
    action_masks: NDArray[np.bool_] | None,
) -> tuple[list[int], list[int]]:
    """Returns the actions, and the rows in which they are random."""
    if not np.isfinite(q_values).all():
        raise RunError(
            "The Q-values are not finite. Check the environment's observations, or lower"
            " learner.learning_rate. Saved checkpoints are unchanged."
        )
    if action_masks is not None:
        action_masks = np.asarray(action_masks, bool)
        action_masks = action_masks | ~action_masks.any(axis=1, keepdims=True)
        q_values = np.where(action_masks, q_values, -np.inf)
    actions: list[int] = q_values.argmax(axis=1).tolist()
    rows = zip(range(len(actions)), rngs, strict=True)
    random_rows = [row for row, rng in rows if rng.random() < epsilon]
    for row in random_rows:
        rng = rngs[row]
        if action_masks is None:
            actions[row] = int(rng.integers(q_values.shape[1]))
        else:
            (valid_actions,) = action_masks[row].nonzero()
            actions[row] = int(valid_actions[rng.integers(len(valid_actions))])
    return actions, random_rows
