"""The study directory: its manifest, and the completion marker of each run."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ..config.loading import flatten_keys
from ..errors import InputError, wrap_read_errors
from ..filesystem import read_bytes_limited, slugify, write_atomically
from ..storage.run_directory import RunDirectory, is_run_directory
from ..storage.schema import Record, get_field, parse_record
from .study_file import MAX_RUN_COUNT, Job

_MANIFEST_FILE = "study.json"
_MAX_MANIFEST_BYTES = 1_000 * MAX_RUN_COUNT
_MARKER_FILE = "finished"  # Contains the `steps` setting with which the run finished.


def get_study_path(file: Path, out: str | Path | None) -> Path:
    return Path("runs", slugify(file.stem)) if out is None else Path(out).expanduser()


def check_unused_directory(path: Path, kind: str) -> None:
    """Raises `InputError` if `path` holds any data. `kind` is "study" or "search"."""
    if path.is_file() or any(entry.name != ".lock" for entry in path.glob("*")):
        raise InputError(
            f"{path} already exists, and is not a {kind} directory. Choose another `out`."
        )


def is_study_directory(path: Path) -> bool:
    return (path / _MANIFEST_FILE).exists()


def check_resumable(study_path: Path, jobs: Sequence[Job]) -> None:
    """Raises `InputError` unless `study_path` is unused, or its runs have the jobs' settings."""
    if not is_study_directory(study_path):
        check_unused_directory(study_path, "study")
        return
    path = study_path / _MANIFEST_FILE
    with wrap_read_errors(path):
        previous_keys = get_field(_read_manifest_record(path), "explicit_keys", dict, {})
        keys = [
            [*job.explicit_keys, *get_field(previous_keys, job.variant, list, [])] for job in jobs
        ]
    for job, explicit_keys in zip(jobs, keys, strict=True):
        if is_run_directory(job.run_path):
            _check_stored_settings(job, explicit_keys)


def _check_stored_settings(job: Job, explicit_keys: Sequence[str]) -> None:
    """A run keeps the values that came from its preset, which a later release may change."""
    run = RunDirectory.open(job.run_path)
    stored = {"preset": run.preset, **flatten_keys(asdict(run.settings))}
    current = {"preset": job.config.preset, **flatten_keys(asdict(job.config.settings))}
    for key, value in current.items():
        if key not in ("preset", "steps", *explicit_keys):
            continue
        is_compatible = value >= stored[key] if key == "steps" else value == stored[key]
        if not is_compatible:
            raise InputError(
                f"{job.run_path} was trained with {key}={stored[key]}, but the study file gives"
                f" {value}. Rename the variant, or choose another `out`."
            )


def write_manifest(study_path: Path, jobs: Sequence[Job]) -> None:
    manifest = {
        "variants": {job.run_path.name: job.variant for job in jobs},
        "explicit_keys": {job.variant: job.explicit_keys for job in jobs},
    }
    with write_atomically(study_path / _MANIFEST_FILE, overwrite=True) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def read_manifest(study_path: Path) -> dict[Path, str]:
    """Returns the variant name of each run that has started, by run directory."""
    path = study_path / _MANIFEST_FILE
    with wrap_read_errors(path):
        variants = get_field(_read_manifest_record(path), "variants", dict)
        runs = {study_path / Path(name).name: get_field(variants, name, str) for name in variants}
    return {run_path: name for run_path, name in runs.items() if is_run_directory(run_path)}


def read_finished_steps(run_path: Path) -> int:
    """Returns the `steps` setting with which the run last finished, or 0."""
    path = run_path / _MARKER_FILE
    marker = path.read_bytes() if path.exists() else b""
    return int(marker) if marker.isdigit() else 0


def is_finished(job: Job) -> bool:
    return read_finished_steps(job.run_path) == job.config.settings.steps


def mark_finished(job: Job) -> None:
    with write_atomically(job.run_path / _MARKER_FILE, overwrite=True) as temporary_path:
        temporary_path.write_text(str(job.config.settings.steps), encoding="ascii")


def _read_manifest_record(path: Path) -> Record:
    return parse_record(read_bytes_limited(path, _MAX_MANIFEST_BYTES))
