"""Estimating a run's memory and disk use, and rejecting a run that does not fit."""

import math
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from rich.filesize import decimal as format_bytes

from ..config.settings import Settings
from ..envs.spaces import ObservationPart
from ..envs.spec import EnvironmentSpec
from ..envs.vector_env import VectorEnv
from ..errors import InputError
from ..exploration import select_epsilon_greedy_actions
from ..filesystem import find_existing_ancestor
from ..replay.buffer import make_row_dtype
from ..replay.compression import compress_frame
from ..types import EnvFactory
from .derived import get_episode_config, get_replay_capacity, get_rollout_steps

_PROCESS_BYTES = 0.9e9  # TensorFlow and its working memory
_EMULATOR_BYTES = 3e6
_BYTES_OBJECT_OVERHEAD = 56  # Python's object header and the allocator's rounding
_ROW_OVERHEAD_BYTES = 20  # a priority, and a transition ID in the buffer and on disk
_COMPRESSION_MARGIN = 1.15  # A trained agent's frames compress less than a random agent's.
_WEIGHT_COPY_COUNT = 5  # in a checkpoint: online, target, EMA and two optimiser slots
_LOG_BYTES_PER_EPISODE = 250
_MAX_PROBE_STEPS, _MAX_PROBE_SECONDS = 200, 0.5


class ResourceEstimate(NamedTuple):
    """The peak use of a run, and the speed of its environment."""

    memory_bytes: int
    disk_bytes: int
    step_seconds: float  # of one environment


def get_memory_limit_bytes(root: Path = Path("/")) -> int:
    """Returns the physical memory, or this process's cgroup limit if that is lower."""
    limits, cgroup_root = [psutil.virtual_memory().total], root / "sys/fs/cgroup"
    with suppress(OSError):  # Only Linux has cgroups.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            cgroup = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (cgroup, *cgroup.parents):
                for file in (f"{level}/memory.max", f"memory/{level}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # "max" means no limit.
                        limits.append(int((cgroup_root / file).read_text()))
    return min(limits)


def estimate_resources(
    spec: EnvironmentSpec,
    env_factory: EnvFactory | None,
    settings: Settings,
    max_steps: float,
    directory: Path | None,
) -> ResourceEstimate:
    """If `directory` is given, raises `InputError` unless the run fits there and in memory."""
    row_count = min(get_replay_capacity(settings), max_steps)
    frame_bytes, step_seconds = _measure_steps(spec, env_factory, settings)
    frame_bytes += _BYTES_OBJECT_OVERHEAD
    row_bytes = make_row_dtype(spec.stacked_frames).itemsize + _ROW_OVERHEAD_BYTES
    if is_diverse := settings.replay.retention == "diverse":
        # In the worst case, every transition that shared a frame has been evicted.
        frame_bytes *= spec.stacked_frames + min(spec.stacked_frames, settings.learner.n_step)
    transition_bytes = frame_bytes + row_bytes
    weight_bytes = 4 * _estimate_weight_count(spec, settings) * (1 + settings.network.noisy)

    update_count = get_rollout_steps(settings) / settings.learner.steps_per_update
    update_count *= settings.learner.update_multiplier
    # For each row of a batch: prefetched observations, activations, and an iteration's sample.
    example_bytes = 16 * math.prod(spec.observation_shape) + update_count * row_bytes
    fixed_bytes = _PROCESS_BYTES + 3 * _WEIGHT_COPY_COUNT * weight_bytes
    fixed_bytes += settings.env.count * _EMULATOR_BYTES
    fixed_bytes += settings.learner.batch_size * example_bytes
    limit = get_memory_limit_bytes() if directory else math.inf
    memory_bytes = _check_fits("memory", fixed_bytes, transition_bytes, row_count, limit)

    # Two checkpoints are retained while a third is written, each with its new transitions.
    transition_bytes *= 2 if is_diverse else 1  # Up to half of each replay file is evicted.
    logged_steps = min(max_steps, 1e9 if max_steps < math.inf else settings.steps)
    episode_count = logged_steps / (500 if spec.kind == "atari" else 50)
    extra_rows = min(max_steps - row_count, 3 * min(row_count, settings.checkpoint.every_steps))
    fixed_bytes = (3 * _WEIGHT_COPY_COUNT + 2) * weight_bytes
    fixed_bytes += episode_count * _LOG_BYTES_PER_EPISODE + transition_bytes * extra_rows
    limit = _get_available_disk_bytes(directory) if directory else math.inf
    disk_bytes = _check_fits("disk", fixed_bytes, transition_bytes, row_count, limit)
    return ResourceEstimate(memory_bytes, disk_bytes, step_seconds)


def _get_available_disk_bytes(directory: Path) -> int:
    used_bytes = sum(path.stat().st_size for path in directory.glob("checkpoints/*"))
    return shutil.disk_usage(find_existing_ancestor(directory)).free + used_bytes


def _check_fits(
    resource: str, fixed_bytes: float, transition_bytes: float, row_count: float, limit: float
) -> int:
    """Returns the required bytes."""
    required_bytes = int(fixed_bytes + row_count * transition_bytes)
    if required_bytes <= limit:
        return required_bytes
    capacity = int(0.8 * (limit - fixed_bytes) / transition_bytes)
    remedy = (
        f"It would fit with replay.capacity={capacity}."
        if capacity > 0
        else f"Even without replay it needs {format_bytes(int(fixed_bytes))}."
    )
    raise InputError(
        f"This run needs {format_bytes(required_bytes)} of {resource}, and"
        f" {format_bytes(int(limit))} is available. {remedy}"
    )


def _measure_steps(
    spec: EnvironmentSpec, env_factory: EnvFactory | None, settings: Settings
) -> tuple[float, float]:
    """Estimates the size of a compressed frame, and the seconds of a step, from random steps."""
    sizes: list[int] = []
    durations: list[float] = []
    with closing(VectorEnv(spec, 1, get_episode_config(settings), env_factory=env_factory)) as env:
        env.reset(0, 0)
        rngs, q_values = [np.random.default_rng(0)], np.zeros((1, spec.action_count), np.float32)
        while len(sizes) < _MAX_PROBE_STEPS and sum(durations) < _MAX_PROBE_SECONDS:
            masks = spec.get_action_masks(env.observations)
            (action,) = select_epsilon_greedy_actions(q_values, 1.0, rngs, masks)
            start_time = time.perf_counter()
            result = env.step({0: action})[0]
            durations.append(time.perf_counter() - start_time)
            sizes.append(len(compress_frame(result.frame)))
            if result.is_done:
                env.reset(0, 0)
    return _COMPRESSION_MARGIN * float(np.mean(sizes)), float(np.median(durations))


def _estimate_weight_count(spec: EnvironmentSpec, settings: Settings) -> int:
    """Counts only the largest layers."""
    kind, units = settings.network.kind, settings.network.hidden_units
    input_size = math.prod(spec.observation_shape) * (spec.state_count or 1)
    if spec.parts:
        input_size = spec.state_count if kind == "table" else sum(map(_count_features, spec.parts))
    if kind in ("table", "linear"):
        return input_size * spec.action_count
    return units * (3300 if spec.has_pixels else input_size + units)


def _count_features(part: ObservationPart) -> int:
    """Estimates the size of a part's encoding. The Nature CNN has an overall stride of 8."""
    area = math.prod(sorted(part.shape)[-2:])
    return {"categorical": sum(part.sizes), "grid": 16 * area, "image": area}.get(
        part.kind, part.size
    )
