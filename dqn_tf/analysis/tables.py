"""The report's tables, and their CSV files."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..config.protocols import PROTOCOLS
from ..config.settings import Settings
from ..evaluation.reference_scores import compute_human_normalized_score, get_reference_scores
from .aggregates import Estimate, ScoreSample, estimate_interquartile_mean
from .learning_curves import RunHistory, group_replicates

type Table = list[dict[str, Any]]  # Every row has the same keys.


def build_runs_table(runs: Sequence[RunHistory]) -> Table:
    """Returns one row for each run and each protocol under which it was evaluated."""
    return [
        {
            "run": str(run.directory.path),
            "game": run.env_label,
            "variant": run.variant,
            "seed": run.directory.settings.seed,
            "frames": run.frame_count,
            "minutes": run.elapsed_seconds / 60,
            "protocol": protocol,
            "best evaluation": run.best_scores.get(protocol),
            "final evaluation": final.mean if final else None,
            "random policy": final.random_mean if final else None,
        }
        for run in runs
        for protocol in run.protocols
        for final in [run.final_evaluations.get(protocol)]
    ]


def build_variants_table(runs: Sequence[RunHistory]) -> Table:
    """Returns the settings of each variant whose label is abbreviated."""
    descriptions = {run.variant: run.variant_description for run in runs}
    return [{"variant": k, "settings": text} for k, text in descriptions.items() if k != text]


def build_curves_table(runs: Sequence[RunHistory]) -> Table:
    """Returns one row for each plotted point. Only evaluations have a protocol."""
    return [
        {
            "run": str(run.directory.path),
            "curve": curve_name,
            "frames": int(frames),
            "seconds": seconds,
            "value": value,
            "protocol": protocol,
        }
        for run in runs
        for curve_name, protocol, curve in (
            ("training", None, run.training_curve),
            *(("evaluation", *item) for item in run.evaluation_curves.items()),
            ("max_q", None, run.max_q_curve),
        )
        for frames, seconds, value in curve.tolist()
    ]


def build_means_table(runs: Sequence[RunHistory]) -> Table:
    """Returns the mean over seeds of the final score, by environment, variant and protocol."""
    table = []
    for (env_label, variant, protocol), replicates in group_replicates(runs).items():
        scores = [run.final_evaluations[protocol].mean for run in replicates]
        mean, normalized_mean = fmean(scores), None
        if score_table := PROTOCOLS[protocol].score_table:
            normalized_mean = compute_human_normalized_score(score_table, env_label, mean)
        table.append(
            {
                "game": env_label,
                "variant": variant,
                "protocol": protocol,
                "seeds": len(scores),
                "mean": mean,
                "95% margin": _compute_margin_of_error(scores),
                "% of human": normalized_mean,
                "mean of best": fmean(run.best_scores[protocol] for run in replicates),
            }
        )
    return table


def build_aggregates_table(samples: Sequence[ScoreSample]) -> Table:
    """Returns the interquartile mean of each sample."""
    table = []
    for sample in samples:
        estimate = estimate_interquartile_mean(sample.strata)
        low, high = map(float, estimate.interval) if estimate.interval else (None, None)
        table.append(
            {
                "variant": sample.variant,
                "protocol": sample.protocol,
                "games": ", ".join(sorted(sample.scores_by_env)),
                "runs": sum(map(len, sample.strata)),
                "unit": sample.unit,
                "interquartile mean": float(estimate.value),
                "95% low": low,
                "95% high": high,
            }
        )
    return table


def build_profile_table(
    sample: ScoreSample, thresholds: NDArray[np.float64], profile: Estimate
) -> Table:
    """Returns one row for each threshold."""
    low, high = profile.interval or ([None] * len(thresholds),) * 2
    labels = {"variant": sample.variant, "protocol": sample.protocol, "unit": sample.unit}
    return [
        labels | dict(zip(("threshold", "fraction above", "95% low", "95% high"), row, strict=True))
        for row in zip(thresholds, profile.value, low, high, strict=True)
    ]


def _compute_margin_of_error(scores: Sequence[float]) -> float | None:
    """Returns the half-width of the mean's 95% Student's t interval, or None for one score."""
    if len(scores) < 2:
        return None
    return float(stats.t.ppf(0.975, len(scores) - 1)) * stdev(scores) / len(scores) ** 0.5


def build_ablation_table(runs: Sequence[RunHistory], means: Table) -> Table:
    """Returns the means of environments trained under several of the Nature paper's conditions."""
    conditions: dict[str, dict[str, str]] = defaultdict(dict)  # by environment, then variant
    for run in runs:
        conditions[run.env_label][run.variant] = _get_ablation_condition(run.directory.settings)
    table = []
    for row in means:
        if len(set(conditions[row["game"]].values())) > 1:
            condition = conditions[row["game"]][row["variant"]]
            column = "_".join(condition.replace(",", "").split())
            published_scores = get_reference_scores("nature_ablation_scores", row["game"])
            table.append(
                {
                    "game": row["game"],
                    "condition": condition,
                    "variant": row["variant"],
                    "ours": row["mean of best"],
                    "the paper, at 40M frames": published_scores.get(column),
                    "our protocol": row["protocol"],
                }
            )
    return table


def _get_ablation_condition(settings: Settings) -> str:
    if settings.network.kind == "linear":
        return "linear"
    components = {"replay": settings.replay.enabled, "target": settings.learner.target_network}
    return ", ".join(name if enabled else f"no {name}" for name, enabled in components.items())


def write_csv(path: Path, table: Table) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table[0])
        writer.writerows(map(_escape_csv_formula, row.values()) for row in table)


def _escape_csv_formula(cell: Any) -> Any:
    """Prefixes text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
