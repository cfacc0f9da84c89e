"""Resolving the arguments of `train` and `resume` to a validated `RunConfig`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..config.loading import (
    flatten_keys,
    get_implied_settings,
    merge_tables,
    parse_preset_name,
    read_config,
    resolve_settings,
)
from ..config.parsing import ValueConstraint
from ..config.settings import Settings, build_settings, parse_setting
from ..envs.factory import inspect_env, validate_env_spec
from ..envs.registry import EnvId, resolve_env_id
from ..envs.spec import FACTORY_NAME, EnvironmentSpec
from ..envs.vector_env import VectorEnv
from ..errors import InputError
from ..storage.records import Checkpoint, StopCriteria
from ..storage.run_directory import RunDirectory, check_unused
from ..types import Arrays, EnvFactory
from .derived import get_rollout_steps
from .initial_policy import InitialPolicy
from .resources import ResourceEstimate, estimate_resources
from .validation import validate_env_options, validate_frame_stacking, validate_settings


@dataclass(frozen=True)
class RunConfig:
    """Everything that defines one invocation of `train` or `resume`."""

    spec: EnvironmentSpec
    env_factory: EnvFactory | None
    preset: str
    settings: Settings
    output_directory: Path | None
    stop_criteria: StopCriteria
    max_seconds: float  # of this invocation
    resources: ResourceEstimate
    initial_weights: Arrays | None = None

    @property
    def max_steps(self) -> float:
        return self.stop_criteria.max_steps or math.inf


def make_run_config(
    game: str | EnvFactory,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | str | None = None,
    out: str | Path | None = None,
    steps: int | str | None = None,
    frames: int | str | None = None,
    minutes: float | None = None,
    stop_at_score: float | None = None,
    init_from: str | Path | None = None,
    check_resources: bool = True,
) -> RunConfig:
    """Validates the arguments of `train`. `check_resources` requires that the run fits here."""
    output_directory = None if out is None else Path(out).expanduser()
    if output_directory:
        check_unused(output_directory)
    overrides = {} if config is None else read_config(Path(config).expanduser())
    overrides = merge_tables(overrides, flatten_keys(settings or {}))
    initial_policy = None if init_from is None else InitialPolicy.load(init_from)
    if initial_policy:
        overrides = initial_policy.get_settings() | overrides
    if seed is not None:
        overrides["seed"] = seed
    env_factory = None if isinstance(game, str) else game
    env_id = resolve_env_id(game) if isinstance(game, str) else EnvId(FACTORY_NAME, is_atari=False)
    env_settings = build_settings({k: v for k, v in overrides.items() if k.startswith("env.")}).env
    validate_env_options(env_id, env_settings)
    spec = inspect_env(env_id, env_factory, env_settings)
    is_tabular = (
        spec.state_count
        and overrides.get("network.kind") != "custom"
        and env_settings.observation_kind != "vector"
    )
    default_preset = "fast" if spec.has_pixels else "tabular" if is_tabular else "control"
    default_preset = overrides.pop("preset", default_preset)
    preset = parse_preset_name(default_preset if preset is None else preset)
    implied = get_implied_settings(env_id.is_atari, env_id.sticky)
    if spec.kind == "structured":
        implied["env.stacked_frames"] = 1
    resolved = resolve_settings(preset, implied, overrides, game=env_id.name)
    validate_frame_stacking(spec, resolved.env.stacked_frames)
    spec = replace(
        spec,
        stacked_frames=resolved.env.stacked_frames,
        frames_per_step=resolved.env.frames_per_step,
        screen=resolved.env.screen,
        # A count of 1 that a preset implies says nothing about the environment.
        single_instance=not env_id.is_atari and env_settings.count == 1,
    )

    max_steps, max_seconds, score = _parse_limits(spec, steps, frames, minutes, stop_at_score)
    has_limit = max_steps or max_seconds or score is not None or "steps" in overrides
    if has_limit and "evaluation.convergence_steps" not in overrides:
        resolved = _disable_early_stopping(resolved)
    if max_steps is None and (max_seconds is None or "steps" in overrides):
        max_steps = resolved.steps
    criteria = StopCriteria(max_steps, None if max_steps else max_seconds, score)
    run_config = _validate_config(
        spec,
        env_factory,
        preset,
        resolved,
        output_directory,
        criteria,
        max_seconds,
        check_resources,
    )
    if initial_policy is None:
        return run_config
    initial_policy.check_compatible(spec, resolved)
    return replace(run_config, initial_weights=initial_policy.weights)


def make_resume_config(
    run: RunDirectory,
    checkpoint: Checkpoint | None,
    *,
    steps: int | str | None,
    frames: int | str | None,
    minutes: float | None,
    stop_at_score: float | None,
    allow_import: Collection[str],
    env_factory: EnvFactory | None,
) -> RunConfig:
    """Validates the arguments of `resume`, and merges them with the run's stop criteria."""
    max_steps, max_seconds, score = _parse_limits(run.spec, steps, frames, minutes, stop_at_score)
    validate_env_spec(run.spec, allow_import, env_factory)
    criteria = run.stop_criteria
    saved_settings = checkpoint.provenance.settings if checkpoint else run.settings
    step_count = checkpoint.progress.step_count if checkpoint else 0
    elapsed_seconds = checkpoint.progress.seconds if checkpoint else 0.0
    source = "`steps`"
    if not max_steps and run.settings.steps != (criteria.max_steps or saved_settings.steps):
        max_steps, source = run.settings.steps, f"steps in {run.path / 'config.toml'}"
    if max_steps and max_steps <= step_count - get_rollout_steps(saved_settings):
        raise InputError(
            f"{source} is the run's total, so it must be at least {step_count:,},"
            f" received {max_steps:,}."
        )

    has_limit = max_steps or max_seconds or score is not None
    settings = _disable_early_stopping(run.settings) if has_limit else run.settings
    if max_steps or max_seconds:
        is_reached = (
            checkpoint is not None
            and checkpoint.evaluations.has_confirmed(criteria.target_score)
            and saved_settings.evaluation.protocol == run.settings.evaluation.protocol
        )
        # More time for an unfinished run does not change its length.
        if not max_steps and not is_reached and (criteria.max_steps or 0) > step_count:
            max_steps = criteria.max_steps
        total_seconds = None if max_steps else elapsed_seconds + (max_seconds or 0)
        criteria = StopCriteria(
            max_steps, total_seconds, None if is_reached else criteria.target_score
        )
    elif criteria.max_seconds:
        max_seconds = max(criteria.max_seconds - elapsed_seconds, 0)
    if score is not None:
        criteria = replace(criteria, target_score=score)
    return _validate_config(
        run.spec, env_factory, run.preset, settings, run.path, criteria, max_seconds, True
    )


