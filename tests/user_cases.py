"""Small environments and networks of the kinds that users bring.

Use an id as `dqn-tf train user_cases:FeatureWindow-v0`. Use a network as
`dqn_tf.train("user_cases:DiscreteState-v0", network=user_cases.build_embedding_network)`.
"""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from dqn_tf.runtime.backend import keras

EPISODE_LENGTH = 10


class BinaryLabelEnv(gymnasium.Env):
    """Base class. The observation encodes a random binary label; `action == label` gives reward 1.

    The optimal return is 10. A policy that ignores the observation has an expected return of 5.
    """

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def step(self, action):
        reward = self.compute_reward(action)
        self.step_count += 1
        return self.sample_observation(), reward, self.step_count >= EPISODE_LENGTH, False, {}

    def sample_observation(self):
        self.label = int(self.np_random.integers(2))
        return self.encode_label()

    def encode_label(self):
        return np.array([2 * self.label - 1], np.float32)

    def compute_reward(self, action):
        return float(action == self.label)


class FeatureWindowEnv(BinaryLabelEnv):
    """10 time steps of 8 features, with bounds of +-1e10. Expected: optimal return 10."""

    def __init__(self, bound=1e10):
        self.observation_space = spaces.Box(-bound, bound, (10, 8), np.float32)

    def encode_label(self):
        observation = np.zeros((10, 8), np.float32)
        observation[-1, 0] = 2 * self.label - 1
        return observation


class SmallGridEnv(BinaryLabelEnv):
    """A 15x15x1 grid of cell types 0 to 3. Expected: `preset="control"` reaches return 10."""

    observation_space = spaces.Box(0, 3, (15, 15, 1), np.uint8)

    def encode_label(self):
        observation = np.zeros((15, 15, 1), np.uint8)
        observation[7, 3 + 8 * self.label] = 3
        return observation


class UnscaledFeatureEnv(BinaryLabelEnv):
    """An irrelevant feature near 1e6 and the label as +-1. Expected: optimal return 10."""

    observation_space = spaces.Box(np.float32([0, -1]), np.float32([2e6, 1]))

    def encode_label(self):
        return np.float32([self.np_random.uniform(9e5, 1.1e6), 2 * self.label - 1])


class ImageAndVectorEnv(BinaryLabelEnv):
    """A Dict of an irrelevant uint8 image and the label as +-1. Expected: optimal return 10."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (36, 36, 1), np.uint8),
        vector=spaces.Box(-1, 1, (1,), np.float32),
    )

    def encode_label(self):
        image = np.full((36, 36, 1), self.np_random.integers(256), np.uint8)
        return {"image": image, "vector": super().encode_label()}


class OffsetDiscreteEnv(BinaryLabelEnv):
    """States 2 to 20 and actions -1 to 1; the optimal action is `state % 3 - 1`, for return 10.

    Expected: `load_policy(run).act([state])` selects that action for every state.
    Actual: it reads `state` as a zero-based index, and rejects 19 and 20.
    """

    observation_space = spaces.Discrete(19, start=2)
    action_space = spaces.Discrete(3, start=-1)

    def encode_label(self):
        self.state = int(self.np_random.integers(2, 21))
        return self.state

    def compute_reward(self, action):
        return float(action == self.state % 3 - 1)


class SharedDeviceEnv(BinaryLabelEnv):
    """All instances share one state. Expected: with `env.count=1`, `evaluate` reports return 10."""

    shared_label: ClassVar[int] = 0

    def encode_label(self):
        SharedDeviceEnv.shared_label = self.label
        return super().encode_label()

    def compute_reward(self, action):
        return float(action == SharedDeviceEnv.shared_label)


class ArrayRewardEnv(BinaryLabelEnv):
    """The reward has shape (1,). Expected: return 10, or an `InputError` that names the reward."""

    def compute_reward(self, action):
        return np.array([super().compute_reward(action)])


class LegacyResetEnv(BinaryLabelEnv):
    """`reset` has no `seed` parameter. Expected: an `InputError` that names the Gymnasium API."""

    def reset(self):
        return super().reset()[0]


class LegacyStepEnv(BinaryLabelEnv):
    """`step` returns 4 values. Expected: an `InputError` that names the Gymnasium API."""

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, info


class ActionMaskEnv(gymnasium.Env):
    """Each of 9 actions is valid once, for reward 1. Expected: return 9 and no masked action."""

    observation_space = spaces.Dict(
        observation=spaces.MultiBinary(9), action_mask=spaces.MultiBinary(9)
    )
    action_space = spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.action_mask = np.ones(9, np.int8)
        return self.get_observation(), {"action_mask": self.action_mask.copy()}

    def step(self, action):
        if not self.action_mask[action]:
            raise ValueError(f"action={action} is invalid: action_mask[{action}] is 0")
        self.action_mask[action] = 0
        info = {"action_mask": self.action_mask.copy()}
        return self.get_observation(), 1.0, not self.action_mask.any(), False, info

    def get_observation(self):
        return {"observation": 1 - self.action_mask, "action_mask": self.action_mask.copy()}


class DiscreteStateEnv(BinaryLabelEnv):
    """The label is the parity of a state from 0 to 19. Optimal return 10."""

    observation_space = spaces.Discrete(20)

    def encode_label(self):
        return 2 * int(self.np_random.integers(10)) + self.label


class LargeMeanEnv(BinaryLabelEnv):
    """The observation is 1000 + label. Optimal return 10."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def encode_label(self):
        return np.float32([1000 + self.label])


