"""The part of a study file that grids and searches share, and the jobs that it defines."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..config.loading import flatten_keys, merge_tables, read_toml
from ..config.parsing import ValueConstraint
from ..config.settings import parse_setting
from ..envs.factory import check_import_allowed
from ..errors import InputError, suggest_names
from ..filesystem import slugify
from ..training.run_config import RunConfig, make_run_config

MAX_RUN_COUNT = 10_000
_SHARED_KEYS = ("games", "seeds", "preset", "steps", "gpus_per_run", "settings")
_DEFAULT_SETTINGS = {
    "compute.cores": 1,  # Single-core runs maximise a machine's total throughput.
    "evaluation.convergence_steps": 0,
}


@dataclass(frozen=True)
class JobTemplate:
    """What a variant's seeds share. `gpu_fraction` is the fraction of a GPU that each reserves."""

    variant: str
    config: RunConfig
    gpu_fraction: float
    explicit_keys: tuple[str, ...]  # the settings that the study file gives

    def make_job(self, seed: int, study_path: Path, run_name: str | None = None) -> Job:
        """The default `run_name` joins the environment, the variant and `seed`."""
        config = replace(self.config, settings=replace(self.config.settings, seed=seed))
        run_path = study_path / slugify(run_name or f"{config.spec.name}_{self.variant}_seed{seed}")
        return Job(self.variant, config, self.gpu_fraction, self.explicit_keys, run_path)


@dataclass(frozen=True)
class Job(JobTemplate):
    """One run of a study."""

    run_path: Path


@dataclass(frozen=True)
class StudyFile:
    """A parsed study file. `settings` are the overrides that all runs share, by dotted key."""

    path: Path
    env_names: list[str]
    seeds: list[int]
    gpu_fraction: float
    settings: dict[str, Any]
    extra_entries: dict[str, Any]
    allow_import: Collection[str]

    @classmethod
    def load(cls, path: Path, extra_keys: Sequence[str], allow_import: Collection[str]) -> Self:
        """Parses the shared keys. The caller parses the values of `extra_keys`."""
        entries = {key.strip().lower(): value for key, value in read_toml(path).items()}
        known_keys = (*_SHARED_KEYS, *extra_keys)
        for key in entries:
            if key not in known_keys:
                hint = suggest_names(key, known_keys) or " Settings belong under [settings]."
                raise InputError(f"{path} has the unknown key {key!r}.{hint}")
        gpu_constraint = ValueConstraint(float, high=1)
        return cls(
            path,
            env_names=list(map(str, _get_list(path, "games", entries))),
            seeds=[parse_setting("seed", seed) for seed in _get_list(path, "seeds", entries)],
            gpu_fraction=gpu_constraint.parse("gpus_per_run", entries.get("gpus_per_run", 0)),
            settings={key: entries[key] for key in ("preset", "steps") if key in entries}
            | flatten_keys(check_table(path, "settings", entries.get("settings", {}))),
            extra_entries={key: entries[key] for key in extra_keys if key in entries},
            allow_import=allow_import,
        )

    def make_template(
        self, env_name: str, variant: str, overrides: Mapping[str, Any]
    ) -> JobTemplate:
        """Raises `InputError` if `overrides` are invalid with the file's shared settings."""
        check_import_allowed(env_name.strip(), self.allow_import)
        settings = merge_tables(_DEFAULT_SETTINGS | self.settings, flatten_keys(overrides))
        try:
            wrappers = parse_setting("env.wrappers", settings.get("env.wrappers", ()))
            check_import_allowed(env_name.strip(), self.allow_import, wrappers)
            config = _make_job_config(env_name, settings)
        except InputError as error:
            raise InputError(f"In {self.path}, for {env_name} and {variant}: {error}") from error
        return JobTemplate(variant, config, self.gpu_fraction, tuple(settings))


def check_table(path: Path, key: str, value: Any) -> dict[str, Any]:
    """Returns `value`, or raises `InputError` if it is not a table."""
    if not isinstance(value, dict):
        raise InputError(f"In {path}, {key}: expected a table, received {value!r}.")
    return value


def _get_list(path: Path, key: str, entries: Mapping[str, Any]) -> list[Any]:
    if not isinstance(values := entries.get(key), list) or not values:
        received = "no such key" if values is None else repr(values)
        raise InputError(f"In {path}, {key}: expected a non-empty list, received {received}.")
    return values


def _make_job_config(env_name: str, settings: dict[str, Any]) -> RunConfig:
    # The run may execute on another machine, so this one's memory and disk are irrelevant.
    config = make_run_config(env_name, settings=settings, check_resources=False)
    if not config.settings.compute.cores:
        raise InputError(
            "compute.cores is the core count that each run reserves: expected 1 or more,"
            " received 0."
        )
    if convergence_steps := config.settings.evaluation.convergence_steps:
        raise InputError(
            "A study's runs have a fixed length, so that they are comparable:"
            f" evaluation.convergence_steps must be 0, received {convergence_steps}."
        )
    return config
