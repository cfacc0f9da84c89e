import gymnasium
import numpy as np
from gymnasium import spaces
from training.helpers import open_tensorboard, read_curve

import dqn_tf


class InfoEnv(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        info = {"level": np.float32(self.step_count), "text": "a", "array": np.ones(2)}
        info |= {"nan": np.nan, "huge": 10**400}
        if terminated := self.step_count == 4:
            info["is_success"] = np.True_
        return 0, 1.0, terminated, False, info


def test_numbers_in_info_are_logged_for_each_episode(read_metrics):
    run = dqn_tf.train(InfoEnv, steps=256, progress=False).run
    records = read_metrics(run, "episode")
    expected = {"level": 4, "level/mean": 2.5, "is_success": 1, "is_success/mean": 1}
    assert len(records) == 64
    for record in records:
        assert {k[5:]: v for k, v in record.items() if k.startswith("info/")} == expected
    curve = read_curve(open_tensorboard(run), "episode/info/level/mean")
    assert [value for _, value in curve] == [2.5] * 64
