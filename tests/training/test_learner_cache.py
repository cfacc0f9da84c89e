"""A cached learner gives the same weights as a new one."""

from unittest import mock

import pytest

import dqn_tf
from dqn_tf.training import network_builders
from dqn_tf.training.learner_cache import LearnerCache, use_learner_cache

from .helpers import CARTPOLE, edit_config, list_checkpoint_files, train_run

pytestmark = pytest.mark.slow


@pytest.fixture
def build_learner():
    original = network_builders.build_learner
    with mock.patch.object(network_builders, "build_learner", wraps=original) as spy:
        yield spy


def test_resume_reuses_learner_and_restores_its_state(uninterrupted_run, build_learner):
    with use_learner_cache(LearnerCache()):
        train_run("run", 1500)
        dqn_tf.resume("run", steps=4000, progress=False)
        list_checkpoint_files("run", "step")[-1].unlink()  # The learner is now ahead of the run.
        resumed = dqn_tf.resume("run", steps=6000, progress=False)
    assert resumed.resumed_from_steps < 4000
    assert resumed.weights_sha256 == uninterrupted_run.weights_sha256
    assert build_learner.call_count == 1


def test_new_run_and_edited_settings_get_a_new_learner(build_learner):
    settings = CARTPOLE | {"evaluation.every_steps": 0}
    with use_learner_cache(LearnerCache()):
        train_run("first", 1, settings=settings)
        train_run("second", 1, settings=settings)
        edit_config("second", {"learner.learning_rate": 0.1})
        dqn_tf.resume("second", steps=512, progress=False)
    assert build_learner.call_count == 3
