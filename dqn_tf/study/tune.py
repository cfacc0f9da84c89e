"""`dqn_tf.tune` and its result."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ..config.loading import flatten_keys, format_overrides, merge_tables
from ..errors import RunError
from ..filesystem import check_writable, write_atomically
from ..runtime.console import log_to_stderr
from ..runtime.notebook import HtmlSummary
from ..storage.lock import acquire_writer_lock
from .api import execute_jobs
from .directory import check_resumable, get_study_path
from .search_file import SearchFile
from .trial_store import TrialRecord, TrialStore, read_score

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One trial of a search.

    Attributes:
        run: The path of its run directory.
        settings: The values of the searched settings, by dotted key.
        scores: The evaluation's mean return at the end of each stage that it completed.
        status: `"finished"`, `"stopped"` if it was stopped early, or `"failed"`.
        error: The error message of a failed trial, or else None.
    """

    run: str
    settings: dict[str, Any]
    scores: list[float]
    status: str
    error: str | None


@dataclass(frozen=True)
class Search(HtmlSummary):
    """The result of `tune`.

    Attributes:
        study: The path of the search's directory.
        config: The path of a file with the best settings, for the `config` argument of `train`.
        best: The trial with the highest final score. Earlier stages break ties.
        confirmed_scores: The final score of those settings on each of the file's seeds.
        confirmed_mean: Their mean. Unlike the best trial's score, selection does not bias it.
        stage_steps: The step count at the end of each stage.
        trials: All trials, in the order of their start.
    """

    study: str
    config: str
    best: Trial
    confirmed_scores: dict[int, float]
    confirmed_mean: float
    stage_steps: list[int]
    trials: list[Trial]


def tune(
    file: str | Path,
    *,
    out: str | Path | None = None,
    ray_address: str | None = None,
    allow_import: Collection[str] = (),
    progress: bool = True,
) -> Search:
    """Searches for the best settings on Ray Tune, and confirms them on fresh seeds.

    An interrupted search is resumed. A trial that fails does not stop the others.

    Args:
        file: A study file with one environment and a `[search]` table.
        out: The search's directory. The default is `runs/NAME`, where NAME is the stem of `file`.
        ray_address: The `host:port` of a Ray cluster's head node. By default, a local instance
            is started on the loopback interface.
        allow_import: Modules that may be imported for environment ids such as `module:Env-v0`.
        progress: Whether to log each trial's scores to stderr.

    Returns:
        The trials, the best one's scores on fresh seeds, and the path of its config file.

    Raises:
        InputError: The file is invalid, `out` holds other data or another search, a trial
            exceeds this machine's resources, or Ray is unreachable or already initialised.
        RunError: No trial finished, or a confirmation run failed.
        ModuleNotFoundError: The `tune` extra is not installed.
        KeyboardInterrupt: SIGINT was received.
    """
    file = Path(file).expanduser()
    search, directory = SearchFile.load(file, allow_import), get_study_path(file, out)
    TrialStore.open(directory, search)  # It rejects `out` before anything is written.
    from .tune_executor import execute_trials  # Ray Tune takes seconds to import.

    check_writable(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with log_to_stderr(progress), acquire_writer_lock(directory):
        store = TrialStore.open(directory, search)
        try:
            execute_trials(search, store, ray_address)
        except KeyboardInterrupt, SystemExit:
            complete_count = sum(trial.is_complete for trial in store.trials)
            logger.info("Interrupted after %d trials. Run it again to resume.", complete_count)
            raise
        trials = [_describe_trial(record, search, directory) for record in store.trials]
        best = _select_best(store.trials, len(search.stage_steps))
        config_path = _write_config(search, best, directory)
        logger.info("Confirming %s on %d fresh seeds.", best.name, len(search.study.seeds))
        scores = _confirm_trial(search, best, directory / "confirmation", ray_address, progress)
    return Search(
        study=str(directory),
        config=str(config_path),
        best=trials[best.index],
        confirmed_scores=scores,
        confirmed_mean=fmean(scores.values()),
        stage_steps=search.stage_steps,
        trials=trials,
    )


def _describe_trial(record: TrialRecord, search: SearchFile, directory: Path) -> Trial:
    status = "finished" if len(record.scores) == len(search.stage_steps) else "stopped"
    return Trial(
        run=str(directory / record.name),
        settings=search.get_overrides(record.samples),
        scores=record.scores,
        status="failed" if record.error else status,
        error=record.error,
    )


def _select_best(records: list[TrialRecord], stage_count: int) -> TrialRecord:
    if finished_records := [record for record in records if len(record.scores) == stage_count]:
        return max(finished_records, key=lambda record: record.scores[::-1])
    failed = next(record for record in records if record.error)
    raise RunError(f"No trial finished. {failed.name} failed: {failed.error}")


def _write_config(search: SearchFile, best: TrialRecord, directory: Path) -> Path:
    shared = {"preset": search.largest_template.config.preset, "steps": search.stage_steps[-1]}
    overrides = flatten_keys(search.get_overrides(best.samples))
    text = format_overrides(merge_tables(shared | search.study.settings, overrides))
    path = directory / "best.toml"
    with write_atomically(path, overwrite=True) as temporary_path:
        header = f"# The settings of {best.name}. Resuming the search replaces this file.\n"
        temporary_path.write_text(header + text, encoding="utf-8")
    return path


def _confirm_trial(
    search: SearchFile, trial: TrialRecord, study_path: Path, address: str | None, progress: bool
) -> dict[int, float]:
    """Trains the trial's settings on each seed of the file. Returns the final scores by seed."""
    steps = search.stage_steps[-1]
    template = search.make_template(trial.name, trial.samples, steps)
    jobs = {seed: template.make_job(seed, study_path) for seed in search.study.seeds}
    job_list = list(jobs.values())
    check_resumable(study_path, job_list)
    errors = execute_jobs(study_path, job_list, address, search.study.allow_import, progress)
    for run_path, message in errors.items():
        raise RunError(f"The confirmation run {run_path} failed: {message}")
    return {seed: read_score(job.run_path, steps) for seed, job in jobs.items()}
