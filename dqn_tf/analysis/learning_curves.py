"""Loads the learning curves of runs, and labels each run with its environment and variant."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..config.loading import flatten_keys, get_implied_settings, resolve_settings
from ..envs.spec import FACTORY_NAME
from ..errors import InputError
from ..storage.metrics_log import read_metrics
from ..storage.run_directory import RunDirectory
from ..study.directory import is_study_directory, read_manifest
from ..training.baseline import BaselineComparison, compare_with_baseline

type Curve = NDArray[np.float64]  # [points, 3]: frames, seconds and value

_MAX_CURVE_POINTS = 300
_MIN_EPISODES_PER_POINT = 5
_MAX_VARIANT_LENGTH = 100  # characters; a longer label leaves a figure no room
# Runs that differ only in settings with these prefixes are replicates of one variant. Each score
# has its own protocol, so the evaluation settings are among them.
_IGNORED_SETTINGS = ("seed", "checkpoint.", "metrics.", "compute.cores", "evaluation.")


@dataclass(frozen=True)
class RunHistory:
    """What one run has logged so far."""

    directory: RunDirectory
    env_label: str  # Runs are comparable only if this is equal.
    variant: str
    variant_description: str  # equal to `variant`, unless that is abbreviated
    training_curve: Curve  # episode returns
    max_q_curve: Curve
    evaluation_curves: dict[str, Curve]  # by the protocol that produced the scores
    final_evaluations: dict[str, BaselineComparison]  # the latest under each protocol
    frame_count: int
    elapsed_seconds: float

    @property
    def best_scores(self) -> dict[str, float]:
        """The highest mean return of an evaluation, by protocol."""
        return {name: float(curve[:, 2].max()) for name, curve in self.evaluation_curves.items()}

    @property
    def protocols(self) -> list[str]:
        """The protocols of the evaluations or, if there are none, the configured protocol."""
        return list(self.evaluation_curves) or [self.directory.settings.evaluation.protocol]


def load_histories(sources: Sequence[str | Path]) -> list[RunHistory]:
    """Loads each run directory in `sources`, and the started runs of each study directory."""
    variant_names: dict[Path, str | None] = {}
    for source in (Path(source).expanduser() for source in sources):
        variant_names |= read_manifest(source) if is_study_directory(source) else {source: None}
    if not variant_names:
        received = ", ".join(map(str, sources)) or "no path"
        raise InputError(f"Expected a run, or a study with a started run, received {received}.")
    unique_paths = {path.resolve(): path for path in variant_names}.values()
    runs = [(RunDirectory.open(path), variant_names[path]) for path in unique_paths]

    # Two studies may give one variant name to different settings.
    descriptions = defaultdict(set)
    for run, name in runs:
        descriptions[_get_env_label(run), name].add(_describe_settings(run, include_steps=False))
    include_steps = len({run.settings.steps for run, _ in runs}) > 1
    histories = []
    abbreviations: dict[str, str] = {}
    for run, name in runs:
        variant = _describe_settings(run, include_steps)
        if name:
            is_ambiguous = len(descriptions[_get_env_label(run), name]) > 1
            variant = f"{name} ({variant})" if is_ambiguous else name
        if len(variant) > _MAX_VARIANT_LENGTH:
            abbreviations.setdefault(variant, f"{name or run.preset} #{len(abbreviations) + 1}")
        histories.append(_load_history(run, abbreviations.get(variant, variant), variant))
    return histories


def group_replicates(runs: Sequence[RunHistory]) -> dict[tuple[str, str, str], list[RunHistory]]:
    """Returns the evaluated runs by environment, variant and protocol."""
    groups: dict[tuple[str, str, str], dict[int, RunHistory]] = defaultdict(dict)
    for run in runs:
        for protocol in run.final_evaluations:
            # Runs with the same seed are not independent samples, so only one is counted.
            groups[run.env_label, run.variant, protocol][run.directory.settings.seed] = run
    return {key: list(runs_by_seed.values()) for key, runs_by_seed in groups.items()}


def _get_env_label(run: RunDirectory) -> str:
    if run.spec.name == FACTORY_NAME and not run.spec.fingerprint:
        # Without a fingerprint, nothing identifies a factory's environment.
        return f"{FACTORY_NAME} ({run.path})"
    return run.spec.identity


def _describe_settings(run: RunDirectory, include_steps: bool) -> str:
    """Returns the preset's name, followed by the settings that differ from the preset."""
    ignored = _IGNORED_SETTINGS if include_steps else (*_IGNORED_SETTINGS, "steps")
    implied = get_implied_settings(run.spec.kind == "atari", sticky=False)
    defaults = flatten_keys(asdict(resolve_settings(run.preset, implied, game=run.spec.name)))
    differences = [
        f"{key}={value}"
        for key, value in flatten_keys(asdict(run.settings)).items()
        if value != defaults[key] and not key.startswith(ignored)
    ]
    differences += [f"{role}={name}" for role, name in run.custom_components.items()]
    return ", ".join([run.preset, *differences])


def _load_history(run: RunDirectory, variant: str, description: str) -> RunHistory:
    type Points = list[tuple[float, float, float]]
    points_by_kind: dict[str, Points] = defaultdict(list)
    points_by_protocol: dict[str, Points] = defaultdict(list)
    final_evaluations = {}
    frame_count, elapsed_seconds = 0, 0.0
    for record in read_metrics(run.path):
        frame_count, elapsed_seconds = record.frames, record.seconds
        if (value := record.curve_value) is None or not math.isfinite(value):
            continue
        point = record.frames, record.seconds, value
        if record.kind == "evaluation" and record.protocol:
            points_by_protocol[record.protocol].append(point)
            final_evaluations[record.protocol] = compare_with_baseline(run.spec, record.values)
        else:
            points_by_kind[record.kind].append(point)
    return RunHistory(
        directory=run,
        env_label=_get_env_label(run),
        variant=variant,
        variant_description=description,
        training_curve=_downsample_curve(points_by_kind["episode"], _MIN_EPISODES_PER_POINT),
        max_q_curve=_downsample_curve(points_by_kind["training"], 1),
        evaluation_curves={
            protocol: np.array(points, np.float64)
            for protocol, points in points_by_protocol.items()
        },
        final_evaluations=final_evaluations,
        frame_count=frame_count,
        elapsed_seconds=elapsed_seconds,
    )


def _downsample_curve(points: Sequence[tuple[float, float, float]], min_bin_size: int) -> Curve:
    """Averages the values in consecutive bins. Each bin takes the time of its last point."""
    if not points:
        return np.empty((0, 3))
    bin_count = min(max(len(points) // min_bin_size, 1), _MAX_CURVE_POINTS)
    bins = np.array_split(np.array(points, np.float64), bin_count)
    return np.array([(*rows[-1, :2], rows[:, 2].mean()) for rows in bins])
