"""For any nested space, every artefact computes training's Q-values from the raw observation."""

from contextlib import chdir
from copy import deepcopy
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import dqn_tf
from deployment_helpers import disable_subprocesses, make_named_inputs
from dqn_tf.envs.gymnasium_adapter import GymnasiumAdapter
from dqn_tf.runtime.backend import keras, tf
from dqn_tf.training.agent import Agent

pytestmark = pytest.mark.slow

TRAINING_SETTINGS = {
    "env.count": 1,
    "evaluation.every_steps": 0,
    "replay.warmup_steps": 128,
    "learner.batch_size": 16,
    "compute.xla": "never",
}

sizes, starts = st.integers(2, 4), st.integers(-3, 3)
shapes = st.sampled_from([(), (1,), (3,), (4, 2), (5, 4), (2, 5, 5), (4, 4, 3), (2, 1, 2, 2)])
discrete_spaces = st.builds(spaces.Discrete, sizes, start=starts) | st.builds(
    spaces.MultiDiscrete,
    st.lists(sizes, min_size=2, max_size=2),
    start=st.tuples(starts, starts).map(list),
)
box_spaces = st.builds(
    lambda shape, arguments: spaces.Box(arguments[0], arguments[1], shape, arguments[2]),
    shapes,
    st.sampled_from(
        [
            (-np.inf, np.inf, np.float32),
            (1e6, 2e6, np.float64),
            (0, 1e-6, np.float32),
            (-500, 500, np.int64),
            (0, 3, np.uint8),
        ]
    ),
)
# Keys that are not identifiers, or that collide with each other or with the graph's own names.
keys = st.sampled_from(["goal", "a b", "a_b", "0", "action", "q_values", "goal_bytes", "request"])
observation_spaces = st.recursive(
    box_spaces | discrete_spaces | st.builds(spaces.MultiBinary, sizes),
    lambda children: (
        st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(keys, children, min_size=2, max_size=3).map(spaces.Dict)
    ),
    max_leaves=5,
)
action_spaces = discrete_spaces | st.builds(spaces.MultiBinary, st.integers(1, 3))


def list_actions(space):
    """Returns the actions in the documented order: the last component varies fastest."""
    if isinstance(space, spaces.Discrete):
        return list(range(space.start, space.start + space.n))
    if isinstance(space, spaces.MultiBinary):
        return [list(action) for action in np.ndindex((2,) * space.n)]
    return [(space.start + action).tolist() for action in np.ndindex(*space.nvec)]


class RandomEnv(gymnasium.Env):
    """Returns random observations and masks, and raises on an invalid action."""

    def __init__(self, observation_space, action_space, mask_source):
        self.data_space, self.action_space = deepcopy(observation_space), action_space
        self.actions, self.mask_source = list_actions(action_space), mask_source
        self.observation_space = self.data_space
        if mask_source == "observation":
            mask_space = spaces.MultiBinary(len(self.actions))
            self.observation_space = spaces.Dict(data=self.data_space, action_mask=mask_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.data_space.seed(seed)
        self.step_count = 0
        return self.sample_observation()

    def step(self, action):
        index = self.actions.index(np.asarray(action).tolist())
        assert self.action_mask[index]
        self.step_count += 1
        observation, info = self.sample_observation()
        return observation, 100.0 * index, self.step_count == 8, False, info

    def sample_observation(self):
        self.observation, self.action_mask = (
            self.data_space.sample(),
            np.ones(len(self.actions), np.int8),
        )
        if self.mask_source:
            self.action_mask = self.np_random.integers(2, size=len(self.actions), dtype=np.int8)
            self.action_mask[self.np_random.integers(len(self.actions))] = 1
        if self.mask_source == "observation":
            self.observation = {"data": self.observation, "action_mask": self.action_mask}
        return self.observation, {
            "action_mask": self.action_mask
        } if self.mask_source == "info" else {}


def train_learner(make_env):
    """Trains in the directory "run", and returns the learner that training used."""
    learners, run_iteration = [], Agent.run_iteration

    def record_learner(agent):
        learners.append(agent.learner)
        return run_iteration(agent)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Agent, "run_iteration", record_learner)
        dqn_tf.train(make_env, out="run", steps=384, settings=TRAINING_SETTINGS, progress=False)
    return learners[-1]


def run_artefacts(spec, inputs):
    """Returns the outputs of the SavedModel, the .tflite file and the .keras file."""
    signature = tf.saved_model.load("model/1").signatures["serving_default"]
    keras_inputs = inputs if spec.kind == "structured" else inputs["observation"]
    return [
        signature(**{name: tf.constant(batch) for name, batch in inputs.items()}),
        Interpreter("model.tflite").get_signature_runner()(**inputs),
        keras.saving.load_model("model.keras")(keras_inputs),
    ]


@settings(
    max_examples=5,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],  # Shrinking would train hundreds of runs.
    suppress_health_check=list(HealthCheck),
)
@given(observation_spaces, action_spaces, st.sampled_from([None, "info", "observation"]))
@example(
    spaces.Dict(
        action=spaces.Discrete(3, start=-1),
        q_values=spaces.Tuple([spaces.Box(0, 255, (3, 36, 36), np.uint8), spaces.Text(4)]),
        request=spaces.Box(1e6, 2e6, (), np.float64),
    ),
    spaces.MultiDiscrete([2, 3], start=[-1, 5]),
    "info",
)
def test_artefacts_match_training(observation_space, action_space, mask_source):
    def make_env():
        return RandomEnv(observation_space, action_space, mask_source)

    with TemporaryDirectory() as directory, chdir(directory), disable_subprocesses():
        learner, policy = train_learner(make_env), dqn_tf.load_policy("run")
        dqn_tf.export("run", out="model")
        dqn_tf.export("run", out="model.keras", format="keras")
        dqn_tf.convert("model", out="model.tflite", episodes=2, env=make_env)

        env, spec = make_env(), policy.spec
        adapter = GymnasiumAdapter(spec, dqn_tf.EpisodeConfig(8), factory=lambda: env)
        samples = [(adapter.reset(seed), env.observation, env.action_mask) for seed in range(16)]
        frames, observations, masks = zip(*samples, strict=True)
        expected = learner.compute_ema_q_values(np.array(frames))

        arguments = observations, masks if mask_source == "info" else None
        policies = [policy, *map(dqn_tf.load_policy, ["model", "model.tflite"])]
        results = [
            {"q_values": p.q_values(*arguments), "action": p.act(*arguments)} for p in policies
        ]
        rows = [make_named_inputs(spec, *sample[1:]) for sample in samples]
        results += run_artefacts(
            spec, {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        )

    assert np.ptp(expected) > 0
    for outputs in results:
        q_values = np.asarray(outputs["q_values"])
        np.testing.assert_allclose(q_values, expected, atol=1e-4 * np.abs(expected).max())
        # A .keras file omits `action` if it has one input, and the actions are indices.
        actions = np.asarray(outputs.get("action", q_values.argmax(axis=1)))
        for action, row, mask in zip(actions, q_values, masks, strict=True):
            assert action_space.contains(action)
            assert action.tolist() == env.actions[row.argmax()]
            assert mask[row.argmax()]
