"""`export --distribution`, on a task whose return distribution is known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import dqn_tf
from deployment_helpers import disable_subprocesses, make_predict_function
from dqn_tf.runtime.backend import keras

pytestmark = pytest.mark.slow


class CoinFlipEnv(gymnasium.Env):
    """In one step, action 0 pays 0 or 200 with equal probability, and action 1 pays 100."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {"action_mask": np.array([True, True, False])}

    def step(self, action):
        observation, info = self.reset()
        return observation, 100 if action else 200 * self.np_random.integers(2), True, False, info


gymnasium.register("CoinFlip-v0", CoinFlipEnv, disable_env_checker=True)


@pytest.mark.parametrize("head", ["categorical", "quantile"])
def test_exports_distinguish_actions_with_equal_means(head):
    settings = {
        "network.head": head,
        "network.max_value": 3,
        "exploration.end": 1,
        "evaluation.every_steps": 0,
    }
    dqn_tf.train("CoinFlip-v0", steps=3000, settings=settings, out="run", progress=False)
    with disable_subprocesses():
        dqn_tf.export("run", out="model", distribution=True)
        dqn_tf.convert("model", out="model.tflite", episodes=1)
    dqn_tf.export("run", out="model.keras", format="keras", distribution=True)

    inputs = {"observation": [[1.0]], "action_mask": [[1.0, 1.0, 0.0]]}
    served = make_predict_function("model")({"inputs": inputs}).json["outputs"]
    loaded = keras.saving.load_model("model.keras")({k: np.float32(v) for k, v in inputs.items()})
    for outputs in (served, loaded):
        returns, probabilities = (np.array(outputs[key])[0] for key in ("returns", "probabilities"))
        is_central = abs(returns - 100) < 20
        central_mass = (probabilities * is_central).sum(axis=1)
        assert central_mass[0] < 0.3
        assert central_mass[1] > 0.9
        np.testing.assert_allclose((returns * probabilities).sum(axis=1)[:2], 100, atol=20)
    assert dqn_tf.load_policy("model.tflite").act([[1.0]], [[1, 0, 0]]).tolist() == [0]


def test_scalar_head_is_rejected(cartpole_run, run_cli):
    result = run_cli("export", cartpole_run, "--distribution")
    assert result.exit_code == 2
    assert "--distribution needs network.head=categorical or quantile" in result.stderr
