"""`dqn_tf.load_metrics`: a run's metrics log as columns."""

from pathlib import Path
from typing import Any

from ..storage.metrics_log import HEADER_KEYS, RECORD_KINDS, read_metrics
from ..storage.run_directory import RunDirectory


def load_metrics(run: str | Path) -> dict[str, dict[str, list[Any]]]:
    """Loads everything that a run has logged so far.

    Args:
        run: The run directory. The run may still be training.

    Returns:
        A table for each of `episode`, `training` and `evaluation`. It maps each field of
        `metrics.jsonl` to a list with one value for each record, which is None if the record
        lacks that field. `pandas.DataFrame` accepts such a table.

    Raises:
        InputError: `run` is not a readable run directory.
    """
    rows_by_kind: dict[str, list[dict[str, Any]]] = {kind: [] for kind in RECORD_KINDS}
    for record in read_metrics(RunDirectory.open(Path(run).expanduser()).path):
        header = {key: getattr(record, key) for key in HEADER_KEYS}
        rows_by_kind[record.kind].append(header | record.values)
    return {kind: _convert_to_columns(rows) for kind, rows in rows_by_kind.items()}


def _convert_to_columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for row in [HEADER_KEYS, *rows] for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}
