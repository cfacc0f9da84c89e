"""Users' environments learn with the default settings, and keep their return in each deployment."""

from functools import partial
from statistics import fmean

import gymnasium
import numpy as np
import pytest
import user_cases as cases
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

import dqn_tf
from deployment_helpers import disable_subprocesses, make_named_inputs, make_predict_function
from dqn_tf.runtime.backend import tf

pytestmark = pytest.mark.slow


class MagnitudeEnv(cases.BinaryLabelEnv):
    """The only feature is 0, 1 or 2, and so is the optimal action."""

    observation_space = spaces.Box(0, 2, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def encode_label(self):
        self.label = int(self.np_random.integers(3))
        return np.float32([self.label])


class BinaryGridEnv(cases.BinaryLabelEnv):
    """Like MinAtar, it has a grid of 0 and 1, and seeds a `RandomState`."""

    observation_space = spaces.Box(0, 1, (10, 10), np.uint8)

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        return super().reset(seed=seed)

    def encode_label(self):
        observation = np.zeros((10, 10), np.uint8)
        observation[4, 2 + 5 * self.label] = 1
        return observation


class NestedEnv(cases.BinaryLabelEnv):
    """Like MiniGrid, it has a text part. The optimal action is `[label, -label]`."""

    observation_space = spaces.Dict(
        mission=spaces.Text(5),
        state=spaces.Tuple([spaces.Box(-1, 1), spaces.MultiDiscrete([3, 2])]),
    )
    action_space = spaces.MultiDiscrete([2, 2], start=[0, -1])

    def encode_label(self):
        return {"mission": "label", "state": (np.zeros(1, np.float32), np.array([2, self.label]))}

    def compute_reward(self, action):
        assert action in self.action_space
        return float(list(action) == [self.label, -self.label])


class SixChannelEnv(cases.BinaryLabelEnv):
    observation_space = spaces.Box(0, 255, (100, 100, 6), np.uint8)

    def encode_label(self):
        return np.full((100, 100, 6), 255 * self.label, np.uint8)


def deploy_actors(env_factory):
    """Exports "run", converts it to int8, and returns functions from a raw step to one action."""
    with disable_subprocesses():
        dqn_tf.export("run", out="model")
        dqn_tf.convert("model", out="model.tflite", quantize="int8", episodes=10, env=env_factory)
    policy = dqn_tf.load_policy("run")
    spec, preprocessor = policy.spec, dqn_tf.Preprocessor(policy.spec)
    model, predict = tf.saved_model.load("model/1"), make_predict_function("model")
    runner = Interpreter("model.tflite").get_signature_runner()

    def run_policy(observation, mask):
        return policy.act([preprocessor.observe(observation)], None if mask is None else [mask])[0]

    def run_savedmodel(*step):
        inputs = {name: tf.constant(x[None]) for name, x in make_named_inputs(spec, *step).items()}
        return model.signatures["serving_default"](**inputs)["action"].numpy()[0]

    def run_tflite(*step):
        inputs = {name: x[None] for name, x in make_named_inputs(spec, *step).items()}
        return runner(**inputs)["action"][0]

    def run_server(*step):
        instance = {name: x.tolist() for name, x in make_named_inputs(spec, *step).items()}
        return predict({"instances": [instance]}).json["predictions"][0]["action"]

    return [run_policy, run_savedmodel, run_tflite, run_server]


def compute_mean_return(env, select_action, episode_count=5):
    returns = []
    for seed in range(episode_count):
        (observation, info), is_done = env.reset(seed=seed), False
        returns.append(0.0)
        while not is_done:
            action = select_action(observation, info.get("action_mask"))
            assert env.action_space.contains(action)
            observation, reward, terminated, truncated, info = env.step(action)
            returns[-1] += np.sum(reward)
            is_done = terminated or truncated
    return fmean(returns)


@pytest.mark.parametrize(
    ("env_factory", "options", "expected_return"),
    [
        (cases.FeatureWindowEnv, {}, 10),
        (MagnitudeEnv, {}, 10),
        (cases.UnscaledFeatureEnv, {}, 10),
        (cases.ImageAndVectorEnv, {}, 10),
        (cases.SmallGridEnv, {}, 10),
        (BinaryGridEnv, {}, 10),
        (NestedEnv, {}, 10),
        (cases.OffsetDiscreteEnv, {}, 10),
        (cases.ArrayRewardEnv, {}, 10),
        (cases.ActionMaskEnv, {}, 9),
        (cases.SharedDeviceEnv, {"settings": {"env.count": 1}}, 10),
        (cases.LargeMeanEnv, {"network": cases.build_batch_normalization_network}, 10),
        (cases.DiscreteStateEnv, {"network": cases.build_embedding_network}, 10),
        (cases.FeatureSequenceEnv, {"network": cases.build_lstm_network}, 10),
        # The higher target leaves a margin for the random demand.
        pytest.param(
            partial(cases.InventoryEnv, strict=True),
            {"stop_at_score": 15_900},
            15_500,
            id="Inventory",
        ),
    ],
)
def test_default_settings_reach_expected_return(env_factory, options, expected_return):
    options = {"stop_at_score": expected_return, "steps": 100_000} | options
    dqn_tf.train(env_factory, out="run", progress=False, **options)
    returns = [compute_mean_return(env_factory(), actor) for actor in deploy_actors(env_factory)]
    assert min(returns) >= expected_return, returns


def test_tuple_observations_give_the_same_valid_actions_in_each_deployment():
    dqn_tf.train("Blackjack-v1", out="run", steps=1280, progress=False)
    env = gymnasium.make("Blackjack-v1")
    run, savedmodel, int8, server = (compute_mean_return(env, f, 20) for f in deploy_actors(None))
    assert run == savedmodel == server == pytest.approx(int8, abs=0.3)
    input_names = [part.name for part in dqn_tf.load_policy("model").spec.parts]
    assert input_names == ["observation_0", "observation_1", "observation_2"]


def test_image_with_six_channels_trains():
    settings = {"replay.warmup_steps": 256, "evaluation.every_steps": 0}
    assert dqn_tf.train(SixChannelEnv, steps=768, settings=settings, progress=False).updates > 0
