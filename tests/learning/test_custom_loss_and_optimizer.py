"""The `loss` and `optimizer` arguments of `train` and `resume`."""

import pytest

import dqn_tf
from dqn_tf.runtime.backend import keras, tf

pytestmark = pytest.mark.slow

SETTINGS = {"replay.warmup_steps": 128, "evaluation.every_steps": 0, "compute.xla": "never"}


def compute_absolute_loss(online_network, target_network, batch):
    output = dqn_tf.TDLoss(tf.abs)(online_network, target_network, batch)
    return output._replace(metrics={"constant": tf.constant(3.0)})


def make_components():
    return {"loss": compute_absolute_loss, "optimizer": keras.optimizers.AdamW(global_clipnorm=1)}


def train(steps, **options):
    return dqn_tf.train("cartpole", steps=steps, settings=SETTINGS, progress=False, **options)


def test_resume_with_same_components_is_exact(read_metrics):
    components = make_components()
    expected = train(768, **components)
    assert {record["loss/constant"] for record in read_metrics(expected.run, "training")} == {3}
    for name, component in components.items():  # The controls: each component has an effect.
        assert train(768, **{name: component}).weights_sha256 != expected.weights_sha256
    train(384, out="run", **components)
    resumed = dqn_tf.resume("run", steps=768, progress=False, **make_components())
    assert resumed.weights_sha256 == expected.weights_sha256


def test_resume_with_other_components_is_rejected(tmp_path):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    train(128, out="run", **make_components())
    expected_files = read_files()
    for overrides, message in [
        ({"loss": None}, "`loss`.*expected compute_absolute_loss, received None"),
        ({"optimizer": None}, "`optimizer`.*expected AdamW, received None"),
        ({"optimizer": keras.optimizers.SGD()}, "`optimizer`.*expected AdamW, received SGD"),
    ]:
        with pytest.raises(dqn_tf.InputError, match=message):
            dqn_tf.resume("run", steps=256, **make_components() | overrides)
    assert read_files() == expected_files
