import itertools
import time

import pytest

from dqn_tf.training import checkpointing

from .helpers import count_stored_transitions, list_checkpoint_files, train_run, train_table

pytestmark = pytest.mark.slow


def test_checkpoints_write_only_new_transitions_and_prune_old_files(monkeypatch):
    written_row_counts, write_archive = [], checkpointing.write_archive

    def count_and_write(path, record, arrays):
        written_row_counts.append(len(arrays.get("action", ())))
        write_archive(path, record, arrays)

    monkeypatch.setattr(checkpointing, "write_archive", count_and_write)
    monkeypatch.setattr(checkpointing, "CHUNK_ROWS", 400)
    run = train_run("run", 10_000)
    # Each of the 16 environments has fewer than 6 steps in its n-step accumulator.
    assert run.steps - 16 * 6 < sum(written_row_counts) <= run.steps
    assert max(written_row_counts) == 400
    assert len(list_checkpoint_files("run", "step")) == 2
    # The capacity, the transitions since the previous checkpoint, and one partly evicted chunk.
    assert 1500 <= count_stored_transitions("run") < 1500 + 1100 + 400


def test_checkpoint_saved_after_every_seconds(monkeypatch):
    clock = itertools.count(time.monotonic())  # Advances by a second at each reading.
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    train_table("run", 128, {"checkpoint.every_seconds": 0.5})
    assert list_checkpoint_files("run", "step")[0].name == "step-0000000000064.npz"
