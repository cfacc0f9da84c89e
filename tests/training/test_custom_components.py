"""Custom environments, networks and callbacks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import dqn_tf
from deployment_helpers import disable_subprocesses
from dqn_tf.runtime.backend import keras

from .helpers import NO_XLA

pytestmark = pytest.mark.slow


@keras.saving.register_keras_serializable("tests")
class DoublingLayer(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs


class UnregisteredLayer(DoublingLayer):
    pass


def build_small_cnn(shape, action_count):
    x = pixels = keras.Input(shape)
    x = keras.layers.Conv2D(4, 8, 4, padding="same", activation="gelu")(x / 255.0)
    x = keras.layers.BatchNormalization()(keras.layers.MaxPooling2D(3)(x))
    x = DoublingLayer()(keras.layers.Dropout(0.1)(keras.layers.Flatten()(x)))
    return keras.Model(pixels, keras.layers.Dense(action_count)(x))


def make_sequential_builder(*extra_layers):
    return lambda shape, action_count: keras.Sequential(
        [
            keras.Input(shape),
            *extra_layers,
            keras.layers.Dense(16, "tanh"),
            keras.layers.Dense(action_count),
        ]
    )


def make_cartpole():
    return gymnasium.make("CartPole-v1")


def test_custom_network_resumes_exports_and_converts():
    settings = NO_XLA | {
        "replay.warmup_steps": 256,
        "replay.capacity": 300,
        "replay.retention": "diverse",
        "evaluation.every_steps": 0,
    }
    options = {"network": build_small_cnn, "settings": settings, "progress": False}
    reference = dqn_tf.train("Quadrants-v0", steps=1024, **options)
    dqn_tf.train("Quadrants-v0", steps=512, out="run", **options)
    assert (
        dqn_tf.resume("run", steps=768, network=build_small_cnn).weights_sha256
        != reference.weights_sha256
    )
    assert dqn_tf.resume("run", steps=1024).weights_sha256 == reference.weights_sha256

    with disable_subprocesses():
        dqn_tf.convert(dqn_tf.export("run").path, out="a.tflite", episodes=3)
    observations = np.random.default_rng(0).integers(256, size=(4, 84, 84, 4))
    expected = dqn_tf.load_policy("run").q_values(observations)
    np.testing.assert_allclose(
        dqn_tf.load_policy("a.tflite").q_values(observations), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (make_sequential_builder(keras.layers.Lambda(lambda x: x)), "other than Lambda"),
        (make_sequential_builder(UnregisteredLayer()), "register_keras_serializable"),
        (
            lambda shape, action_count: make_sequential_builder()(shape, action_count + 1),
            r"to \(None, 3\)",
        ),
        (lambda shape, action_count: None, "must return"),
    ],
)
def test_invalid_network_is_rejected_before_writing(builder, message):
    with pytest.raises(dqn_tf.InputError, match=message):
        dqn_tf.train("cartpole", network=builder)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("module", "name"),
    [("os", "system"), ("keras.utils", "get_file"), ("keras.layers", "TFSMLayer")],
)
def test_stored_architecture_cannot_name_arbitrary_callables(module, name):
    """This run's checkpoints have no hash of network.json, which would reject any edit."""
    shutil.copytree(Path(__file__).parent.parent / "stored/1-cd0294f/custom-network", "run")
    architecture = json.loads(Path("run/network.json").read_text())
    architecture["config"]["layers"][1].update(module=module, class_name=name)
    Path("run/network.json").write_text(json.dumps(architecture))
    with pytest.raises(dqn_tf.InputError, match="cannot be loaded from data"):
        dqn_tf.evaluate("run")


def test_environment_factory_trains_resumes_and_evaluates():
    run = dqn_tf.train(make_cartpole, steps=1500, out="run", settings=NO_XLA, progress=False)
    registered_run = dqn_tf.train("cartpole", steps=2000, settings=NO_XLA, progress=False)
    assert run.game == "custom"
    assert (
        dqn_tf.resume("run", steps=2000, env=make_cartpole).weights_sha256
        == registered_run.weights_sha256
    )
    assert (
        dqn_tf.evaluate("run", env=make_cartpole).scores
        == dqn_tf.evaluate(registered_run.run).scores
    )
    with pytest.raises(dqn_tf.InputError, match="Pass it again as `env`"):
        dqn_tf.evaluate("run")
    with pytest.raises(
        dqn_tf.InputError, match=r"`env` does not match the policy: expected .*4.*received .*6"
    ):
        dqn_tf.evaluate("run", env=lambda: gymnasium.make("Acrobot-v1"))
    with pytest.raises(dqn_tf.InputError, match="function that returns"):
        dqn_tf.train(make_cartpole())


def test_callbacks_receive_episodes_evaluations_and_checkpoints(read_metrics):
    class Recorder(dqn_tf.Callback):
        def __init__(self):
            self.scores, self.means, self.checkpoint_steps = [], [], []

        def on_episode(self, episode):
            self.scores.append(episode.score)

        def on_evaluation(self, steps, evaluation):
            self.means.append(evaluation.mean)

        def on_checkpoint(self, steps):
            self.checkpoint_steps.append((steps, dqn_tf.info("run").steps))

        def should_stop(self, steps):
            return len(self.means) == 2

    recorder = Recorder()
    settings = NO_XLA | {"evaluation.every_steps": 640, "checkpoint.every_steps": 1024}
    dqn_tf.train("cartpole", out="run", settings=settings, callbacks=[recorder], progress=False)
    assert recorder.scores == [record["score"] for record in read_metrics("run", "episode")]
    assert recorder.means == [record["mean"] for record in read_metrics("run", "evaluation")]
    assert recorder.checkpoint_steps == [(0, 0), (1024, 1024), (1280, 1280)]


def test_import_changes_no_global_state():
    code = """
import logging, os, random, signal, sys
import cv2  # Importing it sets LD_LIBRARY_PATH.
def get_global_state():
    handlers = signal.getsignal(signal.SIGINT), *logging.root.handlers
    return dict(os.environ), random.getstate(), handlers, list(sys.path)
before = get_global_state()
from dqn_tf import Callback, convert, evaluate, export, load_policy, resume, train
print(get_global_state() == before, "tensorflow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"True", b"False"]
