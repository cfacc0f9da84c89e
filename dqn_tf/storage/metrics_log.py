"""The layout of `metrics.jsonl`, and its TensorBoard mirror."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import wrap_read_errors
from ..filesystem import write_atomically
from .schema import get_field, get_setting, parse_record
from .superseded import make_superseded_path

logger = logging.getLogger(__name__)

METRICS_FILE = "metrics.jsonl"


@dataclass(frozen=True)
class MetricsRecord:
    """One line of `metrics.jsonl`. `values` holds the fields that depend on `kind`."""

    kind: str  # episode, training or evaluation
    steps: int
    frames: int
    seconds: float
    values: dict[str, Any]

    @property
    def curve_value(self) -> float | None:
        """The episode return, the average max-Q or the evaluation's mean return, by `kind`."""
        return self.values[_CURVE_KEYS[self.kind]]

    @property
    def protocol(self) -> str | None:
        """The protocol of an evaluation record."""
        return self.values.get("protocol")


_CURVE_KEYS = {"episode": "score", "training": "average_max_q", "evaluation": "mean"}
RECORD_KINDS = tuple(_CURVE_KEYS)
HEADER_KEYS = "steps", "frames", "seconds"
# The last three compare the policy with a random one. Older records lack them.
_EVALUATION_FIELD_TYPES = {
    "game": str,
    "protocol": str,
    "epsilon": int | float,
    "scores": list,
    "mean": int | float | None,
    "std": int | float,
    "capped": int,
    "human_normalized": int | float | None,
    "random_mean": int | float,
    "random_standard_error": int | float,
    "constant_action": str,
}


def read_metrics(run_path: Path, tail_bytes: int | None = None) -> Iterator[MetricsRecord]:
    """Yields the records of a run, which may be training. Corrupt lines are logged and skipped.

    Args:
        run_path: The run directory.
        tail_bytes: If given, only the records within this many bytes of the end are read.
    """
    path = run_path / METRICS_FILE
    if not path.exists():
        return
    corrupt_count = 0
    with wrap_read_errors(path), path.open("rb") as file:
        if tail_bytes and file.seek(max(0, path.stat().st_size - tail_bytes)):
            file.readline()
        # A line without a terminator is still being written.
        for line in (line for line in file if line.endswith(b"\n")):
            try:
                yield _decode_record(line)
            except ValueError:
                corrupt_count += 1
    if corrupt_count:
        logger.warning("Skipped %d corrupt lines of %s.", corrupt_count, path)


def _decode_record(line: bytes) -> MetricsRecord:
    values = parse_record(line)
    if (kind := get_field(values, "kind", str)) not in _CURVE_KEYS:
        raise ValueError(f"unknown kind {kind!r}")
    get_field(values, _CURVE_KEYS[kind], int | float | None)
    if kind == "evaluation":
        get_setting(values, "protocol", "evaluation.protocol")
        for key in values.keys() & _EVALUATION_FIELD_TYPES.keys():
            get_field(values, key, _EVALUATION_FIELD_TYPES[key])
    header = {key: get_field(values, key, int | float) for key in HEADER_KEYS}
    body = {key: value for key, value in values.items() if key not in ("kind", *header)}
    return MetricsRecord(kind, **header, values=body)


class MetricsWriter:
    """Appends to the logs of a run, from a checkpoint onwards.

    Args:
        run_path: The run directory.
        frames_per_step: Emulator frames in one step.
        step_count: The checkpoint's step count.
        log_bytes: The size of metrics.jsonl at the checkpoint. Later lines move to `superseded/`.
        listeners: Functions that receive each new record.
    """

    def __init__(
        self,
        run_path: Path,
        frames_per_step: int,
        step_count: int = 0,
        log_bytes: int = 0,
        listeners: Sequence[Callable[[Mapping[str, Any]], None]] = (),
    ) -> None:
        from .tensorboard_log import TensorBoardWriter

        self._frames_per_step, self._listeners = frames_per_step, listeners
        _rewind_log(run_path, log_bytes)
        self.tensorboard = TensorBoardWriter(run_path / "tensorboard", step_count)
        # TensorBoard discards every event from `step_count` onwards, those of that step included.
        for record in read_metrics(run_path):
            if record.steps >= step_count:
                self.tensorboard.write_scalars(record.kind, record.steps, record.values)
        self._file = (run_path / METRICS_FILE).open("ab")

    def write_episode(
        self,
        step_count: int,
        seconds: float,
        episode_return: float,
        length: int,
        truncated: bool,
        info_metrics: Mapping[str, float] = {},
    ) -> None:
        values = {"score": episode_return, "game_steps": length, "capped": truncated}
        values |= {f"info/{name}": value for name, value in info_metrics.items()}
        self._write("episode", step_count, seconds, values)

    def write_training(
        self,
        step_count: int,
        seconds: float,
        *,
        update_count: int,
        loss: float | None,
        average_max_q: float | None,
        epsilon: float,
        steps_per_second: float,
        loss_metrics: Mapping[str, float],
    ) -> None:
        values = {
            "updates": update_count,
            "loss": loss,
            "average_max_q": average_max_q,
            "epsilon": epsilon,
            "steps_per_second": steps_per_second,
            **{f"loss/{name}": value for name, value in loss_metrics.items()},
        }
        self._write("training", step_count, seconds, values)

    def write_evaluation(self, step_count: int, seconds: float, fields: Mapping[str, Any]) -> None:
        """`fields` are those of the public `Evaluation`, and of the comparison with random."""
        values = {key: fields[key] for key in _EVALUATION_FIELD_TYPES if key in fields}
        self._write("evaluation", step_count, seconds, values)

    def sync(self) -> int:
        """Flushes both logs to disk, and returns the size of metrics.jsonl in bytes."""
        self.tensorboard.sync()
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        with self._file:
            self.tensorboard.close()

    def _write(self, kind: str, step_count: int, seconds: float, values: dict[str, Any]) -> None:
        header = {
            "kind": kind,
            "steps": step_count,
            "frames": step_count * self._frames_per_step,
            "seconds": round(seconds, 2),
        }
        self._file.write(json.dumps(header | values).encode() + b"\n")
        self._file.flush()  # so that a concurrent reader sees complete lines
        self.tensorboard.write_scalars(kind, step_count, values)
        for listener in self._listeners:
            listener(header | values)


def _rewind_log(run_path: Path, log_bytes: int) -> None:
    """Makes metrics.jsonl end at `log_bytes`, after copying the rest to `superseded/`."""
    path = run_path / METRICS_FILE
    with path.open("ab+") as file:
        if (size := file.tell()) > log_bytes:
            file.seek(log_bytes)
            with (
                write_atomically(make_superseded_path(run_path, path)) as temporary_path,
                temporary_path.open("wb") as copy,
            ):
                shutil.copyfileobj(file, copy)
            file.truncate(log_bytes)
        elif size < log_bytes:
            logger.warning("%s has lost %d of its %d bytes.", path, log_bytes - size, log_bytes)
        file.seek(max(0, min(size, log_bytes) - 1))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")
