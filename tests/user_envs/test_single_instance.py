import pytest
from user_cases import DiscreteStateEnv, SharedDeviceEnv

import dqn_tf

pytestmark = pytest.mark.slow


class ExclusiveDeviceEnv(SharedDeviceEnv):
    is_open = False

    def __init__(self):
        assert not ExclusiveDeviceEnv.is_open, "a second instance was opened"
        ExclusiveDeviceEnv.is_open = True

    def close(self):
        ExclusiveDeviceEnv.is_open = False


def test_training_and_evaluation_never_open_a_second_instance():
    settings = {"env.count": 1, "evaluation.every_steps": 1000, "compute.xla": "never"}
    run = dqn_tf.train(ExclusiveDeviceEnv, steps=2200, settings=settings, progress=False)
    dqn_tf.resume(run.run, steps=3200, env=ExclusiveDeviceEnv, progress=False)
    assert dqn_tf.evaluate(run.run, env=ExclusiveDeviceEnv).mean == 10
    assert not ExclusiveDeviceEnv.is_open


def test_evaluation_does_not_change_training():
    runs = [
        dqn_tf.train(
            DiscreteStateEnv,
            steps=2000,
            settings={"env.count": 1, "evaluation.every_steps": period, "evaluation.episodes": 2},
            progress=False,
        )
        for period in (0, 300)
    ]
    assert runs[0].weights_sha256 == runs[1].weights_sha256
