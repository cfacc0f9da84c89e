"""The progress display: a live bar on a terminal, and periodic log lines elsewhere."""

import logging
import math
import time
from datetime import timedelta
from typing import override

from ..envs.spaces import format_path
from ..envs.spec import EnvironmentSpec
from ..runtime.console import make_console
from ..runtime.hardware import Hardware
from ..runtime.notices import get_hardware_notices
from .callbacks import Callback
from .run_config import RunConfig
from .worker_count import is_env_slow, select_worker_count

logger = logging.getLogger(__name__)

_LOG_PERIOD_SECONDS = 15
_LINE_BREAK = f"\n{'':<11}"  # within a row of the header
_ENCODER_NAMES = {
    "features": "dense layers",
    "categorical": "one-hot",
    "grid": "a small CNN at its own size",
    "image": "the Nature CNN",
}


class ProgressCallback(Callback):
    """Shows the run's configuration, and then its steps, return, speed and remaining time."""

    def __init__(self, config: RunConfig, hardware: Hardware, start_time: float) -> None:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        self._config, self._hardware, self._start_time = config, hardware, start_time
        console = make_console()
        columns = TaskProgressColumn(), BarColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(
            *columns,
            console=console,
            disable=not console.is_terminal,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=1.0)
        self._first_update: tuple[int, float] | None = None  # the step count and the seconds
        self._last_log_time = time.monotonic()

    @override
    def on_train_begin(self, run: str, game: str) -> None:
        logger.info("%s", _format_header(self._config, self._hardware, run))
        self._bar.start()

    @override
    def on_iteration(self, steps: int, updates: int, mean_return: float | None) -> None:
        config, seconds = self._config, time.monotonic() - self._start_time
        parts = [
            f"{steps:,} steps",
            f"score {'-' if mean_return is None else f'{mean_return:.1f}'}",
        ]
        if self._first_update:
            first_steps, first_seconds = self._first_update
            speed = (steps - first_steps) / max(seconds - first_seconds, 1e-6)
            remaining = max(
                0, min((config.max_steps - steps) / speed, config.max_seconds - seconds)
            )
            parts += [f"{speed:,.0f} steps/s", f"{timedelta(seconds=round(remaining))} left"]
        else:
            parts.append("warming up")
            self._first_update = (steps, seconds) if updates else None
        fraction = min(1.0, max(steps / config.max_steps, seconds / config.max_seconds))
        self._bar.update(self._task, completed=fraction, description=", ".join(parts))
        if self._bar.disable and time.monotonic() - self._last_log_time >= _LOG_PERIOD_SECONDS:
            self._last_log_time = time.monotonic()
            logger.info("%s %s", f"{fraction:4.0%}", ", ".join(parts))

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()


def _format_header(config: RunConfig, hardware: Hardware, run: str) -> str:
    settings, spec = config.settings, config.spec
    env = f"{spec.name}, {spec.action_count} actions"
    if spec.kind == "atari":
        sticky = settings.env.sticky_action_probability
        env += f", sticky actions {sticky or 'off'}, {spec.frames_per_step} frames a step"
    if spec.has_action_mask:
        env += (
            f", masked by {format_path(spec.action_mask_path) if spec.action_mask_path else 'info'}"
        )
    env += "".join(f", {name}={value}" for name, value in spec.options.items())
    if spec.single_instance:
        env += ", one instance at a time"
    if (worker_count := select_worker_count(config, hardware)) > 1:
        env += f", in {worker_count} worker processes"
    elif is_env_slow(config) and settings.env.count > 1 and settings.compute.workers < 0:
        milliseconds = 1000 * config.resources.step_seconds
        env += f", {milliseconds:.0f} ms a step (compute.workers runs it in parallel)"
    limits = []
    if math.isfinite(config.max_steps):
        limits.append(f"{config.max_steps:,} steps")
    if math.isfinite(config.max_seconds):
        limits.append(f"{config.max_seconds / 60:g} min")
    if config.stop_criteria.target_score is not None:
        limits.append(f"a score of {config.stop_criteria.target_score:g}")
    if settings.evaluation.convergence_steps and settings.evaluation.every_steps:
        limits.append("convergence")
    device = "a GPU" if hardware.gpu else "the CPU"
    rows = {
        "env": env,
        **_format_observation_rows(spec, settings.network.kind),
        "preset": f"{config.preset}, seed {settings.seed}",
        "precision": f"{hardware.precision} on {device}, cores: {hardware.core_count}",
        "notice": _LINE_BREAK.join(get_hardware_notices(hardware)),
        "memory": f"about {config.resources.memory_bytes / 1e9:.1f} GB",
        "until": " or ".join(limits),
        "run": run,
    }
    return "\n".join(f"{name:<10} {text}" for name, text in rows.items() if text)


def _format_observation_rows(spec: EnvironmentSpec, network_kind: str) -> dict[str, str]:
    """Describes how each part of a Gymnasium environment's observation is encoded."""
    if spec.kind == "atari":
        return {}
    inputs = {f"{part.label} {list(part.shape)}": part.kind for part in spec.parts}
    if spec.kind == "image":
        inputs = {f"image, resized and stacked to {list(spec.observation_shape)}": "image"}
    elif not spec.parts:
        inputs = {
            f"observation {list(spec.observation_shape)}": (
                "categorical" if spec.state_count else "features"
            )
        }
    shared_encoder = {
        "table": f"a table of {spec.state_count:,} states",
        "linear": "a linear model",
        "nips": "the 2013 paper's CNN",
        "custom": "the custom network",
    }.get(network_kind)
    lines = [f"{label}: {shared_encoder or _ENCODER_NAMES[kind]}" for label, kind in inputs.items()]
    return {"input": _LINE_BREAK.join(lines), "skipped": ", ".join(spec.skipped_parts)}