class FeatureSequenceEnv(BinaryLabelEnv):
    """3 time steps of 2 features; the last time step has the label. Optimal return 10."""

    observation_space = spaces.Box(-np.inf, np.inf, (3, 2), np.float32)

    def encode_label(self):
        return np.float32([[0, 0], [0, 0], [2 * self.label - 1, 0]])


class InventoryEnv(gymnasium.Env):
    """Order 0 to 5 pallets of 100 units a day, for 56 days. Nothing is normalised.

    Random play returns about 10,560 and the best constant action about 11,970. Expected: 15,500.
    """

    action_space = spaces.Discrete(6)

    def __init__(self, capacity=1000, mean_demand=200, strict=False):
        self.capacity, self.mean_demand, self.strict = capacity, mean_demand, strict
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, capacity, (1,)),
            in_transit=spaces.Box(0, 500, (1,)),
            cash=spaces.Box(-np.inf, np.inf, (1,)),
            weekday=spaces.Discrete(7),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.in_transit, self.cash, self.day = 300, 0, 50_000.0, 0
        return self.get_observation(), {"action_mask": self.get_action_mask()}

    def step(self, action):
        if not self.get_action_mask()[action]:
            if self.strict:
                raise ValueError(f"action={action} exceeds capacity={self.capacity}")
            action = 0
        self.stock, self.in_transit = self.stock + self.in_transit, 100 * int(action)
        demand = self.np_random.poisson(self.mean_demand * (1.6 if self.day % 7 > 4 else 0.76))
        sold = min(demand, self.stock)
        self.stock -= sold
        cost = 3 * self.in_transit + 100 * (action > 0) + 0.4 * self.stock + (demand - sold)
        reward = float(5 * sold - cost)
        self.cash, self.day = self.cash + reward, self.day + 1
        info = {"action_mask": self.get_action_mask(), "fill_rate": sold / max(demand, 1)}
        return self.get_observation(), reward, False, self.day >= 56, info

    def get_action_mask(self):
        return np.int8(self.stock + self.in_transit + 100 * np.arange(6) <= self.capacity)

    def get_observation(self):
        values = {"stock": self.stock, "in_transit": self.in_transit, "cash": self.cash}
        return {key: np.float32([value]) for key, value in values.items()} | {
            "weekday": self.day % 7
        }


def build_sequential_network(observation_shape, action_count, *layers):
    return keras.Sequential(
        [keras.Input(observation_shape), *layers, keras.layers.Dense(action_count)]
    )


def build_batch_normalization_network(observation_shape, action_count):
    """For LargeMean-v0. Expected: `moving_mean` approaches 1000.5, and the return is 10."""
    layers = keras.layers.BatchNormalization(), keras.layers.Dense(32, activation="relu")
    return build_sequential_network(observation_shape, action_count, *layers)


def build_regularized_network(observation_shape, action_count, l2=100.0):
    """For BinaryLabel-v0. Expected: `l2=100` shrinks the hidden kernel compared with `l2=0`."""
    regularizer = keras.regularizers.L2(l2)
    layer = keras.layers.Dense(32, activation="relu", kernel_regularizer=regularizer)
    return build_sequential_network(observation_shape, action_count, layer)


def build_embedding_network(observation_shape, action_count):
    """For DiscreteState-v0. Expected: `convert(quantize="int8")` preserves the float return."""
    layers = keras.layers.Embedding(20, 8), keras.layers.Flatten(), keras.layers.Dense(32, "relu")
    return build_sequential_network(observation_shape, action_count, *layers)


def build_lstm_network(observation_shape, action_count):
    """For FeatureSequence-v0. Expected: `export` and `convert` give models with return 10."""
    layers = keras.layers.Reshape((3, 2)), keras.layers.LSTM(16)
    return build_sequential_network(observation_shape, action_count, *layers)


for env_class in (
    BinaryLabelEnv,
    FeatureWindowEnv,
    SmallGridEnv,
    UnscaledFeatureEnv,
    ImageAndVectorEnv,
    OffsetDiscreteEnv,
    SharedDeviceEnv,
    ArrayRewardEnv,
    LegacyResetEnv,
    LegacyStepEnv,
    ActionMaskEnv,
    DiscreteStateEnv,
    LargeMeanEnv,
    FeatureSequenceEnv,
    InventoryEnv,
):
    gymnasium.register(f"{env_class.__name__.removesuffix('Env')}-v0", env_class)
