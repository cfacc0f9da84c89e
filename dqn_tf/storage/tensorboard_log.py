"""TensorBoard event files. `tf.summary` cannot write the event that marks a restart."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

_BUCKET_COUNT = 30


class TensorBoardWriter:
    """Starts a new event file, since TensorBoard assumes that existing files only grow."""

    def __init__(self, directory: Path, step_count: int) -> None:
        directory.mkdir(exist_ok=True)
        # TensorBoard reads files in the order of their names.
        indices = [path.name.split(".")[3] for path in directory.glob("events.out.tfevents.*")]
        index = max((int(text) + 1 for text in indices if text.isdecimal()), default=0)
        self._file = (directory / f"events.out.tfevents.{index:010}.dqn-tf").open("xb")
        self._write_event(file_version="brain.Event:2")
        # START discards the earlier files' events from `step_count` onwards. It is repeated
        # because TensorBoard ignores the first one in a run.
        for _ in range(2):
            self._write_event(step=step_count, session_log={"status": SessionLog.START})

    def write_scalars(self, prefix: str, step_count: int, values: Mapping[str, Any]) -> None:
        """Writes each number in `values` under the tag `prefix/name`."""
        scalars = [
            {"tag": f"{prefix}/{name}", "simple_value": value}
            for name, value in values.items()
            if type(value) in (int, float)
        ]
        self._write_event(step=step_count, summary={"value": scalars})

    def write_histogram(self, tag: str, step_count: int, values: NDArray[Any]) -> None:
        if not (values := values[np.isfinite(values)].astype(np.float64)).size:
            return
        counts, edges = np.histogram(values, _BUCKET_COUNT)
        histogram = {
            "min": values.min(),
            "max": values.max(),
            "num": values.size,
            "bucket_limit": edges[1:].tolist(),
            "bucket": counts.tolist(),
        }
        self._write_event(step=step_count, summary={"value": [{"tag": tag, "histo": histogram}]})

    def write_gif(self, tag: str, step_count: int, data: bytes) -> None:
        image = {"encoded_image_string": data}
        self._write_event(step=step_count, summary={"value": [{"tag": tag, "image": image}]})

    def write_settings(self, step_count: int, settings: Mapping[str, object]) -> None:
        """Writes them for the HParams dashboard, which takes only numbers, flags and text."""
        hparams = {k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()}
        self._write_event(step=step_count, summary=hparams_pb(hparams))

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _write_event(self, **fields: Any) -> None:
        RecordWriter(self._file).write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()
