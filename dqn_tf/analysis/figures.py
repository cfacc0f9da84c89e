"""The report's plots. They avoid pyplot, whose global state belongs to the application."""

import io
import textwrap
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps, image
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator
from numpy.typing import NDArray
from scipy.signal import find_peaks

from ..config.protocols import PROTOCOLS
from ..evaluation.reference_scores import get_reference_curves, get_reference_scores
from .aggregates import Estimate, ScoreSample
from .embeddings import Embedding, PolicyTrace
from .learning_curves import Curve, RunHistory
from .tables import Table

_LEGEND_OPTIONS: dict[str, Any] = {"loc": "outside lower center", "ncols": 2, "fontsize": 8}
_LABEL_WIDTH = 60  # characters per line
_PROTOCOL_MARKERS = {"nature": "s", "sticky": "^"}  # The others use circles.
_PEAK_COUNT = 3  # annotated maxima, and as many minima


def plot_learning_curves(runs: Sequence[RunHistory]) -> Figure | None:
    """Plots one environment's returns and average max-Q against frames and against time.

    A row of panels without data is omitted. Returns None if both rows are.
    """
    has_returns = any(len(run.training_curve) or run.evaluation_curves for run in runs)
    has_max_q = any(len(run.max_q_curve) for run in runs)
    if not (row_count := has_returns + has_max_q):
        return None
    figure = Figure((11, 2 + 3 * row_count), layout="constrained")
    rows = figure.subplots(row_count, 2, sharex="col", sharey="row", squeeze=False)
    return_axes, max_q_axes = rows[0], rows[-1]
    legend: dict[str, Artist] = {}
    variants = list(dict.fromkeys(run.variant for run in runs))
    for run in runs:
        color = colormaps["tab10"](variants.index(run.variant) % 10)
        name = textwrap.fill(run.variant, _LABEL_WIDTH)
        if len(run.training_curve):
            line = _plot_curve(return_axes, run.training_curve, color=color, alpha=0.5)
            legend[f"{name}: training episodes"] = line
        for protocol, curve in run.evaluation_curves.items():
            marker = _PROTOCOL_MARKERS.get(protocol, "o")
            line = _plot_curve(return_axes, curve, color=color, marker=marker, linestyle="")
            legend[f"{name}: evaluation, {protocol} protocol"] = line
        if len(run.max_q_curve):
            line = _plot_curve(max_q_axes, run.max_q_curve, color=color)
            if not has_returns:
                legend[name] = line
    if has_returns:
        legend |= _plot_references(return_axes, runs)
        return_axes[0].set_ylabel("Episode return")
    if has_max_q:
        max_q_axes[0].set_ylabel("Average max-Q on fixed observations")
    frames_axes, minutes_axes = rows[-1]
    frames_axes.set_xlabel("Frames")
    frames_axes.xaxis.set_major_formatter(EngFormatter())
    minutes_axes.set_xlabel("Minutes")
    figure.legend(legend.values(), legend, **_LEGEND_OPTIONS)
    return figure


def _plot_curve(row: Sequence[Axes], curve: Curve, **style: Any) -> Artist:
    """Plots `curve` against frames in the first axes, and against minutes in the second."""
    if len(curve) == 1:
        style.setdefault("marker", "D")  # A line through one point is invisible.
    frames, seconds, values = curve.T
    row[1].plot(seconds / 60, values, **style)
    return row[0].plot(frames, values, **style)[0]


def _plot_references(row: Sequence[Axes], runs: Sequence[RunHistory]) -> dict[str, Artist]:
    """Plots published curves and scores. Returns their legend entries."""
    game, legend = runs[0].env_label, dict[str, Artist]()
    # A longer range would compress the runs' curves.
    max_frames = max(1.25 * max(run.frame_count for run in runs), 2e6)
    for index, (label, points) in enumerate(get_reference_curves(game).items()):
        visible = np.array([point for point in points if point[0] <= max_frames] or points[:1])
        color = colormaps["Dark2"](index)
        (legend[label],) = row[0].plot(*visible.T, ".--", color=color, linewidth=1)

    reference_lines = {}
    final_evaluations = [final for run in runs for final in run.final_evaluations.values()]
    random_means = [f.random_mean for f in final_evaluations if f.random_mean is not None]
    if random_means and runs[0].directory.spec.kind != "atari":
        reference_lines["Random policy"] = fmean(random_means), ":"
    for protocol in dict.fromkeys(protocol for run in runs for protocol in run.protocols):
        table = PROTOCOLS[protocol].score_table
        if table and (scores := get_reference_scores(table, game)):
            time_limit = "5-minute episodes" if protocol == "nature" else "30-minute episodes"
            reference_lines[f"Random, {time_limit}"] = scores["random"], ":"
            reference_lines[f"Human, {time_limit}"] = scores["human"], "-"
    if scores := get_reference_scores("nature_scores", game):
        reference_lines["Nature DQN at 200M frames, nature protocol"] = scores["dqn_mean"], "-."
    # A reference can be 100 times a short run's return, so it must not extend the axis.
    low, high = row[0].get_ylim()
    for label, (score, linestyle) in reference_lines.items():
        text = f"{label}: {score:g}{'' if low <= score <= high else ' (out of range)'}"
        for axes in row:
            legend[text] = axes.axhline(score, color="black", linestyle=linestyle, linewidth=0.8)
    row[0].set_ylim(low, high)
    return legend


