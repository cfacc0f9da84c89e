"""Tests whether one mean return is lower than another by more than noise."""

import math
from typing import Protocol

_MAX_SCORE_LOSS_FRACTION = 0.05


class ScoreEstimate(Protocol):
    @property
    def mean(self) -> float: ...

    @property
    def standard_error(self) -> float: ...


def has_score_regression(
    actual: ScoreEstimate, expected: ScoreEstimate, max_standard_errors: float = 2
) -> bool:
    """Whether the mean fell by more than 5%, and by more than `max_standard_errors`."""
    noise = max_standard_errors * math.hypot(actual.standard_error, expected.standard_error)
    return expected.mean - actual.mean > max(_MAX_SCORE_LOSS_FRACTION * abs(expected.mean), noise)
