"""The files under `checkpoints/`, and which of them a reader selects.

step-N.npz       everything but the transitions, and the names of the files that hold those
replay-N-K.npz   transitions that were not on disk before step N
best.npz         the EMA weights with the highest evaluation
latest.json      the step count of the newest step file, so that its loss is detected
"""

import json
import logging
from contextlib import suppress
from pathlib import Path

from ..config.parsing import ValueConstraint
from ..errors import CorruptFileError, InputError, wrap_read_errors
from ..filesystem import MAX_TEXT_BYTES, read_bytes_limited, write_atomically
from . import checkpoint_schema, schema
from .archive import read_archive
from .records import Checkpoint, EvaluationHistory, Provenance

logger = logging.getLogger(__name__)


def get_step_count(path: Path) -> int:
    """Returns the step count in the name of a step file."""
    return int(path.stem.removeprefix("step-"))


class CheckpointFiles:
    """Safe to read while another process trains."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.best_path = directory / "best.npz"
        self._latest_path = directory / "latest.json"

    def get_step_path(self, step_count: int) -> Path:
        return self.directory / f"step-{step_count:013}.npz"

    def list_step_paths(self) -> list[Path]:
        """Returns the step files, newest first. The newest written is included even if missing."""
        paths = set()
        # Without this file, which is only a cross-check, the listing is authoritative.
        with suppress(ValueError):
            record = schema.parse_record(read_bytes_limited(self._latest_path, MAX_TEXT_BYTES))
            if (
                record.get("file")
                == (path := self.get_step_path(schema.get_field(record, "steps", int))).name
            ):
                paths.add(path)
        paths.update(self.directory.glob(f"step-{'[0-9]' * 13}.npz"))
        return sorted(paths, reverse=True)

    def mark_latest(self, step_count: int) -> None:
        """Records the newest step file. The redundant name exposes corruption of this record."""
        record = {"steps": step_count, "file": self.get_step_path(step_count).name}
        with write_atomically(self._latest_path, overwrite=True) as temporary_path:
            temporary_path.write_text(json.dumps(record), encoding="utf-8")

    def read_latest_header(self) -> tuple[Provenance, EvaluationHistory] | None:
        """Returns the header of the newest step file that has a readable one."""
        for path in self.list_step_paths():
            with suppress(CorruptFileError), wrap_read_errors(path):
                record, _ = read_archive(path, prefix=None)
                provenance = checkpoint_schema.decode_provenance(record)
                return provenance, checkpoint_schema.decode_evaluations(record)
        return None

    def expects_best(self) -> bool:
        """Returns whether best.npz exists, or a checkpoint shows that it was written."""
        if self.best_path.exists():
            return True
        header = self.read_latest_header()
        return header is not None and header[1].last_step_count > 0

    def select_path(self, checkpoint: str | int | None) -> Path:
        """Returns the file for `best`, `last` or a step count. None is `best` if there is one."""
        if checkpoint is None:
            checkpoint = "best" if self.expects_best() else "last"
        name = str(checkpoint).strip().lower()
        if name == "best":
            if not self.expects_best():
                raise InputError(
                    f"{self.directory.parent} has not been evaluated yet. Use `checkpoint=last`."
                )
            return self.best_path
        if not (paths := self.list_step_paths()):
            raise InputError(f"{self.directory.parent} has no checkpoint yet.")
        if name == "last":
            return paths[0]
        with suppress(InputError):
            step_count = ValueConstraint(int).parse("`checkpoint`", name)
            if (path := self.get_step_path(step_count)) in paths:
                return path
        step_counts = " or ".join(str(get_step_count(path)) for path in paths)
        raise InputError(
            f"`checkpoint` must be best, last, {step_counts}, received {checkpoint!r}."
        )

    def suggest_alternatives(self, corrupt_path: Path) -> str:
        """Returns a sentence that tells how to select each other checkpoint."""
        names = ["best"] if self.best_path.exists() and corrupt_path != self.best_path else []
        for index, path in enumerate(self.list_step_paths()):
            if path != corrupt_path and path.exists():
                names.append(str(get_step_count(path)) if index else "last")
        options = " or ".join(f"`checkpoint={name}`" for name in names)
        return f" To load other weights, use {options}." if names else ""

    def read_newest_readable(self) -> tuple[Path, Checkpoint] | None:
        """Returns the newest readable step file, with a warning for each newer one.

        Raises:
            CorruptFileError: Step files exist, and none is readable.
        """
        paths = self.list_step_paths()
        for path in paths:
            try:
                record, arrays = read_archive(path)
                with wrap_read_errors(path, LookupError):
                    return path, checkpoint_schema.decode_checkpoint(record, arrays)
            except CorruptFileError as error:
                logger.warning("%s", error)
        if any(path.exists() for path in paths):
            raise CorruptFileError(
                f"No checkpoint to resume from is readable: {', '.join(map(str, paths))}."
            )
        return None
