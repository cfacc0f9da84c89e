"""`dqn_tf.run_study` and its result."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.live import Live

from ..filesystem import check_writable
from ..runtime.console import log_to_stderr, make_console
from ..runtime.notebook import HtmlSummary
from ..runtime.signals import defer_signals
from ..storage.lock import acquire_writer_lock
from ..storage.run_directory import is_run_directory
from .cost import estimate_core_seconds
from .directory import check_resumable, get_study_path, is_finished, write_manifest
from .grid import load_jobs
from .progress import ProgressTable
from .study_file import Job

if TYPE_CHECKING:
    from .ray_executor import TaskSet

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1


@dataclass(frozen=True)
class StudyRun:
    """The outcome of one run of a study.

    Attributes:
        run: The path of the run directory.
        game: The environment's name.
        variant: The name of the variant in the study file, or `"default"`.
        seed: The run's seed.
        status: `"finished"` or `"failed"`. In a dry run, `"finished"` or `"waiting"`.
        error: The error message of a failed run, or else None.
    """

    run: str
    game: str
    variant: str
    seed: int
    status: str
    error: str | None = None


@dataclass(frozen=True)
class Study(HtmlSummary):
    """The result of `run_study`. The estimates cover all runs from step 0.

    Attributes:
        study: The path of the study directory.
        runs: One entry for each combination of seed, environment and variant, in that order.
        frames: The total number of environment frames.
        core_hours: Estimated CPU time on a Zen 2 core in float32, excluding evaluations.
        disk_bytes: Estimated total size of the run directories.
        memory_bytes: Estimated memory use of the largest run.
    """

    study: str
    runs: list[StudyRun]
    frames: int
    core_hours: float
    disk_bytes: int
    memory_bytes: int


def run_study(
    file: str | Path,
    *,
    out: str | Path | None = None,
    ray_address: str | None = None,
    allow_import: Collection[str] = (),
    dry_run: bool = False,
    progress: bool = True,
) -> Study:
    """Trains every combination of a study file's environments, variants and seeds on Ray.

    Finished runs are skipped, and interrupted runs are resumed. A run that fails is reported in
    the result, and does not stop the others.

    Args:
        file: The study's TOML file.
        out: The study directory, which contains one run directory per run. The default is
            `runs/NAME`, where NAME is the stem of `file`.
        ray_address: The `host:port` of a Ray cluster's head node. By default, a local instance
            is started on the loopback interface.
        allow_import: Modules that may be imported for environment ids such as `module:Env-v0`.
        dry_run: If true, validates the file and estimates the cost, without writing anything.
        progress: Whether to log to stderr and display a table of the active runs.

    Returns:
        The status of each run, and the estimated cost of the study.

    Raises:
        InputError: The file is invalid, `out` holds other data or runs with other settings,
            a run exceeds this machine's resources, or Ray is unreachable or already initialised.
        ModuleNotFoundError: The `ray` extra is not installed, and `dry_run` is false.
        KeyboardInterrupt: SIGINT was received. The active runs have saved checkpoints.
        SystemExit: SIGTERM was received. The active runs have saved checkpoints.
    """
    file = Path(file).expanduser()
    study_path = get_study_path(file, out)
    jobs = load_jobs(file, study_path, allow_import)
    check_resumable(study_path, jobs)
    errors: dict[Path, str] = {}
    if not dry_run:
        with log_to_stderr(progress):
            errors = execute_jobs(study_path, jobs, ray_address, allow_import, progress)
    configs = [job.config for job in jobs]
    return Study(
        study=str(study_path),
        runs=[
            StudyRun(
                run=str(job.run_path),
                game=job.config.spec.name,
                variant=job.variant,
                seed=job.config.settings.seed,
                status=_get_status(job, errors),
                error=errors.get(job.run_path),
            )
            for job in jobs
        ],
        frames=sum(config.settings.steps * config.spec.frames_per_step for config in configs),
        core_hours=sum(map(estimate_core_seconds, jobs)) / 3600,
        disk_bytes=sum(config.resources.disk_bytes for config in configs),
        memory_bytes=max(config.resources.memory_bytes for config in configs),
    )


def _get_status(job: Job, errors: Mapping[Path, str]) -> str:
    if job.run_path in errors:
        return "failed"
    return "finished" if is_finished(job) else "waiting"


def execute_jobs(
    study_path: Path,
    jobs: Sequence[Job],
    ray_address: str | None,
    allow_import: Collection[str],
    show_table: bool,
) -> dict[Path, str]:
    """Executes the unfinished jobs. Returns the error message of each failed run."""
    from .ray_executor import submit_jobs  # Ray is optional, and a dry run does not need it.

    check_writable(study_path)
    study_path.mkdir(parents=True, exist_ok=True)
    errors: dict[Path, str] = {}
    with acquire_writer_lock(study_path):
        write_manifest(study_path, jobs)
        if remaining_jobs := [job for job in jobs if not is_finished(job)]:
            logger.info("%d of %d runs remain.", len(remaining_jobs), len(jobs))
            table = ProgressTable(jobs) if show_table else None
            try:
                with submit_jobs(remaining_jobs, ray_address, allow_import) as tasks:
                    _wait_for_tasks(tasks, errors, table)
            except KeyboardInterrupt, SystemExit:
                _log_interruption(study_path, jobs, errors)
                raise
    return errors


def _wait_for_tasks(tasks: TaskSet, errors: dict[Path, str], table: ProgressTable | None) -> None:
    """Blocks until all tasks complete or a signal arrives. Adds each failure to `errors`."""
    live = Live(console=make_console(), transient=True)
    with defer_signals() as signals, live if table else nullcontext():
        while tasks.pending_jobs and not signals:
            for job, message in tasks.poll_completed(_POLL_SECONDS):
                if message is None:
                    logger.info("%s: finished", job.run_path)
                else:
                    errors[job.run_path] = message
                    logger.warning("%s: failed: %s", job.run_path, message)
            if table:
                live.update(table.render(tasks.pending_jobs, len(errors)))


def _log_interruption(study_path: Path, jobs: Sequence[Job], errors: Mapping[Path, str]) -> None:
    counts = Counter[str]()
    for job in jobs:
        if (status := _get_status(job, errors)) == "waiting":
            status = "partly trained" if is_run_directory(job.run_path) else "not started"
        counts[status] += 1
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    logger.info("Interrupted. Runs in %s: %s. Run the study again to resume.", study_path, summary)
