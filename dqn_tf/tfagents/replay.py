"""A run's replay buffer as a dataset of TF-Agents trajectories."""

from pathlib import Path
from typing import Any

from tf_agents.trajectories.time_step import StepType
from tf_agents.trajectories.trajectory import Trajectory

from ..replay.transitions import Batch
from ..runtime.backend import tf
from ..storage.run_directory import RunDirectory
from ..training.checkpointing import load_replay_buffer


def replay_dataset(run: str | Path, batch_size: int = 32, seed: int = 0) -> Any:
    """Samples uniformly from the replay buffer of a run's newest checkpoint.

    An n-step transition becomes one step, so `DqnAgent` computes the run's TD targets with
    `n_step_update=1` and the run's discount as its `gamma`.

    Args:
        run: The run directory.
        batch_size: The number of trajectories in each element.
        seed: The seed of the sampling.

    Returns:
        An infinite `tf.data.Dataset` of `Trajectory`, with leading axes [batch_size, 2].

    Raises:
        InputError: `run` is not a run directory, or has no saved transitions.
    """
    gamma = RunDirectory.open(run).settings.learner.discount

    def to_trajectory(batch: Batch) -> Trajectory:
        # TF-Agents reads only the observation of the second step. The rest of it is padding.
        action, reward, discount = (
            tf.pad(field[:, None], [[0, 0], [0, 1]])
            for field in (batch.action, batch.reward, batch.discount / (gamma or 1))
        )
        step_type = tf.fill([batch_size, 2], StepType.MID)
        observations = tf.stack([batch.observation, batch.next_observation], axis=1)
        return Trajectory(step_type, observations, action, (), step_type, reward, discount)

    return load_replay_buffer(run, seed).as_dataset(batch_size).map(to_trajectory)
