"""The state of a search: `search.json`, and the run directory of each trial.

Ray Tune's own state files are pickles, so they are never read back.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from ..errors import InputError, wrap_read_errors
from ..filesystem import read_bytes_limited, write_atomically
from ..storage.metrics_log import read_metrics
from ..storage.schema import get_field, get_list, parse_record
from .directory import check_unused_directory
from .search_file import FIRST_TRIAL_SEED, SearchFile

_STATE_FILE = "search.json"
_MAX_STATE_BYTES = 200_000_000


@dataclass
class TrialRecord:
    """`scores` has one mean return for each completed stage."""

    index: int
    samples: dict[str, float]
    scores: list[float] = field(default_factory=list)
    is_complete: bool = False  # It finished its last stage, or was stopped early.
    error: str | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.index + 1:03}"

    @property
    def seed(self) -> int:
        return FIRST_TRIAL_SEED + self.index


@dataclass
class TrialStore:
    """`definition` holds everything that must stay the same for trials to be comparable."""

    directory: Path
    definition: dict[str, Any]
    trials: list[TrialRecord] = field(default_factory=list)

    @classmethod
    def open(cls, directory: Path, search: SearchFile) -> Self:
        """Raises `InputError` unless `directory` is unused, or holds the same search."""
        store, path = cls(directory, _make_definition(search)), directory / _STATE_FILE
        if not path.exists():
            check_unused_directory(directory, "search")
            return store
        with wrap_read_errors(path):
            record = parse_record(read_bytes_limited(path, _MAX_STATE_BYTES))
            stored = get_field(record, "definition", dict)
            for key, value in store.definition.items():
                if stored.get(key) != value:
                    raise InputError(
                        f"{directory} was searched with other {key} than {search.study.path}"
                        " gives. Only trials and seeds may change. Choose another `out`."
                    )
            for index, trial in enumerate(get_list(record, "trials", dict)):
                samples = get_field(trial, "samples", dict)
                store.trials.append(
                    TrialRecord(
                        index,
                        {key: get_field(samples, key, int | float) for key in search.space},
                        get_list(trial, "scores", int | float),
                        get_field(trial, "is_complete", bool),
                        get_field(trial, "error", str | None),
                    )
                )
        return store

    def add_trial(self, samples: dict[str, float]) -> TrialRecord:
        self.trials.append(TrialRecord(len(self.trials), samples))
        self.save()
        return self.trials[-1]

    def save(self) -> None:
        record = {"definition": self.definition, "trials": list(map(asdict, self.trials))}
        with write_atomically(self.directory / _STATE_FILE, overwrite=True) as temporary_path:
            temporary_path.write_text(json.dumps(record, indent=2), encoding="utf-8")


def read_score(run_path: Path, step_count: int) -> float:
    """Returns the mean return of the run's first evaluation at or after `step_count`."""
    for record in read_metrics(run_path):
        is_match = record.kind == "evaluation" and record.steps >= step_count
        if is_match and record.curve_value is not None:
            return record.curve_value
    raise InputError(f"{run_path} has no evaluation at step {step_count:,}.")


def _make_definition(search: SearchFile) -> dict[str, Any]:
    definition = {
        "games": search.largest_template.config.spec.name,
        "steps": search.stage_steps,
        "settings": search.study.settings,
        "search ranges": {key: asdict(dimension) for key, dimension in search.space.items()},
    }
    return json.loads(json.dumps(definition))  # Tuples become lists, as in the file.
