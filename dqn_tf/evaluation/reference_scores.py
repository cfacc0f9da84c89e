"""Published scores and human-normalised scores. The sources are in data/README.md."""

import csv
from functools import cache
from pathlib import Path

_CURVE_LABELS = {
    "nnabla_nature": "nnabla-rl: Nature settings, evaluation at epsilon 0.05",
    "dopamine": "Dopamine {}: sticky actions, probably training episodes",
    "sb3_zoo_train": "Stable-Baselines3: training episodes",
    "cleanrl_read_from_plot": "CleanRL: training episodes, read from plots",
    "tianshou_double_3step": "Tianshou: double 3-step, evaluation at epsilon 0.005",
}


@cache
def _read_rows(table: str, game: str) -> list[dict[str, str]]:
    with (Path(__file__).parent / "data" / f"{table}.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row.pop("game") == game]


def get_reference_scores(table: str, game: str) -> dict[str, float]:
    """Returns the scores of `game` by column, or {} if `table` has no row for it."""
    return {
        key: float(value) for row in _read_rows(table, game) for key, value in row.items() if value
    }


def compute_human_normalized_score(table: str, game: str, score: float) -> float | None:
    """Returns `score` in percent (random is 0, human is 100), or None if `table` lacks `game`."""
    row = get_reference_scores(table, game)
    return 100 * (score - row["random"]) / (row["human"] - row["random"]) if row else None


def get_reference_curves(game: str) -> dict[str, list[tuple[float, float]]]:
    """Returns (frames, score) points, keyed by a label that names the source and its protocol."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for row in _read_rows("learning_curves", game):
        project, _, agent = row["source"].partition("_")
        label = _CURVE_LABELS.get(row["source"]) or _CURVE_LABELS[project].format(agent)
        curves.setdefault(label, []).append((float(row["frames"]), float(row["mean_score"])))
    return curves
