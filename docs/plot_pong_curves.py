"""Plots the README's figure from results/pong.csv: python docs/plot_pong_curves.py [RUN]...

With RUNs of `benchmarks/time_to_score.py pong 18`, it first rewrites that file from their logs.
"""

import csv
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dqn_tf.analysis.learning_curves import load_histories
from dqn_tf.analysis.tables import write_csv
from dqn_tf.evaluation.reference_scores import get_reference_curves

_CURVES_PATH = Path(__file__).with_name("results") / "pong.csv"
_SB3_STEPS_PER_SECOND = 112  # from benchmarks/compare_baselines.py
_SB3_WARMUP_STEPS = 100_000  # RL Zoo's `learning_starts`. These steps are counted as free.


def write_curves(run_paths: Sequence[str]) -> None:
    """Each curve has the means of training episodes, and ends with the final evaluation."""
    rows = [
        {"seed": run.directory.settings.seed, "seconds": round(seconds), "score": round(score, 1)}
        for run in load_histories(run_paths)
        for _, seconds, score in [*run.training_curve, run.evaluation_curves["noop"][-1]]
    ]
    write_csv(_CURVES_PATH, rows)


def plot_curves() -> Figure:
    figure = Figure((8, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Minutes on two CPU cores", ylabel="Pong score", xscale="log")
    with _CURVES_PATH.open(encoding="utf-8") as file:
        for _, rows in groupby(csv.DictReader(file), lambda row: row["seed"]):
            points = np.array([(int(row["seconds"]) / 60, float(row["score"])) for row in rows])
            axes.plot(*points[-2:].T, ":", color="C0", alpha=0.5, linewidth=1)
            (training,) = axes.plot(*points[:-1].T, color="C0", alpha=0.5, linewidth=1)
            (evaluation,) = axes.plot(*points[-1], "o", color="C0")
    sb3_points = get_reference_curves("pong")["Stable-Baselines3: training episodes"]
    frames, scores = np.array(sb3_points[:7]).T
    minutes = (frames / 4 - _SB3_WARMUP_STEPS) / _SB3_STEPS_PER_SECOND / 60
    (sb3,) = axes.plot(minutes, scores, "--", color="C1")
    legend = {
        "dqn-tf: each seed's training episodes": training,
        "dqn-tf: the final evaluation": evaluation,
        "Stable-Baselines3: a published run, at its measured speed": sb3,
    }
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2, fontsize=9)
    axes.set_xticks(ticks := [1, 2, 5, 10, 30, 60, 120, 240], map(str, ticks))
    axes.grid(alpha=0.3)
    return figure


if __name__ == "__main__":
    if sys.argv[1:]:
        write_curves(sys.argv[1:])
    plot_curves().savefig(_CURVES_PATH.with_suffix(".png"))
