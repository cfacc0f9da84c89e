import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dqn_tf
from dqn_tf.runtime.backend import keras

pytestmark = pytest.mark.slow

LOAD_WITHOUT_DQN_TF = """
import sys
sys.modules["dqn_tf"] = None
import keras, numpy as np
for name in sys.argv[1:]:
    outputs = keras.saving.load_model(f"{name}.keras")(np.load(f"{name}-observations.npy"))
    np.save(f"{name}-q_values.npy", outputs["q_values"])
"""


def test_keras_file_loads_without_dqn_tf(pong_run, cartpole_run):
    expected = {}
    for name, run in {"pong": pong_run, "cartpole": cartpole_run}.items():
        dqn_tf.export(run, format="keras", out=f"{name}.keras")
        policy = dqn_tf.load_policy(run)
        shape = (5, *policy.spec.observation_shape)
        observations = np.random.default_rng(0).integers(256, size=shape)
        np.save(f"{name}-observations.npy", observations.astype(policy.spec.observation_dtype))
        expected[name] = policy.q_values(observations)
    subprocess.run([sys.executable, "-c", LOAD_WITHOUT_DQN_TF, *expected], check=True)
    for name, q_values in expected.items():
        np.testing.assert_allclose(np.load(f"{name}-q_values.npy"), q_values, atol=1e-3)


def test_keras_export_never_overwrites(run_cli, cartpole_run):
    existing = Path("cartpole-v1-1.keras")
    existing.write_text("user data")
    result = run_cli("export", cartpole_run, "--format", "Keras", "--json")
    assert json.loads(result.stdout) == {"path": "cartpole-v1-2.keras", "version": None}
    assert run_cli("export", cartpole_run, "--format", "keras", "--out", existing).exit_code == 2
    assert existing.read_text() == "user data"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out a.keras", "add --format keras"),
        ("--out a.h5 --format keras", "must end in .keras"),
        ("--out a.KERAS --format keras", "in lower case"),
    ],
)
def test_out_must_match_format(run_cli, cartpole_run, options, message):
    result = run_cli("export", cartpole_run, *options.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(Path().iterdir())


def test_keras_file_with_wrong_q_values_is_not_published(cartpole_run, monkeypatch):
    load_model = keras.saving.load_model

    def load_perturbed_model(path):
        model = load_model(path)
        model.set_weights([weights + 1 for weights in model.get_weights()])
        return model

    monkeypatch.setattr(keras.saving, "load_model", load_perturbed_model)
    with pytest.raises(dqn_tf.RunError, match="differ from the checkpoint's"):
        dqn_tf.export(cartpole_run, format="keras")
    assert not list(Path().iterdir())
