"""Summarising the numbers in an environment's `info` over an episode."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_NUMBER_TYPES: Any = int, float, np.integer, np.floating, np.bool_
_MAX_KEY_COUNT = 100


class InfoAccumulator:
    """Tracks each key whose value is a finite number or a flag, in one episode."""

    def __init__(self) -> None:
        self._statistics: dict[Any, tuple[float, float, int]] = {}  # last value, sum and count

    def add(self, info: Mapping[Any, Any]) -> None:
        statistics = self._statistics
        for key, value in info.items():
            if not (isinstance(value, _NUMBER_TYPES) and abs(value) < 1e38):  # float32's range
                continue
            if key in statistics or len(statistics) < _MAX_KEY_COUNT:
                _, total, count = statistics.get(key, (math.nan, 0.0, 0))
                statistics[key] = float(value), total + float(value), count + 1

    def summarize(self) -> dict[str, float]:
        """Returns each key's last value, and its mean over the steps that had it as `KEY/mean`."""
        metrics: dict[str, float] = {}
        for key, (last_value, total, count) in self._statistics.items():
            metrics |= {f"{key}": last_value, f"{key}/mean": total / count}
        return metrics
