"""Format version 1: the stored keys of `run.json` and of checkpoints, as literals.

Decoders raise `ValueError` or `KeyError` for anything that an encoder could not have written.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..config.loading import flatten_keys
from ..config.settings import build_settings
from ..errors import InputError
from ..replay.buffer import ReplayState
from ..replay.serialization import deserialize_frames, serialize_frames
from ..types import Arrays
from .archive import add_key_prefix, select_by_prefix
from .records import (
    AgentState,
    Checkpoint,
    EvaluationHistory,
    MetricsInterval,
    MetricsState,
    Provenance,
    SavedEpisode,
    StopCriteria,
    TrainingProgress,
)
from .schema import Record, decode_env_spec, encode_env_spec, get_field, get_list

ONLINE_PREFIX = "online/"
EMA_PREFIX = "policy/"
TRANSITION_IDS_KEY = "serials"  # in a replay file

_NUMBER = int | float
_MACHINE_KEYS = {
    "precision": "the precision",
    "core count": "the number of cores",
    "intra-op thread count": "the threads in an operation",
    "device": "the device",
    "instruction set": "the CPU's instruction set",
    "oneDNN": "oneDNN",
    "TensorFlow": "TensorFlow",
    "Keras": "Keras",
    "ale-py": "ale-py",
    "Gymnasium": "Gymnasium",
    "NumPy": "NumPy",
}


@dataclass(frozen=True)
class _Codec[T]:
    """Maps each field of `record_type` to its stored key, its type and, optionally, a default."""

    record_type: type[T]
    keys: Mapping[str, tuple[Any, ...]]

    def encode(self, value: T) -> Record:
        return {key: getattr(value, name) for name, (key, *_) in self.keys.items()}

    def decode(self, record: Mapping[str, Any], **other_fields: Any) -> T:
        fields = {name: get_field(record, *arguments) for name, arguments in self.keys.items()}
        return self.record_type(**fields, **other_fields)


STOP_CRITERIA = _Codec(
    StopCriteria,
    {
        "max_steps": ("steps", int | None),
        "max_seconds": ("seconds", _NUMBER | None),
        "target_score": ("score", _NUMBER | None),
    },
)
PROGRESS = _Codec(
    TrainingProgress,
    {
        "step_count": ("steps", int),
        "update_count": ("updates", int),
        "seconds": ("seconds", _NUMBER),
        "precision": ("precision", str),
        "score": ("score", _NUMBER | None),
    },
)
_INTERVAL = _Codec(
    MetricsInterval,
    {
        "step_count": ("steps", int),
        "update_count": ("updates", int),
        "seconds": ("seconds", _NUMBER),
        "loss_sum": ("loss_sum", _NUMBER),
        "metric_sums": ("metric_sums", dict, {}),
    },
)
_EVALUATIONS = _Codec(
    EvaluationHistory,
    {
        "last_step_count": ("last_steps", int),
        "last_duration_seconds": ("last_seconds_taken", _NUMBER),
        "last_mean_return": ("last_mean", _NUMBER | None, None),
        "min_training_return": ("worst_training_score", _NUMBER | None),
        "confirmed_mean_return": ("confirmed_mean", _NUMBER | None),
        "total_evaluation_steps": ("played_steps", int, 0),
        "last_evaluation_steps": ("last_played_steps", int, 0),
        "plateau_step_count": ("plateau_steps", int, 0),
        "plateau_mean_return": ("plateau_mean", _NUMBER | None, None),
        "has_converged": ("has_converged", bool, False),
    },
)
_REPLAY = _Codec(
    ReplayState,
    {
        "capacity": ("capacity", int),
        "total_add_count": ("added", int),
        "latest_add_count": ("latest_added", int),
        "cursor": ("cursor", int),
        "max_priority": ("max_priority", _NUMBER),
    },
)


def encode_header(progress: TrainingProgress, provenance: Provenance) -> Record:
    """Returns the keys that step files and best.npz share."""
    return {
        "standing": PROGRESS.encode(progress),
        "settings": flatten_keys(asdict(provenance.settings)),
        "preset": provenance.preset,
        "game": provenance.spec and encode_env_spec(provenance.spec),
        "network_sha256": provenance.network_sha256,
    }


def decode_progress(record: Record) -> TrainingProgress:
    return PROGRESS.decode(get_field(record, "standing", dict))


def decode_provenance(record: Record) -> Provenance:
    """A setting that the record lacks takes its default, which reproduces the run's behaviour."""
    try:
        settings = build_settings(get_field(record, "settings", dict))
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from error
    spec = get_field(record, "game", dict | None, None)
    return Provenance(
        settings,
        get_field(record, "preset", str | None, None),
        spec and decode_env_spec(spec),
        get_field(record, "network_sha256", str | None, None),
    )


