"""Executes a search's trials on Ray Tune, with Optuna's TPE sampler and ASHA early stopping."""

import logging
import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import optuna
import ray
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from ..runtime.signals import defer_signals
from ..training.learner_cache import LearnerCache, use_learner_cache
from .directory import read_finished_steps
from .ray_connection import connect_to_ray, override_variables
from .ray_executor import (
    MAX_RETRIES,
    MAX_RUNS_PER_WORKER,
    check_local_resources,
    get_resource_request,
    run_job,
)
from .search_file import REDUCTION_FACTOR, SearchFile
from .search_space import Choices, Range
from .trial_store import TrialRecord, TrialStore, read_score

logger = logging.getLogger(__name__)

_TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new reporter prints a banner at every verbosity.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # An environment may use relative paths.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each run directory has the logs.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


def execute_trials(search: SearchFile, store: TrialStore, address: str | None) -> None:
    """Continues the incomplete trials of `store`, and adds new ones up to the file's count."""
    remaining_count = max(search.trial_count, len(store.trials)) - sum(
        trial.is_complete for trial in store.trials
    )
    if not remaining_count:
        return
    logger.info("%d trials remain.", remaining_count)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    template = search.largest_template
    with (
        connect_to_ray(address, uses_gpu=bool(template.gpu_fraction)),
        override_variables(_TUNE_VARIABLES),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory,
        defer_signals() as signals,
        suppress(_Interrupted),
    ):
        if not address:
            check_local_resources(template)
        searcher, scheduler = _Searcher(search, store), _make_scheduler(search, store)
        worker_count = (
            int(ray.cluster_resources().get("CPU", 0)) // template.config.settings.compute.cores
        )
        batch_size = MAX_RUNS_PER_WORKER * max(1, worker_count)
        for start in range(0, remaining_count, batch_size):
            tune.run(
                _TrialRunner,
                search_alg=searcher,
                scheduler=scheduler,
                callbacks=[_TrialRecorder(search, store), _SignalCheck(signals)],
                num_samples=min(batch_size, remaining_count - start),
                resources_per_trial=tune.PlacementGroupFactory([get_resource_request(template)]),
                reuse_actors=True,  # A new worker would spend seconds importing TensorFlow.
                max_failures=MAX_RETRIES,
                raise_on_failed_trial=False,
                storage_path=temporary_directory,
                trial_name_creator=_get_trial_id,
                trial_dirname_creator=_get_trial_id,
                verbose=0,
            )


class _TrialRunner(tune.Trainable):
    """Each step trains the trial's run to the end of one stage, where it is saved and evaluated."""

    def setup(self, config: dict[str, Any]) -> None:
        self._learner_cache = LearnerCache()

    def step(self) -> dict[str, Any]:
        trial, stage_index = self.config["trial"], self.iteration
        search, run_path = trial.search, trial.run_path
        steps = search.stage_steps[stage_index]
        try:
            # After an interruption, the earlier stages are only reported again.
            if read_finished_steps(run_path) < steps:
                template = search.make_template(run_path.name, trial.samples, steps)
                job = template.make_job(trial.seed, run_path.parent, run_path.name)
                with use_learner_cache(self._learner_cache):
                    run_job(job, search.study.allow_import)
            return _make_result(stage_index, read_score(run_path, steps))
        except Exception as error:  # If it were raised, Ray Tune would retry it.
            message = str(error) or type(error).__name__
            return _make_result(stage_index, math.nan) | {"error": message, "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True


class _Searcher(OptunaSearch):
    """Suggests the store's incomplete trials first, and records each new one before it starts."""

    def __init__(self, search: SearchFile, store: TrialStore) -> None:
        self._search, self._store = search, store
        self._incomplete_trials = [trial for trial in store.trials if not trial.is_complete]
        super().__init__(
            {key: _make_distribution(dimension) for key, dimension in search.space.items()},
            metric="score",
            mode="max",
            points_to_evaluate=[trial.samples for trial in self._incomplete_trials],
            seed=len(store.trials),  # A constant seed would repeat the first samples on resume.
        )
        for trial in store.trials:
            if trial.is_complete:
                self.add_evaluated_point(trial.samples, trial.scores[-1])

    def suggest(self, trial_id: str) -> dict[str, Any]:
        samples = super().suggest(trial_id)
        pending = self._incomplete_trials
        trial = pending.pop(0) if pending else self._store.add_trial(samples)
        # Not a dict, whose entries Ray Tune would flatten and copy into every result.
        arguments = SimpleNamespace(
            search=self._search,
            run_path=Path(self._store.directory, trial.name).absolute(),
            index=trial.index,
            seed=trial.seed,
            samples=trial.samples,
        )
        return {"trial": arguments}

    def save(self, checkpoint_path: str) -> None:
        """Writes an empty file, because the state is rebuilt from the store."""
        Path(checkpoint_path).touch()


class _TrialRecorder(tune.Callback):
    """Logs each trial's results, and saves them in the store."""

    def __init__(self, search: SearchFile, store: TrialStore) -> None:
        self._search, self._store = search, store

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        record, stage_index = self._get_record(trial), result["stage_index"]
        record.error = result.get("error")
        if record.error:
            logger.warning("%s: failed: %s", record.name, record.error)
        elif stage_index == len(record.scores):
            record.scores.append(result["score"])
            steps = f"{self._search.stage_steps[stage_index]:,}"
            logger.info("%s: %.4g after %s steps", record.name, result["score"], steps)
        self._store.save()

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        record = self._get_record(trial)
        record.is_complete = record.error is None
        self._store.save()

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        record = self._get_record(trial)
        record.error = f"Its worker was lost, or did not start, {MAX_RETRIES + 1} times."
        logger.warning("%s: failed: %s", record.name, record.error)
        self._store.save()

    def _get_record(self, trial: Any) -> TrialRecord:
        return self._store.trials[trial.config["trial"].index]


class _Interrupted(BaseException):
    """Not an `Exception`, for which Ray Tune would wait until each trial ends its stage."""


class _SignalCheck(tune.Callback):
    """Ends the search between two steps of Ray Tune's loop, once `signals` has an entry."""

    def __init__(self, signals: Sequence[int]) -> None:
        self._signals = signals

    def on_step_begin(self, **_: Any) -> None:
        if self._signals:
            raise _Interrupted


def _make_scheduler(search: SearchFile, store: TrialStore) -> ASHAScheduler:
    """Returns a scheduler whose cutoffs include the scores of the complete trials."""
    scheduler = ASHAScheduler(
        time_attr="relative_length",
        metric="score",
        mode="max",
        max_t=REDUCTION_FACTOR ** (len(search.stage_steps) - 1),
        reduction_factor=REDUCTION_FACTOR,
    )
    for record in store.trials:
        if record.is_complete:
            trial = SimpleNamespace(trial_id=record.name)
            scheduler.on_trial_add(None, trial)
            for stage_index, score in enumerate(record.scores):
                scheduler.on_trial_result(None, trial, _make_result(stage_index, score))
    return scheduler


def _make_result(stage_index: int, score: float) -> dict[str, Any]:
    relative_length = REDUCTION_FACTOR**stage_index
    return {"stage_index": stage_index, "relative_length": relative_length, "score": score}


def _make_distribution(dimension: Choices | Range) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution(range(len(dimension.values)))
    low, high, log = dimension.low, dimension.high, dimension.is_logarithmic
    if dimension.is_integer:
        return IntDistribution(int(low), int(high), log)
    return FloatDistribution(low, high, log)


def _get_trial_id(trial: Any) -> str:
    return trial.trial_id
