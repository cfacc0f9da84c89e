"""Resolving a path, URL or name to a `Policy`."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..envs.factory import validate_env_spec
from ..envs.registry import normalize_env_name
from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..runtime.notebook import HtmlSummary
from ..storage.run_directory import RunDirectory, RunInfo, is_run_directory
from ..types import EnvFactory
from .backends.checkpoint import load_checkpoint_policy
from .backends.savedmodel import load_savedmodel_policy
from .backends.tflite import load_tflite_policy
from .policy import Policy

PRETRAINED = {path.stem: path for path in Path(__file__).parent.glob("pretrained/*.tflite")}


@dataclass(frozen=True)
class PolicyInfo(HtmlSummary):
    """The metadata of an exported, served or pretrained policy.

    Attributes:
        policy: The path, URL or name that was given.
        kind: `savedmodel`, `tflite` or `served`.
        game: The ROM or Gymnasium id.
        protocol: The default evaluation protocol.
        observation_shape: The shape of one observation, without the batch axis.
        observation_dtype: Its NumPy dtype.
        frames_per_step: The number of emulator frames that each action lasts.
        action_meanings: The name of each action index.
        origin: How the policy was trained and converted.
        inputs: The `dtype` and `shape` of each input of the model, without the batch axis.
    """

    policy: str
    kind: str
    game: str
    protocol: str
    observation_shape: tuple[int, ...]
    observation_dtype: str
    frames_per_step: int
    action_meanings: tuple[str, ...]
    origin: dict[str, Any]
    inputs: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class TableInfo(RunInfo):
    """The `RunInfo` of a tabular run, with its best table.

    Attributes:
        q_table: Shape [state_count, action_count].
        greedy_policy: The greedy action of each state, as the environment takes it.
        states: The observation of each row of `q_table`. For a `Dict`, it is the value of each
            part, by name.
        actions: The environment's action for each column of `q_table`.
    """

    q_table: list[list[float]]
    greedy_policy: list[Any]
    states: list[Any]
    actions: list[Any]


def load_policy(policy: Policy | str | Path, *, checkpoint: str | int | None = None) -> Policy:
    """Loads a trained policy of any kind.

    Args:
        policy: A run directory, a SavedModel, a .tflite file, a served model's URL, or the name
            of a pretrained agent.
        checkpoint: For a run: `best`, `last` or a checkpoint's step count. The default is `best`,
            or `last` if the run has not been evaluated.

    Returns:
        The policy. Its runtime is imported on first use.

    Raises:
        InputError: `policy` does not exist, or the selected file is corrupt.
    """
    if isinstance(policy, Policy):
        return policy
    name, path = str(policy).strip(), Path(policy).expanduser()
    if is_run_directory(path):
        return load_checkpoint_policy(RunDirectory.open(path), checkpoint)
    if checkpoint is not None:
        raise InputError(f"`checkpoint` applies only to a run directory, and {name} is not one.")
    if "://" in name:
        from .backends.remote import load_remote_policy

        return load_remote_policy(name)
    if path.is_dir():
        return load_savedmodel_policy(path)
    if path.exists(follow_symlinks=False):
        return load_tflite_policy(path)
    for env_name, file in PRETRAINED.items():
        unversioned_name = env_name.partition("-")[0]
        if normalize_env_name(name) in map(normalize_env_name, (env_name, unversioned_name)):
            return load_tflite_policy(file)
    raise InputError(
        f"{name} does not exist. Expected a run directory, a SavedModel, a .tflite file, a served"
        f" model's URL, or a pretrained agent: {', '.join(sorted(PRETRAINED))}."
    )


def load_validated_policy(
    policy: Policy | str | Path,
    checkpoint: str | int | None,
    allow_import: Collection[str],
    env_factory: EnvFactory | None,
) -> Policy:
    """Like `load_policy`, and checks that its environment may be created and still matches."""
    policy = load_policy(policy, checkpoint=checkpoint)
    validate_env_spec(policy.spec, allow_import, env_factory)
    return policy


def info(source: str | Path) -> RunInfo | PolicyInfo:
    """Describes a run or a policy, without importing TensorFlow.

    Args:
        source: Anything that `load_policy` accepts.

    Returns:
        A `RunInfo` for a run, a `TableInfo` for a tabular run, and otherwise a `PolicyInfo`.

    Raises:
        InputError: `source` does not exist, or one of its files is corrupt.
    """
    if is_run_directory(Path(source).expanduser()):
        run = RunDirectory.open(source)
        run_info = run.read_info()
        if run.settings.network.kind != "table":
            return run_info
        (table,) = run.read_weights(None).weights.values()
        return TableInfo(
            **vars(run_info),
            q_table=table.tolist(),
            greedy_policy=run.spec.action_values[table.argmax(axis=1)].tolist(),
            states=_list_states(run.spec),
            actions=run.spec.action_values.tolist(),
        )
    policy = load_policy(source)
    spec = policy.spec
    inputs = spec.unpack_observations(
        np.zeros((0, *spec.observation_shape), spec.observation_dtype)
    )
    return PolicyInfo(
        policy=str(source),
        kind=policy.kind,
        game=spec.name,
        protocol=policy.metadata.protocol,
        observation_shape=spec.observation_shape,
        observation_dtype=spec.observation_dtype,
        frames_per_step=spec.frames_per_step,
        action_meanings=spec.action_meanings,
        origin=policy.metadata.origin,
        inputs={name: {"dtype": x.dtype.name, "shape": x.shape[1:]} for name, x in inputs.items()},
    )


def _list_states(spec: EnvironmentSpec) -> list[Any]:
    """Returns the observation of each state index. The last element varies fastest."""
    if not spec.parts:
        return list(range(spec.state_count))
    sizes = [size for part in spec.parts for size in part.sizes]
    batch = np.zeros((spec.state_count, *spec.frame_shape), np.float32)
    batch[:, : len(sizes)] = list(itertools.product(*map(range, sizes)))
    batch[:, : len(sizes)] += [start for part in spec.parts for start in part.starts]
    inputs = spec.unpack_observations(batch)
    columns = [inputs[part.name].tolist() for part in spec.parts]
    paths = [part.path for part in spec.parts]
    if paths == [()]:
        return columns[0]
    rows = zip(*columns, strict=True)
    if paths == [(index,) for index in range(len(paths))]:
        return list(rows)
    return [dict(zip(inputs, row, strict=False)) for row in rows]
