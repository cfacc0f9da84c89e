"""What callbacks and TensorBoard receive besides the scalar curves."""

import io
from pathlib import Path

import pytest
from PIL import Image
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.util.tensor_util import make_ndarray

import dqn_tf

from .helpers import open_tensorboard, read_records, train_run, train_table


def test_on_metrics_receives_every_logged_record():
    class Collect(dqn_tf.Callback):
        def on_metrics(self, record):
            records.append(record)

    records = []
    train_run("run", 512, "FrozenLake-v1", {"evaluation.episodes": 2}, callbacks=[Collect()])
    assert {record["kind"] for record in records} == {"episode", "training", "evaluation"}
    assert records == read_records("run")


@pytest.mark.slow
def test_tensorboard_has_the_settings_histograms_and_video():
    train_table("run", 512, {"metrics.video_steps": 3})
    reader = open_tensorboard("run").Reload()

    def read_last_tensor(tag):
        event = reader.Tensors("run", tag)[-1]
        assert event.step == 512
        return make_ndarray(event.tensor_proto)

    content = reader.PluginRunToTagToContent("hparams")["run"]
    hparams = hparams_metadata.parse_session_start_info_plugin_data(
        content[hparams_metadata.SESSION_START_INFO_TAG]
    ).hparams
    assert hparams["learner.batch_size"].number_value == 4
    assert hparams["preset"].string_value == "tabular"

    assert read_last_tensor("training/td_error")[:, 2].sum() == 64 * 4
    left_edges, right_edges, counts = read_last_tensor("training/max_q").T
    average_max_q = read_records("run", "training")[-1]["average_max_q"]
    assert counts.sum() == 500
    assert left_edges @ counts - 1e-3 <= 500 * average_max_q <= right_edges @ counts + 1e-3
    assert Image.open(io.BytesIO(read_last_tensor("evaluation/video")[2])).n_frames == 3


def test_video_of_an_environment_that_cannot_render_is_rejected_before_training():
    with pytest.raises(dqn_tf.InputError, match="cannot be rendered"):
        train_run("run", 512, "StepCounter-v0", {"metrics.video_steps": 3})
    assert not Path("run").exists()
