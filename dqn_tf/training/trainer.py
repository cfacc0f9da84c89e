"""The training loop: iterations, evaluations and checkpoints, until a stop criterion holds."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..schedules import get_next_multiple
from ..storage.archive import select_by_prefix
from ..storage.records import Checkpoint, TrainingProgress
from .agent import Agent
from .baseline import BaselineRecorder
from .callbacks import Callback
from .checkpointing import CheckpointManager
from .episode_video import EpisodeRecorder
from .eval_schedule import EvaluationScheduler
from .metrics import MetricsRecorder

logger = logging.getLogger(__name__)


class _EvaluationInterrupted(Exception):
    """A signal arrived during an evaluation."""


@dataclass
class Trainer:
    """Runs one invocation of `train` or `resume`. Times are values of `time.monotonic`."""

    agent: Agent
    metrics: MetricsRecorder
    evaluations: EvaluationScheduler
    baseline: BaselineRecorder
    recorder: EpisodeRecorder | None
    checkpoints: CheckpointManager
    callbacks: Sequence[Callback]
    machine: dict[str, object]
    max_steps: float
    max_seconds: float  # of this invocation
    checkpoint_period_steps: int
    checkpoint_period_seconds: float
    start_time: float  # of this invocation
    previous_seconds: float  # of all earlier invocations
    _signals: Sequence[int] = field(init=False, default=())
    _saved_progress: TrainingProgress = field(init=False)

    def train(self, signals: Sequence[int]) -> None:
        """Trains until a stop criterion holds, or an entry is appended to `signals`."""
        agent, evaluations = self.agent, self.evaluations
        self._signals, self._saved_progress = signals, self._get_progress()
        start_step = agent.step_count
        if not start_step:
            self._save_checkpoint()
        while True:
            # This is first, so that a resumed run repeats an interrupted evaluation.
            if evaluations.is_due(agent.step_count, self.metrics.estimate_return()):
                self._evaluate()
            if self._should_stop(has_trained=agent.step_count > start_step):
                break
            self._run_iteration()
            if self._is_checkpoint_due():
                self._save_checkpoint()

        if not signals:
            self.metrics.end_interval(self._get_seconds())
            if evaluations.is_final_due(agent.step_count):
                self._save_checkpoint()  # An evaluation may take long, or fail.
                self._evaluate()
        self._save_checkpoint()
        self._log_outcome(has_trained=agent.step_count > start_step)

    def _run_iteration(self) -> None:
        result = self.agent.run_iteration()
        self.metrics.record_iteration(result, self._get_seconds())
        counts = self.agent.step_count, self.agent.learner.update_count
        for callback in self.callbacks:
            for episode in result.episodes:
                callback.on_episode(episode)
            callback.on_iteration(*counts, self.metrics.mean_return)

    def _should_stop(self, has_trained: bool) -> bool:
        # Time is reserved for the final evaluation, but at least half is left for training.
        reserve = min(1.5 * self.evaluations.history.last_duration_seconds, self.max_seconds / 2)
        is_out_of_time = time.monotonic() - self.start_time >= self.max_seconds - reserve
        return (
            bool(self._signals)
            or self.evaluations.is_target_confirmed
            or self.evaluations.has_converged
            or self.agent.step_count >= self.max_steps
            or (is_out_of_time and (has_trained or not self.max_seconds))
            or any(callback.should_stop(self.agent.step_count) for callback in self.callbacks)
        )

    def _evaluate(self) -> None:
        step_count, learner = self.agent.step_count, self.agent.learner
        with suppress(_EvaluationInterrupted):
            self._check_interrupt()
            self.baseline.evaluate_random_policy(self._check_interrupt)
            result = self.evaluations.evaluate(
                learner.compute_ema_q_values, step_count, self._check_interrupt
            )
            fields = self.baseline.make_record_fields(result)
            self.evaluations.update_convergence(result, self.baseline.is_clearly_better())
            self.metrics.writer.write_evaluation(step_count, self._get_seconds(), fields)
            logger.info("Step %s: %s", f"{step_count:,}", result)
            progress = replace(self._get_progress(), score=result.mean)
            self.checkpoints.save_if_best(select_by_prefix("ema/", learner.get_state()), progress)
            for callback in self.callbacks:
                callback.on_evaluation(step_count, result)
            if self.recorder:
                gif = self.recorder.record_gif(learner.compute_ema_q_values, self._check_interrupt)
                self.metrics.writer.tensorboard.write_gif("evaluation/video", step_count, gif)

    def _check_interrupt(self) -> None:
        if self._signals:
            raise _EvaluationInterrupted

    def _is_checkpoint_due(self) -> bool:
        saved = self._saved_progress
        due_step = get_next_multiple(saved.step_count, self.checkpoint_period_steps)
        due_seconds = saved.seconds + self.checkpoint_period_seconds
        return self.agent.step_count >= due_step or self._get_seconds() >= due_seconds

    def _save_checkpoint(self) -> None:
        previous_step, progress = self._saved_progress.step_count, self._get_progress()
        checkpoint = Checkpoint(
            progress=progress,
            provenance=self.checkpoints.run.provenance,
            machine=self.machine,
            agent=self.agent.get_state(),
            metrics=self.metrics.get_state(),
            evaluations=self.evaluations.history,
            replay=self.agent.replay_buffer.get_state(),
        )
        self.checkpoints.save(checkpoint)
        self._saved_progress = self._get_progress()
        if progress.step_count > previous_step or not progress.step_count:
            for callback in self.callbacks:
                callback.on_checkpoint(progress.step_count)

    def _log_outcome(self, has_trained: bool) -> None:
        if self._signals:
            logger.info("Stopped at step %s, and saved.", f"{self.agent.step_count:,}")
            return
        if (target_score := self.evaluations.target_score) is not None:
            is_confirmed = self.evaluations.is_target_confirmed
            verdict = "Reached" if is_confirmed else "Ended without confirming"
            logger.info("%s a score of %g.", verdict, target_score)
        if self.evaluations.has_converged:
            plateau_step_count = self.evaluations.history.plateau_step_count
            logger.info("Converged: no clear improvement since step %s.", f"{plateau_step_count:,}")
        if not has_trained and self.agent.step_count:
            logger.info("The run is finished. To extend it, give `steps` or `minutes`.")
        self.baseline.log_comparison()

    def _get_seconds(self) -> float:
        """Returns the training time over all invocations."""
        return self.previous_seconds + time.monotonic() - self.start_time

    def _get_progress(self) -> TrainingProgress:
        return TrainingProgress(
            self.agent.step_count,
            self.agent.learner.update_count,
            round(self._get_seconds(), 2),
            str(self.machine["precision"]),
        )
