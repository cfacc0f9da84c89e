"""Executes a study's jobs as Ray tasks. Ray schedules and retries them."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import ray

from ..errors import InputError
from ..storage.lock import acquire_writer_lock
from ..storage.run_directory import is_run_directory
from ..training.api import resume, train
from .cost import estimate_core_seconds
from .directory import mark_finished
from .ray_connection import connect_to_ray
from .study_file import Job, JobTemplate

logger = logging.getLogger(__name__)

MAX_RETRIES = 5  # Applies to a lost worker. A run that raises an exception is not retried.
# A finished run's graphs are in reference cycles, and a garbage collection returns only part of
# their memory. So a worker is replaced after this many runs.
MAX_RUNS_PER_WORKER = 6
_MAX_SHORT_RUN_SECONDS = 60
_CHECKPOINT_TIMEOUT_SECONDS = 30
_LOCK_TIMEOUT_SECONDS = 120  # A lost worker may hold its run's lock until it exits.


class TaskSet:
    """The jobs that have not completed yet. They are submitted in order, as cores become free."""

    def __init__(self, jobs: Sequence[Job], submit: Callable[[Job], Any]) -> None:
        self._queued_jobs, self._submit = deque(jobs), submit
        self._jobs: dict[Any, Job] = {}  # by Ray object reference

    @property
    def pending_jobs(self) -> list[Job]:
        return [*self._jobs.values(), *self._queued_jobs]

    def _submit_queued_jobs(self) -> None:
        # Ray keeps no order among waiting tasks with different resource requests, so only one
        # more than the cores can run is submitted.
        free_cores = ray.cluster_resources().get("CPU", 0)
        free_cores -= sum(job.config.settings.compute.cores for job in self._jobs.values())
        while self._queued_jobs and free_cores >= 0:
            job = self._queued_jobs.popleft()
            self._jobs[self._submit(job)] = job
            free_cores -= job.config.settings.compute.cores

    def poll_completed(self, timeout_seconds: float) -> Iterator[tuple[Job, str | None]]:
        """Yields completed jobs, each with its error message, or None if it succeeded."""
        self._submit_queued_jobs()
        ready_references, _ = ray.wait(list(self._jobs), timeout=timeout_seconds)
        for reference in ready_references:
            message = None
            try:
                ray.get(reference)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                message = str(cause) or type(cause).__name__
            yield self._jobs.pop(reference), message

    def cancel_pending(self) -> None:
        """Sends SIGINT to each running task, and waits for it to save a checkpoint."""
        if not (references := list(self._jobs)):
            return
        logger.info("Stopping. Each active run is saving a checkpoint.")
        # Queued tasks first, or they would start on the cores that the running ones release.
        for reference in reversed(references):
            ray.cancel(reference)
        _, running_references = ray.wait(
            references, num_returns=len(references), timeout=_CHECKPOINT_TIMEOUT_SECONDS
        )
        for reference in running_references:
            logger.warning(
                "%s did not stop within %d s, and may resume from an earlier checkpoint.",
                self._jobs[reference].run_path,
                _CHECKPOINT_TIMEOUT_SECONDS,
            )


@contextmanager
def submit_jobs(
    jobs: Sequence[Job], address: str | None, allow_import: Collection[str]
) -> Iterator[TaskSet]:
    """Submits `jobs` to the cluster at `address`, or to a local instance. Cancels them on exit."""
    with connect_to_ray(address, uses_gpu=any(job.gpu_fraction for job in jobs)):
        if not address:  # A cluster may gain a larger node later.
            for job in jobs:
                check_local_resources(job)
        max_calls = select_runs_per_worker(jobs)
        remote_function = ray.remote(max_calls=max_calls, max_retries=MAX_RETRIES)(run_job)

        def submit_job(job: Job) -> Any:
            request = get_resource_request(job)
            return remote_function.options(
                num_cpus=request["CPU"], num_gpus=request["GPU"], memory=request["memory"]
            ).remote(replace(job, run_path=job.run_path.absolute()), allow_import)

        tasks = TaskSet(jobs, submit_job)
        try:
            yield tasks
        finally:
            tasks.cancel_pending()


def select_runs_per_worker(jobs: Sequence[Job]) -> int:
    """Short runs share a worker process, or importing TensorFlow would dominate their time."""
    # A process sizes TensorFlow's thread pools once, and never releases GPU memory.
    is_shareable = len({job.config.settings.compute.cores for job in jobs}) == 1 and all(
        estimate_core_seconds(job) <= _MAX_SHORT_RUN_SECONDS and not job.gpu_fraction
        for job in jobs
    )
    return MAX_RUNS_PER_WORKER if is_shareable else 1


def get_resource_request(job: JobTemplate) -> dict[str, float]:
    return {
        "CPU": job.config.settings.compute.cores,
        "GPU": job.gpu_fraction,
        "memory": job.config.resources.memory_bytes,
    }


def check_local_resources(job: JobTemplate) -> None:
    """Raises `InputError` if the local instance could never schedule `job`."""
    request = get_resource_request(job)
    (node,) = ray.nodes()
    available = {name: node["Resources"].get(name, 0) for name in request}
    if any(request[name] > available[name] for name in request):
        raise InputError(
            f"A run of {job.config.spec.name} with {job.variant} needs"
            f" {_format_resources(request)}, but this machine has {_format_resources(available)}."
            " Lower compute.cores, gpus_per_run or replay.capacity."
        )


def _format_resources(amounts: dict[str, float]) -> str:
    return f"{amounts['CPU']:g} cores, {amounts['GPU']:g} GPUs and {amounts['memory'] / 1e9:.1f} GB"


def run_job(job: Job, allow_import: Collection[str]) -> None:
    """Trains on a worker. If the run directory exists, as on a retry, the run is resumed."""
    path, config = job.run_path, job.config
    if not path.parent.exists():
        raise InputError(
            f"The study directory {path.parent} does not exist on this node. Mount it at the same"
            " path on every node."
        )
    if is_run_directory(path):
        with acquire_writer_lock(path, _LOCK_TIMEOUT_SECONDS):
            pass
        resume(path, steps=config.settings.steps, allow_import=allow_import, progress=False)
    else:
        settings = asdict(config.settings)
        if not (config.settings.replay.enabled or config.spec.single_instance):
            del settings["env"]["count"]  # An explicit 1 would limit evaluation to one instance.
        train(config.spec.name, preset=config.preset, settings=settings, out=path, progress=False)
    mark_finished(job)
