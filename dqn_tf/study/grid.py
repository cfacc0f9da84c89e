"""Expands a study file into one job for each environment, variant and seed."""

from collections.abc import Collection
from itertools import product
from pathlib import Path

from ..errors import InputError
from .study_file import MAX_RUN_COUNT, Job, StudyFile, check_table


def load_jobs(file: Path, study_path: Path, allow_import: Collection[str]) -> list[Job]:
    """Returns the jobs in seed-major order, so that a partial study covers every variant."""
    study = StudyFile.load(file, ["variants"], allow_import)
    variants = check_table(file, "variants", study.extra_entries.get("variants") or {"default": {}})
    if (run_count := len(study.env_names) * len(study.seeds) * len(variants)) > MAX_RUN_COUNT:
        raise InputError(f"{file} defines {run_count:,} runs, over the limit of {MAX_RUN_COUNT:,}.")
    templates = [
        study.make_template(env_name, name, check_table(file, f"variants.{name}", overrides))
        for env_name in study.env_names
        for name, overrides in variants.items()
    ]
    jobs: dict[Path, Job] = {}
    for seed, template in product(study.seeds, templates):
        job = template.make_job(seed, study_path)
        if job.run_path in jobs:
            raise InputError(
                f"{file} defines the run {job.run_path.name} twice. Remove or rename one."
            )
        jobs[job.run_path] = job
    return list(jobs.values())
