"""Writing checkpoints incrementally, and restoring their replay buffer.

A step file is written atomically, after its replay files. The two newest are kept.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptFileError, InputError, RunError, wrap_read_errors
from ..filesystem import TEMPORARY_PREFIX
from ..replay.buffer import ReplayBuffer, Rows, TransitionIndex
from ..replay.serialization import deserialize_rows, serialize_rows
from ..storage.archive import add_key_prefix, read_archive, write_archive
from ..storage.checkpoint_schema import (
    EMA_PREFIX,
    TRANSITION_IDS_KEY,
    encode_checkpoint,
    encode_header,
)
from ..storage.records import Checkpoint, TrainingProgress
from ..storage.run_directory import RunDirectory
from ..types import Arrays
from .derived import get_replay_capacity

logger = logging.getLogger(__name__)

CHUNK_ROWS = 10_000  # bounds the extra memory for saving and loading

type ChunkIds = dict[str, NDArray[np.int64]]  # the transition IDs in each replay file, oldest first


class CheckpointManager:
    """The only writer of a run's `checkpoints/` directory."""

    def __init__(self, run: RunDirectory, replay_buffer: ReplayBuffer) -> None:
        self.run, self._files, self._buffer = run, run.checkpoints, replay_buffer
        self._chunk_ids: ChunkIds = {}
        self._retained: dict[Path, list[str]] = {}  # the replay files of each retained step file
        self._corrupt_paths: list[Path] = []
        self._best: tuple[str, float, int] | None = None  # the protocol, score and step count

    def restore_replay(self, path: Path, checkpoint: Checkpoint) -> None:
        """Loads the readable replay files of the step file `path`. Writes nothing."""

        def read_chunks() -> Iterator[tuple[NDArray[np.int64], Rows]]:
            for chunk_path in map(path.with_name, checkpoint.replay_files):
                try:
                    arrays = read_archive(chunk_path)[1]
                    with wrap_read_errors(chunk_path, LookupError):
                        transition_ids, rows = arrays[TRANSITION_IDS_KEY], deserialize_rows(arrays)
                except CorruptFileError as error:
                    logger.warning("%s", error)
                    self._corrupt_paths.append(chunk_path)
                    continue
                self._chunk_ids[chunk_path.name] = transition_ids
                yield transition_ids, rows

        if lost_count := self._buffer.set_state(checkpoint.replay, read_chunks()):
            logger.warning(
                "%s of %s transitions are lost, so the run is not exact. The weights are intact,"
                " and the replay buffer will refill.",
                f"{lost_count:,}",
                f"{len(checkpoint.replay.transition_ids):,}",
            )
        self._retained = {path: list(self._chunk_ids)}

    def restore_best(self) -> bool:
        """Reads the best score. Returns False if best.npz is corrupt or missing. Writes nothing."""
        try:
            best = self.run.read_best()
        except CorruptFileError as error:
            logger.warning("%s The next evaluation will take its place.", error)
            self._corrupt_paths.append(self._files.best_path)
            return False
        if best and best.progress.score is not None:
            self._best = best.protocol, best.progress.score, best.progress.step_count
        return True

    def move_corrupt_files(self) -> None:
        """Moves what could not be restored to `superseded/`, so that nothing overwrites it."""
        restored_path = max(self._retained, default=None)
        newer = [p for p in self._files.list_step_paths() if not restored_path or p > restored_path]
        for path in [*self._corrupt_paths, *newer]:
            if path.exists():
                logger.warning("Moved %s to %s.", path, self.run.move_to_superseded(path))

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a step file and the transitions that are not on disk, then deletes older files."""
        if not all(np.isfinite(array).all() for array in checkpoint.agent.learner.values()):
            raise RunError(
                "The weights are not finite. Lower learner.learning_rate. Saved checkpoints are"
                " unchanged."
            )
        step_count = checkpoint.progress.step_count
        path = self._files.get_step_path(step_count)
        is_new_step = path not in self._retained
        chunk_ids = self._write_chunks(step_count) if is_new_step else self._chunk_ids
        write_archive(path, *encode_checkpoint(replace(checkpoint, replay_files=list(chunk_ids))))
        self._files.mark_latest(step_count)
        self._chunk_ids = chunk_ids
        self._retained = dict(list((self._retained | {path: list(chunk_ids)}).items())[-2:])
        if is_new_step:
            self._delete_unreferenced_files()

    def save_if_best(self, ema_weights: Arrays, progress: TrainingProgress) -> None:
        """Writes best.npz unless it has a higher score under the same protocol."""
        assert progress.score is not None
        protocol, path = self.run.settings.evaluation.protocol, self._files.best_path
        if self._best:
            best_protocol, best_score, best_step_count = self._best
            if best_protocol != protocol:
                logger.warning(
                    "The best score so far, %g, is under the %s protocol, so it is not comparable."
                    " Its weights are now in %s.",
                    best_score,
                    best_protocol,
                    self.run.move_to_superseded(path),
                )
            # After a resume from an older checkpoint, best.npz may be the later of two ties.
            elif (best_score, best_step_count) >= (progress.score, progress.step_count):
                return
        header = encode_header(progress, self.run.provenance)
        write_archive(path, header, add_key_prefix(EMA_PREFIX, ema_weights))
        self._best = protocol, progress.score, progress.step_count

    def _write_chunks(self, step_count: int) -> ChunkIds:
        """Writes the transitions that no retained file holds. Returns the files that hold all."""
        transition_ids = self._buffer.transition_ids[: len(self._buffer)]
        id_index, is_unsaved = TransitionIndex(transition_ids), np.ones(len(transition_ids), bool)
        chunk_ids: ChunkIds = {}
        for name, ids in self._chunk_ids.items():
            is_present, indices = id_index.find(ids)
            # Compact a chunk when under 50% of its transitions remain in the buffer. Diversity
            # eviction removes transitions from every chunk, FIFO only from the oldest.
            if is_present.mean() >= 0.5 or (is_present.any() and not chunk_ids):
                chunk_ids[name], is_unsaved[indices] = ids, False
        unsaved = np.flatnonzero(is_unsaved)
        unsaved = unsaved[np.argsort(transition_ids[unsaved])]
        for part, start in enumerate(range(0, len(unsaved), CHUNK_ROWS)):
            name, indices = f"replay-{step_count:013}-{part}.npz", unsaved[start:][:CHUNK_ROWS]
            chunk_ids[name] = transition_ids[indices]
            arrays = serialize_rows(self._buffer.rows[indices])
            arrays[TRANSITION_IDS_KEY] = chunk_ids[name]
            write_archive(self._files.directory / name, {}, arrays)
        return chunk_ids

    def _delete_unreferenced_files(self) -> None:
        referenced = {path.name for path in self._retained}.union(*self._retained.values())
        # Step files are deleted first, so that none is left without its replay files.
        for pattern in ("step-*.npz", "replay-*.npz", f"{TEMPORARY_PREFIX}*"):
            for path in self._files.directory.glob(pattern):
                if path.name not in referenced:
                    path.unlink()


def load_replay_buffer(run: str | Path, seed: int | None = None) -> ReplayBuffer:
    """Loads the replay buffer of a run's newest readable checkpoint.

    Args:
        run: The run directory.
        seed: The seed of the buffer's `sample` and `as_dataset`.

    Returns:
        The buffer. Its rewards and discounts are those of the run's n-step transitions.

    Raises:
        InputError: `run` is not a run directory, or has no saved transitions.
    """
    directory = RunDirectory.open(run)
    buffer = ReplayBuffer(directory.spec, get_replay_capacity(directory.settings), seed)
    if saved := directory.checkpoints.read_newest_readable():
        CheckpointManager(directory, buffer).restore_replay(*saved)
    if not len(buffer):
        raise InputError(f"{directory.path} has no saved transitions.")
    return buffer
