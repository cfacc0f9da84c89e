"""Functions that train, inspect and modify run directories through their documented files."""

import json
import re
import sys
import time
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.util.tensor_util import make_ndarray

import dqn_tf

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and rlimits")

# Compiling takes seconds, which is longer than a short run's updates.
NO_XLA = {"compute.xla": "never"}
CARTPOLE = NO_XLA | {
    "replay.capacity": 1500,
    "learner.steps_per_update": 8,
    "checkpoint.every_steps": 1000,
    "evaluation.every_steps": 1500,
    "evaluation.episodes": 2,
    "metrics.every_steps": 700,
}
STICKY_BREAKOUT = NO_XLA | {
    "env.count": 3,
    "env.sticky_action_probability": 0.25,
    "replay.warmup_steps": 200,
    "replay.capacity": 700,
    "exploration.start": 0.3,
    "learner.batch_size": 8,
    "learner.target_copy_updates": 30,
    "compute.round_steps": 60,
    "checkpoint.every_steps": 240,
    "evaluation.every_steps": 0,
    "metrics.every_steps": 300,
}
# A Q-table traces no graph, so it is the cheapest run that has every kind of checkpoint file.
TABLE_WITH_REPLAY = {
    "env.count": 2,
    "replay.capacity": 1_000_000,
    "replay.warmup_steps": 128,
    "exploration.decay_steps": 100_000,
    "learner.batch_size": 4,
    "learner.steps_per_update": 1,
    "compute.round_steps": 64,
    "checkpoint.every_steps": 256,
    "evaluation.every_steps": 256,
    "evaluation.episodes": 1,
    "metrics.every_steps": 64,
}


class StopAfter(dqn_tf.Callback):
    def __init__(self, steps):
        self.steps = steps

    def should_stop(self, steps):
        return steps >= self.steps


class SimulatedCrash(BaseException):
    """Not an `Exception`, so no handler can save a checkpoint in response to it."""


class CrashAfter(StopAfter):
    def should_stop(self, steps):
        if steps >= self.steps:
            raise SimulatedCrash
        return False


def train_run(run_path, steps, env="cartpole", settings=CARTPOLE, **options):
    return dqn_tf.train(
        env, out=run_path, steps=steps, settings=settings, progress=False, **options
    )


def train_table(run_path, steps, settings=None, **options):
    return train_run(run_path, steps, "Taxi", TABLE_WITH_REPLAY | (settings or {}), **options)


def build_small_network(observation_shape, action_count):
    from dqn_tf.runtime.backend import keras

    layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dense(action_count)]
    return keras.Sequential([keras.Input(observation_shape), *layers])


def format_set_flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def read_config(run_path):
    """Returns the values of config.toml by dotted key."""
    values = {}
    for name, value in tomllib.loads(Path(run_path, "config.toml").read_text()).items():
        is_table = isinstance(value, dict)
        values |= {f"{name}.{k}": v for k, v in value.items()} if is_table else {name: value}
    return values


def format_toml(value):
    return json.dumps(value, separators=(", ", " = "))


def edit_config(run_path, edits):
    """Sets dotted keys in config.toml. A value of None deletes its key."""
    values = read_config(run_path) | edits
    lines = [
        f"{key} = {format_toml(value)}\n" for key, value in values.items() if value is not None
    ]
    Path(run_path, "config.toml").write_text("".join(lines))


def replace_text(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def read_records(run_path, kind=None):
    records = map(json.loads, Path(run_path, "metrics.jsonl").read_text().splitlines())
    return [record for record in records if kind in (None, record["kind"])]


def open_tensorboard(run_path):
    """Returns the reader that TensorBoard's Python server keeps open."""
    reader = EventMultiplexer(tensor_size_guidance={"scalars": 0})
    return reader.AddRun(str(Path(run_path, "tensorboard").resolve()), "run")


def list_tensorboard_tags(run_path):
    return open_tensorboard(run_path).Reload().Runs()["run"]["tensors"]


def read_curve(reader, tag):
    """Reloads a TensorBoard reader, and returns the (step, value) pairs of `tag`."""
    events = reader.Reload().Tensors("run", tag)
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in events]


def read_logs(run_path):
    """Returns the metrics records without wall-clock fields, and a TensorBoard curve."""
    records = [
        {key: value for key, value in record.items() if "second" not in key}
        for record in read_records(run_path)
    ]
    return records, read_curve(open_tensorboard(run_path), "episode/score")


def read_files(directory):
    """Returns the content of every file under `directory`, by relative path."""
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    # Acquiring the writer lock creates its empty file.
    return {p.relative_to(directory).as_posix(): p.read_bytes() for p in paths if p.name != ".lock"}


def list_checkpoint_files(run_path, kind):
    """Returns the `step` or `replay` files, oldest first."""
    return sorted(Path(run_path, "checkpoints").glob(f"{kind}-*.npz"))


def get_checkpoint_steps(run_path):
    """Returns the step count of the newest checkpoint, or -1 if there is none."""
    paths = list_checkpoint_files(run_path, "step")
    return int(paths[-1].stem.removeprefix("step-")) if paths else -1


def read_arrays(path, prefix=""):
    with np.load(path) as archive:
        return {k.removeprefix(prefix): archive[k] for k in archive if k.startswith(prefix)}


def count_stored_transitions(run_path):
    return sum(len(read_arrays(p)["action"]) for p in list_checkpoint_files(run_path, "replay"))


def flip_bit(path):
    """Flips a bit of the largest array in an archive, which its CRC covers."""
    with zipfile.ZipFile(path) as archive:
        member = archive.read(max(archive.infolist(), key=lambda entry: entry.file_size))
    content = bytearray(path.read_bytes())
    content[content.index(member) + len(member) - 1] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def delete_file(path):
    path.unlink()


def get_warnings(caplog):
    """Returns the package's warnings, one per line, except those about an untrained policy."""
    records = [r for r in caplog.records if re.match(r"dqn_tf\b(?!.*baseline)", r.name)]
    return "\n".join(record.getMessage() for record in records if record.levelname == "WARNING")


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)
