"""A study file with a search space, and the jobs of its trials."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..config.parsing import ValueConstraint
from ..errors import InputError
from .search_space import SearchSpace, parse_search_space
from .study_file import MAX_RUN_COUNT, JobTemplate, StudyFile, check_table

REDUCTION_FACTOR = 3  # Each stage is this many times as long as the last, for fewer trials.
FIRST_TRIAL_SEED = 1_000_000
_DEFAULT_TRIAL_COUNT = 24
_DEFAULT_STAGE_COUNT = 3


@dataclass(frozen=True)
class SearchFile:
    """`stage_steps` are the step counts at which a trial is scored. The last is its length."""

    study: StudyFile
    space: SearchSpace
    trial_count: int
    stage_steps: list[int]
    largest_template: JobTemplate  # Every trial reserves its memory, so workers can be reused.

    @classmethod
    def load(cls, path: Path, allow_import: Collection[str]) -> Self:
        """Validates the file, including each choice and bound of its search space."""
        study = StudyFile.load(path, ["trials", "min_steps", "search"], allow_import)
        entries = study.extra_entries
        _check_environment_and_seeds(study)
        trial_count = ValueConstraint(int, 1, MAX_RUN_COUNT).parse(
            "trials", entries.get("trials", _DEFAULT_TRIAL_COUNT)
        )
        if "search" not in entries:
            raise InputError(f"{path} has no [search] table. For a grid, use `dqn_tf.run_study`.")
        table = check_table(path, "search", entries["search"])
        try:
            space = parse_search_space(table)
        except InputError as error:
            raise InputError(f"In {path}, [search]: {error}") from error

        templates = [
            study.make_template(study.env_names[0], f"{key}={value}", {key: value})
            for key, dimension in space.items()
            for value in dimension.extreme_values
        ]
        largest_template = max(templates, key=lambda item: item.config.resources.memory_bytes)
        settings = largest_template.config.settings
        if not settings.evaluation.every_steps:
            raise InputError(
                f"In {path}, evaluation.every_steps must be 1 or more, received 0: trials are"
                " compared by their evaluations."
            )
        default_min_steps = settings.steps // REDUCTION_FACTOR ** (_DEFAULT_STAGE_COUNT - 1)
        min_steps = ValueConstraint(int, 1, settings.steps).parse(
            "min_steps", entries.get("min_steps", max(1, default_min_steps))
        )
        stage_steps = [settings.steps]
        while (steps := stage_steps[0] // REDUCTION_FACTOR) >= min_steps:
            stage_steps.insert(0, steps)
        return cls(study, space, trial_count, stage_steps, largest_template)

    def get_overrides(self, samples: Mapping[str, float]) -> dict[str, Any]:
        """Converts the search algorithm's samples to settings, by dotted key."""
        return {key: dimension.get_value(samples[key]) for key, dimension in self.space.items()}

    def make_template(self, variant: str, samples: Mapping[str, float], steps: int) -> JobTemplate:
        overrides = self.get_overrides(samples) | {"steps": steps}
        return self.study.make_template(self.study.env_names[0], variant, overrides)


def _check_environment_and_seeds(study: StudyFile) -> None:
    if len(study.env_names) > 1:
        raise InputError(
            f"In {study.path}, games: a search needs exactly one, received {len(study.env_names)}."
        )
    if len(set(study.seeds)) < len(study.seeds) or max(study.seeds) >= FIRST_TRIAL_SEED:
        raise InputError(
            f"In {study.path}, seeds: expected distinct values below {FIRST_TRIAL_SEED:,}, where"
            f" the trials' seeds start, received {study.seeds}."
        )
