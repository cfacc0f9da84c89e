"""The TD errors of new transitions under the actor network, as in Ape-X (Horgan et al. 2018)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..envs.spec import EnvironmentSpec
from ..types import QFunction
from .compression import decompress_observations
from .transitions import Transition


def compute_absolute_td_errors(
    transitions: Sequence[Transition],
    known_q_values: dict[Any, NDArray[np.float32]],
    q_function: QFunction,
    spec: EnvironmentSpec,
) -> NDArray[np.float32]:
    """Returns one error for each transition.

    `known_q_values` holds the results of acting, by compressed observation, so that `q_function`
    runs only for the few observations at the ends of a rollout.
    """
    observations = (x for t in transitions for x in (t.observation, t.next_observation))
    missing = list(dict.fromkeys(x for x in observations if x not in known_q_values))
    q_values = dict(known_q_values)
    if missing:
        batch = decompress_observations(np.array(missing, object), spec)
        q_values.update(zip(missing, q_function(batch), strict=True))
    errors = [
        reward + discount * q_values[next_observation].max() - q_values[observation][action]
        for observation, action, reward, discount, next_observation in transitions
    ]
    return np.abs(np.array(errors, np.float32))
