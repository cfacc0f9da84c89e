"""Choosing how many processes step the environments. The choice does not affect results."""

import loky

from ..runtime.command_line import is_command_line
from ..runtime.hardware import Hardware
from .run_config import RunConfig

_MIN_SLOW_STEP_SECONDS = 0.002


def is_env_slow(config: RunConfig) -> bool:
    """Returns whether a Gymnasium environment's steps would take most of a run's time."""
    return config.spec.kind != "atari" and config.resources.step_seconds >= _MIN_SLOW_STEP_SECONDS


def select_worker_count(config: RunConfig, hardware: Hardware, is_evaluation: bool = False) -> int:
    """Resolves `compute.workers`. A result below 2 means that no process is started."""
    compute = config.settings.compute
    if compute.workers >= 0:
        worker_count = compute.workers
    elif config.spec.kind == "atari":
        # The learner is idle during an evaluation, so even two cores can run workers.
        worker_count = max(hardware.worker_count, is_evaluation * min(hardware.core_count, 2))
    elif is_env_slow(config) and is_command_line():
        # A user's script may have set state that a worker would not see.
        worker_count = compute.cores or loky.cpu_count(only_physical_cores=True)
    else:
        worker_count = 0
    return min(worker_count, config.settings.env.count)