def plot_embedding(trace: PolicyTrace, embedding: Embedding) -> tuple[Figure, NDArray[np.float64]]:
    """Returns the t-SNE plot, and the points' positions [points, 2] as fractions of the figure."""
    figure = Figure((7.5, 6))
    axes = figure.add_axes((0.02, 0.02, 0.82, 0.96), xticks=[], yticks=[])
    x, y = embedding.points.T
    scatter = axes.scatter(x, y, 14, c=trace.max_q_values[embedding.steps], cmap="turbo")
    figure.colorbar(scatter, figure.add_axes((0.86, 0.02, 0.025, 0.96)), label="Value: max Q")
    axes.autoscale_view()
    return figure, (axes.transData - figure.transFigure).transform(embedding.points)


def plot_episode_values(trace: PolicyTrace) -> Figure:
    """Plots max-Q over the first episode, with the frames at its most prominent extrema."""
    values = trace.max_q_values[: trace.first_episode_length]
    extrema: list[tuple[int, str]] = []
    min_distance = max(1, len(values) // 20)
    for sign, kind in ((1, "maximum"), (-1, "minimum")):
        steps, properties = find_peaks(sign * values, prominence=0, distance=min_distance)
        ranking = np.argsort(-properties["prominences"])
        extrema += [(step, kind) for step in steps[ranking[:_PEAK_COUNT]]]
    frame_count = len(extrema) if trace.png_frames else 0
    figure = Figure((11, 5.5 if frame_count else 3), layout="constrained")
    grid = figure.add_gridspec(2 if frame_count else 1, max(frame_count, 1))
    axes = figure.add_subplot(grid[0, :], xlabel="Step", ylabel="Value: max Q")
    axes.plot(values, linewidth=1, marker="D" if len(values) == 1 else "")
    box = {"boxstyle": "circle", "facecolor": "white"}
    for index, (step, kind) in enumerate(sorted(extrema)):
        axes.annotate(str(index + 1), (step, values[step]), ha="center", va="center", bbox=box)
        if frame_count:
            title = f"{index + 1}: {kind}, {values[step]:.2f}"
            frame_axes = figure.add_subplot(grid[1, index], xticks=[], yticks=[], title=title)
            frame_axes.imshow(image.imread(io.BytesIO(trace.png_frames[step])))
    return figure


def plot_performance_profiles(
    thresholds: NDArray[np.float64], profiles: Sequence[tuple[ScoreSample, Estimate]]
) -> Figure:
    """Plots the profiles of samples that have the same unit, with their confidence bands."""
    figure = Figure((9, 4 + 0.1 * len(profiles)), layout="constrained")
    axes = figure.add_subplot(ylabel="Fraction of runs above the threshold", ylim=(-0.02, 1.02))
    axes.set_xlabel(f"Threshold on the final evaluation ({profiles[0][0].unit})")
    lines, labels = [], []
    for sample, estimate in profiles:
        (line,) = axes.step(thresholds, estimate.value, where="post")
        if estimate.interval:
            style: dict[str, Any] = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
            axes.fill_between(thresholds, *estimate.interval, step="post", **style)
        lines.append(line)
        labels.append(textwrap.fill(f"{sample.variant} ({sample.protocol})", _LABEL_WIDTH))
    figure.legend(lines, labels, **_LEGEND_OPTIONS)
    return figure


def plot_normalized_scores(means: Table) -> Figure:
    """Plots human-normalised scores as in the Nature paper's Figure 3, with its DQN's marked."""
    rows = sorted(means, key=lambda row: row["% of human"])
    positions = range(len(rows))
    figure = Figure((9, 1.5 + 0.28 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlabel="Final evaluation, human-normalised (logarithmic above 100%)")
    # The paper's scores reach 2,500%, which would compress the other bars of a linear axis.
    axes.set_xscale("symlog", linthresh=100, linscale=2)
    axes.xaxis.set_major_locator(FixedLocator([-1000, -100, 0, 25, 50, 75, 100, 300, 1000, 3000]))
    axes.xaxis.set_major_formatter("{x:,.0f}%")
    axes.margins(x=0.08, y=0.2 / len(rows))
    percentages = [row["% of human"] for row in rows]
    axes.barh(positions, percentages)
    # Beside the bars, these labels could overlap the markers of the published scores.
    value_axis = axes.secondary_yaxis("right")
    value_axis.set_yticks(positions, [f"{value:z,.0f}%" for value in percentages], fontsize=8)
    labels = [f"{row['game']}: {row['variant']} ({row['protocol']})" for row in rows]
    if len({(row["variant"], row["protocol"]) for row in rows}) == 1:
        labels = [row["game"] for row in rows]
        title = f"{rows[0]['variant']}, {rows[0]['protocol']} protocol"
        axes.set_title(textwrap.fill(title, _LABEL_WIDTH), fontsize=10)
    axes.set_yticks(positions, [textwrap.fill(text, _LABEL_WIDTH) for text in labels], fontsize=8)
    published_scores = [
        get_reference_scores("nature_scores", row["game"]).get("dqn_normalized_pct", np.nan)
        for row in rows
    ]
    axes.plot(published_scores, positions, "kx", label="Nature DQN, nature protocol")
    axes.axvline(75, color="grey", linestyle=":", label="75%: the paper's human level")
    figure.legend(**_LEGEND_OPTIONS)
    return figure
