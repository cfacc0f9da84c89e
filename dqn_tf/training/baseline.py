"""Comparing an evaluation with a random policy's, for the training summary and the report."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..config.protocols import PROTOCOLS
from ..envs.spec import EnvironmentSpec
from ..evaluation.evaluator import Evaluation, Evaluator
from ..evaluation.reference_scores import get_reference_scores

logger = logging.getLogger(__name__)

_EPISODE_COUNT = 10
_MIN_STANDARD_ERRORS = 2  # A smaller advantage over the random policy may be chance.


@dataclass(frozen=True)
class BaselineComparison:
    """The mean returns of a policy and of a random policy, under one protocol."""

    mean: float
    random_mean: float | None  # None if it is neither logged nor published
    standard_error: float  # of their difference
    constant_action: str | None  # the greedy action, if it was the same at every step
    is_always_truncated: bool = False

    def get_warnings(self) -> list[str]:
        """Returns a sentence for each sign that the final policy has not learnt."""
        warnings = []
        if self.random_mean is not None and not self.is_clearly_better():
            scores = self.format_scores()
            warnings.append(f"The final policy is not clearly better than random: it {scores}.")
            if self.is_always_truncated and self.mean < self.random_mean - self._margin:
                warnings.append(
                    "Every episode reached the time limit. A greedy policy repeats an action that"
                    " has no effect, so exclude such actions with an action_mask."
                )
        if (action := self.constant_action) is not None:
            warnings.append(
                f"In the final evaluation, the policy always selected the action {action}."
            )
        return warnings

    def is_clearly_better(self) -> bool:
        return self.random_mean is not None and self.mean - self.random_mean > self._margin

    @property
    def _margin(self) -> float:
        return _MIN_STANDARD_ERRORS * self.standard_error

    def format_scores(self) -> str:
        return f"scores {self.mean:.2f}, and a random policy scores {self.random_mean:.2f}"


def compare_with_baseline(spec: EnvironmentSpec, fields: Mapping[str, Any]) -> BaselineComparison:
    """`fields` are those of an evaluation record in the metrics log."""
    random_mean = fields.get("random_mean")
    if table := PROTOCOLS[fields["protocol"]].score_table:
        random_mean = get_reference_scores(table, spec.identity).get("random")
    standard_error = math.hypot(
        fields.get("std", 0) / math.sqrt(len(fields.get("scores", ())) or 1),
        fields.get("random_standard_error") or 0,
    )
    return BaselineComparison(
        fields["mean"],
        random_mean,
        standard_error,
        fields.get("constant_action"),
        is_always_truncated=fields.get("capped") == len(fields.get("scores", ())) > 0,
    )


class BaselineRecorder:
    """Adds to each evaluation record what `compare_with_baseline` needs."""

    def __init__(self, spec: EnvironmentSpec, evaluator: Evaluator, seed: int) -> None:
        self._spec, self._evaluator, self._seed = spec, evaluator, seed
        self._random_evaluation: Evaluation | None = None
        self._last_fields: dict[str, Any] | None = None

    def evaluate_random_policy(self, check_interrupt: Callable[[], None]) -> None:
        """Only the first call runs episodes. Atari's are slow, so its published score is used."""
        if self._random_evaluation is None and self._spec.kind != "atari":
            self._random_evaluation = self._evaluator.run_random_episodes(
                _EPISODE_COUNT, np.random.default_rng(self._seed), check_interrupt
            )

    def make_record_fields(self, result: Evaluation) -> dict[str, Any]:
        """`result` must be the evaluator's latest."""
        fields, actions = dict(vars(result)), self._evaluator.last_greedy_actions
        if baseline := self._random_evaluation:
            fields["random_mean"] = baseline.mean
            fields["random_standard_error"] = baseline.standard_error
        if len(actions) == 1 < self._spec.action_count:
            fields["constant_action"] = self._spec.action_meanings[min(actions)]
        self._last_fields = fields
        return fields

    def is_clearly_better(self) -> bool:
        """Returns whether the latest record is clearly better than the random policy."""
        fields = self._last_fields
        return fields is not None and compare_with_baseline(self._spec, fields).is_clearly_better()

    def log_comparison(self) -> None:
        """Logs the latest record beside the random policy, and warns if it is no better."""
        if self._last_fields is None:
            return
        comparison = compare_with_baseline(self._spec, self._last_fields)
        if comparison.is_clearly_better():
            logger.info("The final evaluation %s.", comparison.format_scores())
        for warning in comparison.get_warnings():
            logger.warning("%s", warning)
