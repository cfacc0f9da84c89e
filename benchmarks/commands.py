"""Times the commands other than `train`: python benchmarks/commands.py RUN

RUN is a run directory, which is copied first. To simulate a long run, the copy's metrics log
is then repeated 100 times: nothing else grows once the replay buffer is full.
"""

import json
import shutil
import subprocess
import time
import timeit
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import numpy as np
from processes import DQN_TF_COMMAND, start_server

import dqn_tf

_LOG_REPEAT_COUNT = 100


def time_command(arguments: str, note: str = "") -> None:
    start_time = time.monotonic()
    subprocess.run([*DQN_TF_COMMAND, *arguments.split()], check=True, capture_output=True)
    click.echo(f"{time.monotonic() - start_time:6.1f} s  dqn-tf {arguments}{note}")


def time_inference(label: str, source: str) -> None:
    policy = dqn_tf.load_policy(source)
    for batch_size, repeat_count in ((1, 200), (256, 7)):
        shape = batch_size, *policy.spec.observation_shape
        observations = np.random.default_rng(0).integers(256, size=shape, dtype="uint8")
        select_actions = partial(policy.act, observations)
        select_actions()  # Loads the backend.
        seconds = median(timeit.repeat(select_actions, number=1, repeat=repeat_count))
        click.echo(f"{1000 * seconds:6.2f} ms {label}, batch size {batch_size}")


def repeat_metrics_log(path: Path) -> None:
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    totals = {key: records[-1][key] for key in ("steps", "frames", "seconds")}
    with path.open("a") as file:
        for index in range(1, _LOG_REPEAT_COUNT):
            for record in records:
                shifted = {key: record[key] + index * total for key, total in totals.items()}
                print(json.dumps(record | shifted), file=file)


@click.command(help=__doc__)
@click.argument("run", type=click.Path(exists=True, resolve_path=True))
def main(run: str) -> None:
    with TemporaryDirectory() as directory, chdir(directory):
        shutil.copytree(run, "run")
        time_command("info run")
        time_command("resume run --minutes 0.01")
        time_command("export run --out model")
        time_command("convert model --quantize int8 --episodes 10 --allow-worse --out int8.tflite")
        time_command("evaluate run --episodes 10")
        time_command("evaluate int8.tflite --episodes 10")
        time_command("play int8.tflite --video episode.mp4")
        time_command("report run")
        repeat_metrics_log(Path("run/metrics.jsonl"))
        for command in ("info", "report"):
            time_command(f"{command} run", f", with a log {_LOG_REPEAT_COUNT} times as long")

        for source in ("run", "model", "int8.tflite"):
            time_inference(source, source)
        with start_server("model") as server:
            time_inference("served", server.rest_url)


if __name__ == "__main__":
    main()
