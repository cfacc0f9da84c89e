"""TensorBoard shows each record of metrics.jsonl once, including across `resume`."""

import shutil
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import dqn_tf

from .helpers import (
    CrashAfter,
    SimulatedCrash,
    edit_config,
    open_tensorboard,
    read_curve,
    read_files,
    read_records,
    train_table,
)

pytestmark = pytest.mark.slow


def read_logged_updates(run_path):
    return [(record["steps"], record["updates"]) for record in read_records(run_path, "training")]


def test_open_reader_continues_after_resume():
    with pytest.raises(SimulatedCrash):
        train_table("run", 1024, callbacks=[CrashAfter(448)])
    reader = open_tensorboard("run")
    assert read_curve(reader, "training/updates")[-1][0] == 448
    event_files = read_files("run/tensorboard")

    # With different records after the checkpoint, a rewritten file cannot match the old offsets.
    edit_config("run", {"metrics.every_steps": 128})
    dqn_tf.resume("run", progress=False)

    expected_curve = read_logged_updates("run")
    assert [steps for steps, _ in expected_curve] == [64, 128, 192, *range(256, 1025, 128)]
    assert read_curve(reader, "training/updates") == expected_curve
    assert read_curve(open_tensorboard("run"), "training/updates") == expected_curve
    assert event_files.items() < read_files("run/tensorboard").items()


def test_event_files_sort_in_invocation_order(table_run):
    """TensorBoard reads them in lexicographic order, in which 10 precedes 2."""
    reader = open_tensorboard(table_run)
    for steps in range(832, 832 + 11 * 64, 64):
        dqn_tf.resume(table_run, steps=steps, progress=False)
        assert read_curve(reader, "training/updates") == read_logged_updates(table_run)


def test_events_of_a_killed_released_run_are_purged():
    """TensorBoard ignores the first `SessionLog.START`, and release 0.1.0 wrote none."""
    shutil.copytree(Path(__file__).parent.parent / "stored" / "1" / "frozenlake", "run")
    (event_path,) = Path("run/tensorboard").iterdir()
    orphan = Event(step=5200, summary={"value": [{"tag": "training/updates", "simple_value": 1}]})
    with event_path.open("ab") as file:
        RecordWriter(file).write(orphan.SerializeToString())
    reader = open_tensorboard("run")
    assert read_curve(reader, "training/updates")[-1] == (5200, 1)
    edit_config("run", {"evaluation.every_steps": 0})
    dqn_tf.resume("run", steps=5376, progress=False)
    assert read_curve(reader, "training/updates") == read_logged_updates("run")


def test_every_kind_of_record_has_a_curve(cartpole_run):
    reader = open_tensorboard(cartpole_run)
    for tag in ("episode/score", "evaluation/mean", "training/loss", "training/average_max_q"):
        assert read_curve(reader, tag)
