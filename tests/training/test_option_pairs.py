"""Every pair of algorithm options trains, resumes exactly, exports and converts."""

from itertools import combinations, product

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import dqn_tf
from deployment_helpers import disable_subprocesses

from .helpers import list_checkpoint_files, train_run

LEVELS = {
    "network.head": ("scalar", "categorical", "quantile"),
    "network.noisy": (False, True),
    "network.dueling": (False, True),
    "learner.munchausen_alpha": (0, 0.9),
    "learner.target_tau": (0, 0.1),
    "learner.max_gradient_norm": (0, 0.1),
    "learner.weight_decay": (0, 0.1),
    "learner.update_multiplier": (1, 2),
    "learner.random_shift_pixels": (0, 2),
    "learner.double_q": (False, True),
    "learner.n_step": (1, 3),
    "replay.sampling": ("uniform", "prioritized"),
    "env.kwargs.has_mask": (False, True),  # which also selects between the two torsos
}
COMMON_SETTINGS = {
    "env.count": 2,
    "network.hidden_units": 8,
    "network.atom_count": 5,
    "replay.warmup_steps": 32,
    "learner.batch_size": 4,
    "learner.steps_per_update": 4,
    "learner.target_copy_updates": 5,
    "learner.averaging_updates": 0,
    "compute.round_steps": 16,
    "compute.precision": "float32",
    "compute.xla": "never",
    "evaluation.every_steps": 0,
}


class NoiseImageEnv(gymnasium.Env):
    observation_space = spaces.Box(0, 255, (36, 36), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self, has_mask):
        self.has_mask = has_mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        assert self.action_mask[action]
        observation, info = self.observe()
        return observation, action / 2, self.np_random.random() < 0.2, False, info

    def observe(self):
        self.action_mask = np.arange(3) != (self.np_random.integers(3) if self.has_mask else -1)
        image = self.np_random.integers(256, size=(36, 36), dtype=np.uint8)
        return image, {"action_mask": self.action_mask} if self.has_mask else {}


gymnasium.register("NoiseImage-v0", NoiseImageEnv, disable_env_checker=True)


def make_covering_array():
    """Greedily selects random combinations until each pair of levels is in one."""
    rng, rows = np.random.default_rng(0), []
    uncovered = {
        pair
        for keys in combinations(LEVELS, 2)
        for pair in product(*([(key, level) for level in LEVELS[key]] for key in keys))
    }
    while uncovered:
        indices = rng.integers(
            [len(levels) for levels in LEVELS.values()], size=(2000, len(LEVELS))
        )
        candidates = (
            [(key, LEVELS[key][i]) for key, i in zip(LEVELS, row, strict=True)] for row in indices
        )
        best = max(candidates, key=lambda row: len(uncovered.intersection(combinations(row, 2))))
        uncovered -= set(combinations(best, 2))
        rows.append(dict(best))
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("options", make_covering_array())
def test_options_resume_exactly_and_deploy(options):
    settings = COMMON_SETTINGS | {"checkpoint.every_steps": 64} | options
    expected = train_run("run", 96, "NoiseImage-v0", settings)
    assert expected.updates == 16 * options["learner.update_multiplier"]
    list_checkpoint_files("run", "step")[-1].unlink()
    resumed = dqn_tf.resume("run", progress=False)
    assert (resumed.resumed_from_steps, resumed.weights_sha256) == (64, expected.weights_sha256)

    with disable_subprocesses():
        dqn_tf.export("run", out="model")
        dqn_tf.convert("model", out="model.tflite", quantize="none", episodes=1)
    run_policy, *deployed = map(dqn_tf.load_policy, ("run", "model", "model.tflite"))
    observation, info = NoiseImageEnv(options["env.kwargs.has_mask"]).reset(seed=0)
    arguments = (
        [dqn_tf.Preprocessor(run_policy.spec).observe(observation)],
        [*info.values()] or None,
    )
    for policy in deployed:
        np.testing.assert_allclose(
            policy.q_values(*arguments), run_policy.q_values(*arguments), atol=1e-4
        )
