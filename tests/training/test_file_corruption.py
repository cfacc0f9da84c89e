"""With any one file of a run corrupt, each command returns the right weights or names the file.

`DQN_TF_CORRUPTION_EXAMPLES=200` tests more corruptions of each file.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import dqn_tf

from .helpers import (
    TABLE_WITH_REPLAY,
    build_small_network,
    get_warnings,
    read_config,
    read_files,
    train_run,
)

pytestmark = pytest.mark.slow

EXAMPLE_COUNT = int(os.environ.get("DQN_TF_CORRUPTION_EXAMPLES", 0))
SAVED_STEPS, RESUMED_STEPS = 512, 576
NEWEST_CHECKPOINT = "checkpoints/step-0000000000512.npz"
# Each pattern matches one file.
FILE_PATTERNS = [
    ".lock",
    "config.toml",
    "run.json",
    "network.json",
    "metrics.jsonl",
    "tensorboard/events.*",
    "checkpoints/latest.json",
    "checkpoints/best.npz",
    "checkpoints/step-0000000000256.npz",
    NEWEST_CHECKPOINT,
    "checkpoints/replay-0000000000256-0.npz",
    "checkpoints/replay-0000000000512-0.npz",
]
RUN_OPTIONS = {
    "network": {
        "env": "CartPole-v1",
        "network": build_small_network,
        "settings": TABLE_WITH_REPLAY | {"compute.xla": "never"},
    },
    "table": {"env": "Taxi", "settings": TABLE_WITH_REPLAY},
}
OBSERVATIONS = {"network": np.eye(4), "table": np.arange(500)}


@dataclass(frozen=True)
class Corruption:
    kind: str  # delete, truncate, flip_bit or zero_block
    offset: int = 0  # In bytes, modulo the file size, so a negative offset counts from the end.
    bit_index: int = 0

    def apply_to(self, path):
        content = bytearray(path.read_bytes() or b"\0")
        offset = self.offset % len(content)
        match self.kind:
            case "delete":
                path.unlink()
                return
            case "truncate":
                del content[offset:]
            case "flip_bit":
                content[offset] ^= 1 << self.bit_index
            case "zero_block":
                content[offset : offset + 64] = bytes(len(content[offset : offset + 64]))
        path.write_bytes(content)


def make_corruptions(*kinds):
    # Uniform offsets rarely hit a ZIP file's directory, which is at its end and has no checksum.
    offsets = st.integers(-600, -1) | st.integers(0, 10**6)
    return st.builds(Corruption, st.sampled_from(kinds), offsets, st.integers(0, 7))


def make_hypothesis_settings(example_count):
    return settings(
        max_examples=EXAMPLE_COUNT or example_count,
        derandomize=True,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        # Each example works on its own copy of the run, and clears `caplog`.
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )


@dataclass(frozen=True, repr=False)
class Reference:
    """The results of each command on the intact run."""

    path: Path
    observations: np.ndarray
    info: dict
    evaluation: dqn_tf.Evaluation
    q_values: dict[str | None, np.ndarray]  # By the `checkpoint` argument.
    resumed: dqn_tf.RunInfo


class RecoverySnapshot(dqn_tf.Callback):
    """Reads the run directory before the first iteration, after which checkpoints are pruned."""

    def __init__(self, run_path):
        self.run_path, self.files = run_path, None

    def should_stop(self, steps):
        self.files = self.files or read_files(self.run_path)
        return False


def read_info(run_path):
    return asdict(dqn_tf.info(run_path)) | {"run": None}


def make_reference(kind, directory):
    run_path, observations = directory / "run", OBSERVATIONS[kind]
    train_run(run_path, SAVED_STEPS, **RUN_OPTIONS[kind])
    return Reference(
        run_path,
        observations,
        read_info(run_path),
        dqn_tf.evaluate(run_path, episodes=2),
        {
            checkpoint: dqn_tf.load_policy(run_path, checkpoint=checkpoint).q_values(observations)
            for checkpoint in (None, "last")
        },
        train_run(directory / "uninterrupted", RESUMED_STEPS, **RUN_OPTIONS[kind]),
    )


@pytest.fixture(scope="module")
def network_reference(tmp_path_factory):
    return make_reference("network", tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="module")
def table_reference(tmp_path_factory):
    return make_reference("table", tmp_path_factory.mktemp("table"))


@pytest.fixture
def _verify_export_in_process(monkeypatch):
    """Avoids importing TensorFlow in a new process for each example."""
    target = "dqn_tf.deploy.verification.run_in_subprocess"
    monkeypatch.setattr(target, lambda _, function, *args: function(*args))


def copy_and_corrupt(reference, pattern, corruption):
    run_path = shutil.copytree(reference.path, Path(tempfile.mkdtemp(dir="."), "run"))
    (path,) = run_path.glob(pattern)
    corruption.apply_to(path)
    return run_path, path


@contextmanager
def allow_error_naming(path, run_path):
    """Passes if the block succeeds, or raises `InputError` naming `path` and writes nothing."""
    files = read_files(run_path.parent)
    try:
        yield
    except dqn_tf.InputError as error:
        assert path.name in str(error)  # noqa: PT017
        assert read_files(run_path.parent) == files


def check_info_and_policy(reference, run_path, path):
    with allow_error_naming(path, run_path):
        assert read_info(run_path) == reference.info
    for checkpoint, expected in reference.q_values.items():
        with allow_error_naming(path, run_path):
            policy = dqn_tf.load_policy(run_path, checkpoint=checkpoint)
            np.testing.assert_array_equal(policy.q_values(reference.observations), expected)


def check_resume(reference, run_path, path, caplog):
    files, snapshot = read_files(run_path), RecoverySnapshot(run_path)
    caplog.clear()
    resumed = None
    with allow_error_naming(path, run_path):
        resumed = dqn_tf.resume(run_path, steps=RESUMED_STEPS, callbacks=[snapshot], progress=False)
    if resumed is None:
        assert path.name in ("config.toml", "run.json", "network.json")
        return

    is_reported = path.name in get_warnings(caplog)
    is_newest_lost = is_reported and path.match(NEWEST_CHECKPOINT)
    assert resumed.resumed_from_steps == (256 if is_newest_lost else SAVED_STEPS)
    # A corruption that leaves config.toml valid is an edit, and is reported by the setting's key.
    config = read_config(run_path) | {"steps": SAVED_STEPS}
    edited_keys = [
        key for key, value in read_config(reference.path).items() if config[key] != value
    ]
    assert all(key in get_warnings(caplog) for key in edited_keys)
    if not edited_keys and not (is_reported and path.name.startswith("replay-")):
        assert resumed.weights_sha256 == reference.resumed.weights_sha256
        if not (is_reported and path.name == "best.npz"):
            assert resumed.best_score == reference.resumed.best_score

    for name, content in files.items():
        if name.endswith(".npz") and not (is_newest_lost and "replay-" in name):
            assert content in snapshot.files.values(), name
    preserved_logs = [content for name, content in snapshot.files.items() if "metrics" in name]
    for line in files.get("metrics.jsonl", b"").splitlines():
        assert any(line in log for log in preserved_logs)


def test_file_patterns_cover_the_run_directory(network_reference):
    run_path = network_reference.path
    matched_paths = [path for pattern in FILE_PATTERNS for path in run_path.glob(pattern)]
    assert sorted(matched_paths) == sorted(filter(Path.is_file, run_path.rglob("*")))


@pytest.mark.usefixtures("_verify_export_in_process")
@pytest.mark.parametrize("pattern", FILE_PATTERNS)
@make_hypothesis_settings(example_count=1)
@given(corruption=make_corruptions("truncate", "flip_bit", "zero_block"))
@example(corruption=Corruption("delete"))
def test_every_command_returns_right_weights_or_names_the_file(
    network_reference, caplog, pattern, corruption
):
    reference = network_reference
    run_path, path = copy_and_corrupt(reference, pattern, corruption)
    check_info_and_policy(reference, run_path, path)
    with allow_error_naming(path, run_path):
        assert dqn_tf.evaluate(run_path, episodes=2) == reference.evaluation
    with allow_error_naming(path, run_path):
        model_path = dqn_tf.export(run_path, out=run_path.with_name("model")).path
        q_values = dqn_tf.load_policy(model_path).q_values(reference.observations)
        np.testing.assert_allclose(q_values, reference.q_values[None], atol=1e-5)
    check_resume(reference, run_path, path, caplog)


@pytest.mark.parametrize(
    "pattern", [p for p in FILE_PATTERNS if p not in (".lock", "network.json")]
)
@make_hypothesis_settings(example_count=5)
@given(corruption=make_corruptions("flip_bit", "truncate", "zero_block"))
def test_table_run_returns_right_weights_or_names_the_file(
    table_reference, caplog, pattern, corruption
):
    """A Q-table traces no graph, so this test affords more corruptions of each file."""
    run_path, path = copy_and_corrupt(table_reference, pattern, corruption)
    check_info_and_policy(table_reference, run_path, path)
    check_resume(table_reference, run_path, path, caplog)
