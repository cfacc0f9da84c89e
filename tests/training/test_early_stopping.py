"""A run without a stop criterion of the user's ends once its evaluations have converged."""

import shutil

import pytest
import user_cases  # noqa: F401  (registers the environments)

import dqn_tf
from dqn_tf.training.run_config import make_run_config

from .helpers import StopAfter

SETTINGS = {
    "steps": 20_000,
    "exploration.decay_steps": 500,
    "learner.discount": 0,
    "evaluation.every_steps": 1024,
    "evaluation.episodes": 5,
    "evaluation.convergence_steps": 2000,
}
# The first evaluation is optimal, and the third is the first that is 2,000 steps later.
CONVERGED_STEPS = 3 * 1024


def train(out, env="DiscreteState-v0", settings=SETTINGS, **options):
    return dqn_tf.train(env, out=out, settings=settings, progress=False, **options)


def test_converged_run_stops_and_resumes_only_with_a_new_limit():
    run = train("run")
    assert (run.steps, run.best_score) == (CONVERGED_STEPS, 10)
    assert dqn_tf.resume("run", progress=False).steps == CONVERGED_STEPS
    assert dqn_tf.resume("run", steps=6144, progress=False).steps == 6144


def test_interrupted_run_and_copied_config_stop_at_the_same_step():
    expected = train("expected")
    train("resumed", callbacks=[StopAfter(2048)])
    assert dqn_tf.resume("resumed", progress=False).weights_sha256 == expected.weights_sha256
    config = shutil.copy("expected/config.toml", "config.toml")
    assert train("copy", settings={}, config=config).weights_sha256 == expected.weights_sha256


def test_policy_no_better_than_random_trains_to_the_end():
    settings = SETTINGS | {"steps": 5120, "learner.learning_rate": 0, "evaluation.episodes": 30}
    assert train("run", settings=settings).steps == 5120


@pytest.mark.parametrize(
    ("options", "is_enabled"),
    [
        ({}, True),
        ({"steps": 1000}, False),
        ({"minutes": 1}, False),
        ({"stop_at_score": 1}, False),
        ({"settings": {"steps": 1000}}, False),
    ],
)
def test_given_stop_criterion_disables_the_presets_early_stopping(options, is_enabled):
    settings = make_run_config("FrozenLake-v1", **options).settings
    assert bool(settings.evaluation.convergence_steps) == is_enabled