def _disable_early_stopping(settings: Settings) -> Settings:
    return replace(settings, evaluation=replace(settings.evaluation, convergence_steps=0))


def _parse_limits(
    spec: EnvironmentSpec, steps: object, frames: object, minutes: object, score: object
) -> tuple[int | None, float | None, float | None]:
    """Returns the limits on steps and seconds, and the target score."""
    if steps is not None and frames is not None:
        raise InputError("Give `steps` or `frames`, not both.")
    if frames is not None:
        steps = math.ceil(ValueConstraint(int, 1).parse("`frames`", frames) / spec.frames_per_step)
    minute_range, score_range = (
        ValueConstraint(float, 0.001, 1e7),
        ValueConstraint(float, -1e12, 1e12),
    )
    return (
        None if steps is None else parse_setting("steps", steps, name="`steps`"),
        None if minutes is None else 60 * minute_range.parse("`minutes`", minutes),
        None if score is None else score_range.parse("`stop_at_score`", score),
    )


def _validate_config(
    spec: EnvironmentSpec,
    env_factory: EnvFactory | None,
    preset: str,
    settings: Settings,
    output_directory: Path | None,
    criteria: StopCriteria,
    max_seconds: float | None,
    check_resources: bool,
) -> RunConfig:
    settings = replace(settings, steps=criteria.max_steps or settings.steps)
    validate_settings(spec, settings, criteria.target_score)
    if settings.metrics.video_steps:  # This raises if the environment cannot be rendered.
        VectorEnv(spec, 1, env_factory=env_factory, render=True).close()
    directory = (output_directory or Path("runs")) if check_resources else None
    max_steps = criteria.max_steps or math.inf
    resources = estimate_resources(spec, env_factory, settings, max_steps, directory)
    max_seconds = math.inf if max_seconds is None else max_seconds
    return RunConfig(
        spec, env_factory, preset, settings, output_directory, criteria, max_seconds, resources
    )
