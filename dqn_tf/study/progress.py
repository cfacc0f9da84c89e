"""The live table of a study's active runs."""

from collections.abc import Sequence
from contextlib import suppress

from rich.table import Table

from ..errors import InputError
from ..storage.metrics_log import MetricsRecord, read_metrics
from .study_file import Job

_TAIL_BYTES = 20_000


class ProgressTable:
    """Treats a job as running once its metrics log has changed since construction."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._job_count = len(jobs)
        self._initial_records = {job.run_path: _read_recent_records(job)[-1:] for job in jobs}

    def render(self, pending_jobs: Sequence[Job], failed_count: int) -> Table:
        table = Table("running", "steps", "of", "last return")
        for job in pending_jobs:
            records = _read_recent_records(job)
            if records and records[-1:] != self._initial_records[job.run_path]:
                returns = [record.curve_value for record in records if record.kind == "episode"]
                table.add_row(
                    job.run_path.name,
                    f"{records[-1].steps:,}",
                    f"{job.config.settings.steps:,}",
                    f"{returns[-1]:g}" if returns and returns[-1] is not None else "-",
                )
        table.caption = (
            f"{table.row_count} running, {len(pending_jobs) - table.row_count} waiting,"
            f" {failed_count} failed, {self._job_count - len(pending_jobs) - failed_count} finished"
        )
        return table


def _read_recent_records(job: Job) -> list[MetricsRecord]:
    with suppress(InputError):  # An unreadable log must not stop the study.
        return list(read_metrics(job.run_path, _TAIL_BYTES))
    return []
