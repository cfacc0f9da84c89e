"""Small Gymnasium environments with known optimal values, and helpers for subprocesses."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class Quadrants(gymnasium.Env):
    """Rewards the index of the quadrant that contains a dot, for 10 steps.

    The optimal return is 10, and a random policy's is 2.5. If `blind`, the dot's position is
    independent of the rewarded action.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    observation_space = spaces.Box(0, 255, (42, 42), np.uint8)
    action_space = spaces.Discrete(4)

    def __init__(self, blind=False, render_mode=None):
        self.blind, self.render_mode = blind, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self._sample_frame(), {}

    def step(self, action):
        reward = float(action == self.rewarded_action)
        self.step_count += 1
        return self._sample_frame(), reward, self.step_count == 10, False, {}

    def render(self):
        return np.dstack([self.frame] * 3)

    def _sample_frame(self):
        self.rewarded_action = self.np_random.integers(4)
        quadrant = self.np_random.integers(4) if self.blind else self.rewarded_action
        top, left = 21 * np.array(divmod(quadrant, 2)) + self.np_random.integers(2, 12, size=2)
        self.frame = np.zeros((42, 42), np.uint8)
        self.frame[top : top + 6, left : left + 6] = 255
        return self.frame


class Constant(gymnasium.Env):
    """One observation and a constant reward. Terminates or truncates after `length` steps."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, length=2, terminates=False):
        self.length, self.terminates, self.reward = length, terminates, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.step_count += 1
        is_done = self.step_count == self.length
        terminated, truncated = is_done and self.terminates, is_done and not self.terminates
        return np.ones(1, np.float32), self.reward, terminated, truncated, {}


class Shaped(Constant):
    """Returns random samples of the observation space `space`."""

    def __init__(self, space):
        super().__init__()
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), *super().step(action)[1:]


class Unrepeatable(Constant):
    """Ignores its seed, so replaying the same actions gives different observations."""

    def step(self, action):
        return np.float32(np.random.default_rng().random(1)), *super().step(action)[1:]


class Poisonable(Constant):
    """Reads its reward from the environment variable `TASK_REWARD`."""

    def step(self, action):
        self.reward = float(os.environ.get("TASK_REWARD", 1))
        return super().step(action)


class RareStates(Constant):
    """Returns noise around one point, and one distinct outlier in each of the first 20 episodes."""

    observation_space = spaces.Box(-10, 10, (20,), np.float32)

    def __init__(self):
        super().__init__(length=10)
        self.episode_index = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_index += 1
        return self._sample_observation(), {}

    def step(self, action):
        step_result = super().step(action)[1:]
        return self._sample_observation(), *step_result

    def _sample_observation(self):
        is_rare = self.step_count == 5 and self.episode_index < 20
        noise = self.np_random.normal(0.5, 0.1, 20)
        return np.float32(noise + 5 * is_rare * (np.arange(20) == self.episode_index))


class Broken(Constant):
    """Raises after 300 steps, which is more than the resource estimate samples."""

    def step(self, action):
        self.total_step_count = getattr(self, "total_step_count", 0) + 1
        if self.total_step_count > 300:
            raise RuntimeError("the robot fell over")
        return super().step(action)


class StepCounter(gymnasium.Env):
    """Observes the step index and rewards 1, so each transition has its own row in a Q-table."""

    observation_space = spaces.Discrete(2000)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return self.step_count, 1.0, self.step_count == 1999, False, {}


class TripleRewardCartPole(CartPoleEnv):
    """CartPole with a reward of 3, which reward clipping changes."""

    def step(self, action):
        observation, reward, *flags_and_info = super().step(action)
        return observation, 3 * reward, *flags_and_info


for name, env_class, env_kwargs in [
    ("Quadrants", Quadrants, {}),
    ("BlindQuadrants", Quadrants, {"blind": True}),
    ("TimeLimited", Constant, {}),
    ("Terminating", Constant, {"terminates": True}),
    ("Endless", Constant, {"length": None}),
    ("Broken", Broken, {}),
    ("Poisonable", Poisonable, {}),
    ("RareStates", RareStates, {}),
    ("StepCounter", StepCounter, {}),
    ("TripleRewardCartPole", TripleRewardCartPole, {}),
    ("Unrepeatable", Unrepeatable, {"length": 50}),
    ("ChannelsFirst", Shaped, {"space": spaces.Box(0, 1, (3, 20, 30), np.float32)}),
    ("Pair", Shaped, {"space": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))])}),
]:
    gymnasium.register(f"{name}-v0", env_class, kwargs=env_kwargs, disable_env_checker=True)
