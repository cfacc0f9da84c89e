"""The interquartile mean and performance profiles of Agarwal et al. 2021, over runs and games."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..config.protocols import PROTOCOLS
from ..evaluation.reference_scores import compute_human_normalized_score
from .learning_curves import RunHistory, group_replicates

type Strata = Sequence[Sequence[float]]  # for each environment, the score of each seed

_NORMALIZED_UNIT = "% of human"
_RESAMPLE_COUNT = 2000
_MAX_THRESHOLD_COUNT = 200


@dataclass(frozen=True)
class ScoreSample:
    """The final scores of one variant under one protocol, in a common unit."""

    variant: str
    protocol: str
    unit: str
    scores_by_env: dict[str, list[float]]

    @property
    def strata(self) -> Strata:
        return list(self.scores_by_env.values())


@dataclass(frozen=True)
class Estimate:
    """A statistic, and the bounds of its 95% confidence interval if every stratum has two seeds."""

    value: NDArray[np.float64]
    interval: tuple[NDArray[np.float64], NDArray[np.float64]] | None


def collect_samples(runs: Sequence[RunHistory]) -> list[ScoreSample]:
    """Pools the games that have human scores. Any other environment is a sample of its own."""
    groups: dict[tuple[str, str, str], dict[str, list[float]]] = defaultdict(dict)
    for (env_label, variant, protocol), replicates in group_replicates(runs).items():
        scores = [run.final_evaluations[protocol].mean for run in replicates]
        unit = f"return on {env_label}"
        if table := PROTOCOLS[protocol].score_table:
            percentages = [compute_human_normalized_score(table, env_label, s) for s in scores]
            if normalized_scores := [score for score in percentages if score is not None]:
                scores, unit = normalized_scores, _NORMALIZED_UNIT
        groups[variant, protocol, unit][env_label] = scores
    return [ScoreSample(*key, scores_by_env) for key, scores_by_env in groups.items()]


def estimate_interquartile_mean(strata: Strata) -> Estimate:
    """Estimates the mean of the scores, without the lowest and the highest quarter."""
    return _estimate_statistic(strata, lambda scores: stats.trim_mean(scores, 0.25, axis=-1))


def select_thresholds(samples: Sequence[ScoreSample]) -> NDArray[np.float64]:
    """Returns the scores, at which a profile changes, after one threshold below them all."""
    scores = np.concatenate([stratum for sample in samples for stratum in sample.strata])
    quantiles = np.quantile(scores, np.linspace(0, 1, _MAX_THRESHOLD_COUNT), method="nearest")
    return np.append(scores.min() - 0.05 * np.ptp(scores), np.unique(quantiles))


def estimate_performance_profile(strata: Strata, thresholds: NDArray[np.float64]) -> Estimate:
    """Estimates the fraction of scores above each of `thresholds`."""
    return _estimate_statistic(
        strata, lambda scores: np.array([np.mean(scores > t, axis=-1) for t in thresholds])
    )


def _estimate_statistic(strata: Strata, statistic: Callable[[NDArray[Any]], Any]) -> Estimate:
    """`statistic` reduces the last axis of the pooled scores."""
    value = statistic(np.concatenate(strata))
    if min(map(len, strata)) < 2:  # Resampling one seed would show no uncertainty.
        return Estimate(value, None)
    # SciPy resamples each stratum separately, which is the stratified bootstrap.
    result = stats.bootstrap(
        strata,
        lambda *resampled, axis: statistic(np.concatenate(resampled, axis=axis)),
        n_resamples=_RESAMPLE_COUNT,
        method="percentile",
        rng=0,
    )
    return Estimate(value, tuple(result.confidence_interval))
