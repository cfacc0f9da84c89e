"""Compares single-observation latency with Stable-Baselines3's: python benchmarks/decision.py"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import click
from compare_baselines import ensure_virtualenv

_TIMING_CODE = """
import statistics, timeit
print(1e6 * statistics.median(timeit.repeat(select_action, number=1, repeat=3000)))
"""
_DQN_TF_CODE = """
import numpy, dqn_tf
policy, observation = dqn_tf.load_policy("pong"), numpy.full((1, 84, 84, 4), 87, "uint8")
select_action = lambda: policy.act(observation)
select_action()
"""
_SB3_CODE = """
import ale_py, torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
torch.set_num_threads(1)
env = VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4)
model, observation = DQN("CnnPolicy", env, buffer_size=1), env.reset()
select_action = lambda: model.predict(observation, deterministic=True)
"""


def measure_microseconds(python: str | Path, setup_code: str) -> float:
    return float(subprocess.check_output([python, "-c", setup_code + _TIMING_CODE]))


@click.command(help=__doc__)
@click.option("--python", default=sys.executable, help="An interpreter with the device install.")
def main(python: str) -> None:
    latency = measure_microseconds(python, _DQN_TF_CODE)
    sb3_latency = measure_microseconds(ensure_virtualenv("sb3"), _SB3_CODE)
    process_seconds = []
    for _ in range(5):
        start_time = time.monotonic()
        subprocess.run([python, "-c", _DQN_TF_CODE], check=True)
        process_seconds.append(time.monotonic() - start_time)
    ratio = sb3_latency / latency
    click.echo(f"int8: {latency:.0f} µs. Stable-Baselines3: {sb3_latency:.0f} µs ({ratio:.1f} x).")
    click.echo(f"Launch, one inference and exit: {median(process_seconds):.2f} s.")


if __name__ == "__main__":
    main()