def decode_evaluations(record: Record) -> EvaluationHistory:
    return _EVALUATIONS.decode(get_field(record, "evaluations", dict))


def encode_checkpoint(checkpoint: Checkpoint) -> tuple[Record, Arrays]:
    """Returns the record and the arrays of a step file."""
    agent, metrics, replay = checkpoint.agent, checkpoint.metrics, checkpoint.replay
    record = encode_header(checkpoint.progress, checkpoint.provenance) | {
        "machine": {_MACHINE_KEYS[name]: value for name, value in checkpoint.machine.items()},
        "agent": {
            "steps": agent.step_count,
            "reward_count": agent.reward_count,
            "streams": agent.rng_states,
            "games": [(episode.seed, episode.checksum) for episode in agent.episodes],
            "repeat_counts": [episode.repeat_count for episode in agent.episodes],
        },
        "recent_scores": metrics.recent_returns,
        "recent_lengths": metrics.recent_lengths,
        "interval": _INTERVAL.encode(metrics.interval),
        "log_sizes": [metrics.log_bytes],
        "evaluations": _EVALUATIONS.encode(checkpoint.evaluations),
        "replay": {"files": checkpoint.replay_files, **_REPLAY.encode(replay)},
    }
    arrays = _replace_prefix(agent.learner, "ema/", EMA_PREFIX)
    for index, episode in enumerate(agent.episodes):
        arrays[f"game/{index}/console"] = np.frombuffer(episode.emulator_state, np.uint8)
        arrays[f"game/{index}/actions"] = np.array(episode.actions, np.int32)
    if metrics.probe_observations is not None:
        arrays |= add_key_prefix("fixed_states/", serialize_frames(metrics.probe_observations))
    arrays |= {"replay/serials": replay.transition_ids, "replay/priorities": replay.priorities}
    return record, arrays


def decode_checkpoint(record: Record, arrays: Arrays) -> Checkpoint:
    """The inverse of `encode_checkpoint`."""
    provenance = decode_provenance(record)
    machine, replay = get_field(record, "machine", dict), get_field(record, "replay", dict)
    probe_arrays = select_by_prefix("fixed_states/", arrays)
    return Checkpoint(
        progress=decode_progress(record),
        provenance=provenance,
        machine={name: machine[key] for name, key in _MACHINE_KEYS.items() if key in machine},
        agent=_decode_agent(get_field(record, "agent", dict), arrays),
        metrics=MetricsState(
            _INTERVAL.decode(get_field(record, "interval", dict)),
            get_list(record, "recent_scores", _NUMBER),
            get_list(record, "recent_lengths", int, []),
            deserialize_frames(probe_arrays) if probe_arrays else None,
            next(iter(get_list(record, "log_sizes", int)), 0),
        ),
        evaluations=decode_evaluations(record),
        replay=_REPLAY.decode(
            {"latest_added": provenance.settings.compute.round_steps} | replay,
            transition_ids=arrays["replay/serials"],
            priorities=arrays["replay/priorities"],
        ),
        replay_files=[Path(name).name for name in get_list(replay, "files", str)],
    )


def _decode_agent(record: Record, arrays: Arrays) -> AgentState:
    games = get_list(record, "games", list)
    repeat_counts = get_list(record, "repeat_counts", int, [0] * len(games))
    episodes = [
        SavedEpisode(
            seed,
            arrays[f"game/{index}/console"].tobytes(),
            arrays[f"game/{index}/actions"].tolist(),
            checksum,
            repeat_counts[index],
        )
        for index, (seed, checksum) in enumerate(games)
    ]
    other_prefixes = ("game/", "replay/", "fixed_states/")
    learner = {name: array for name, array in arrays.items() if not name.startswith(other_prefixes)}
    return AgentState(
        get_field(record, "steps", int),
        get_field(record, "reward_count", int, 0),
        get_list(record, "streams", dict),
        episodes,
        _replace_prefix(learner, EMA_PREFIX, "ema/"),
    )


def _replace_prefix(arrays: Arrays, old: str, new: str) -> Arrays:
    return {
        new + name.removeprefix(old) if name.startswith(old) else name: array
        for name, array in arrays.items()
    }
