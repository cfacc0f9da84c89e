"""After an edit to config.toml, `resume` applies the setting, or rejects it and writes nothing."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import user_cases  # noqa: F401  (registers the environments)

import dqn_tf
from dqn_tf.config.settings import FIELDS

from .helpers import (
    TABLE_WITH_REPLAY,
    StopAfter,
    edit_config,
    get_warnings,
    list_checkpoint_files,
    list_tensorboard_tags,
    read_arrays,
    read_config,
    read_files,
    read_records,
    train_run,
    train_table,
)

# Each base run is saved at START_STEPS, and ends at END_STEPS, four iterations later.
START_STEPS, END_STEPS = 256, 512
COMMON_SETTINGS = {
    "env.count": 2,
    "replay.warmup_steps": 128,
    "compute.round_steps": 64,
    "evaluation.every_steps": 0,
    "evaluation.episodes": 1,
}
NETWORK_SETTINGS = COMMON_SETTINGS | {
    "network.hidden_units": 8,
    "network.dueling": False,
    "network.layer_norm": False,
    "network.standardize": False,
    "learner.batch_size": 8,
    "learner.steps_per_update": 4,
    "learner.averaging_updates": 0,
    "learner.double_q": False,
    "learner.loss": "squared",  # The Huber gradient ignores the target when every error exceeds 1.
    "learner.learning_rate": 0.01,
    "learner.n_step": 1,
    "learner.optimizer": "rmsprop",
    "learner.target_copy_updates": 25,
    "compute.xla": "never",
}
BASE_RUNS = {
    "network": ("TripleRewardCartPole-v0", NETWORK_SETTINGS),
    "decaying": ("TripleRewardCartPole-v0", NETWORK_SETTINGS | {"learner.final_rate_share": 0.5}),
    "ramping": (
        "TripleRewardCartPole-v0",
        NETWORK_SETTINGS | {"learner.discount_ramp_steps": 10**9},
    ),
    "image": (
        "Quadrants-v0",
        COMMON_SETTINGS
        | {"network.kind": "linear", "learner.batch_size": 2, "compute.xla": "never"},
    ),
    "table": ("Taxi", TABLE_WITH_REPLAY | {"exploration.decay_steps": 1000}),
    "prioritized": ("Taxi", TABLE_WITH_REPLAY | {"replay.sampling": "prioritized"}),
    # Asterix has short episodes of several lives. This run is still in its warm-up at END_STEPS.
    "atari": (
        "asterix",
        COMMON_SETTINGS
        | {"network.hidden_units": 2, "replay.warmup_steps": 1000, "compute.precision": "float32"},
    ),
}
BASE_RUNS["evaluated atari"] = "asterix", BASE_RUNS["atari"][1] | {"evaluation.every_steps": 256}
BASE_RUNS["evaluated table"] = "Taxi", TABLE_WITH_REPLAY | {"evaluation.every_steps": 64}

BASE_RUNS["solved table"] = (
    "DiscreteState-v0",
    BASE_RUNS["evaluated table"][1] | {"learner.discount": 0, "learner.batch_size": 64},
)


@dataclass
class ResumedRun(dqn_tf.Callback):
    """What one `resume` did."""

    path: Path
    info: dqn_tf.RunInfo | None = None
    checkpoint_steps: list[int] = field(default_factory=list)
    iteration_steps: list[int] = field(default_factory=list)
    child_pids: set[int] = field(default_factory=set)
    xla_function_count: int = 0
    has_enabled_determinism: bool = False

    def on_checkpoint(self, steps):
        if steps > START_STEPS:
            self.checkpoint_steps.append(steps)

    def should_stop(self, steps):
        self.iteration_steps.append(steps)
        self.child_pids |= {child.pid for child in psutil.Process().children()}
        return False

    def read_new_records(self, kind, key):
        return [r[key] for r in read_records(self.path, kind) if r["steps"] > START_STEPS]

    def read_checkpoint(self, prefix):
        return read_arrays(list_checkpoint_files(self.path, "step")[-1], prefix)

    def read_transition_values(self, column):
        """Returns the distinct values of a replay column, from before and after the resume."""
        paths = list_checkpoint_files(self.path, "replay")
        return [{round(v, 4) for v in read_arrays(path)[column].tolist()} for path in paths]

    def count_terminal_transitions(self):
        return [
            np.sum(read_arrays(path)["discount"] == 0)
            for path in list_checkpoint_files(self.path, "replay")
        ]

    def has_equal_weights(self, prefix, other_prefix):
        weights, other_weights = self.read_checkpoint(prefix), self.read_checkpoint(other_prefix)
        return all(np.array_equal(weights[name], other_weights[name]) for name in weights)

    def has_unchanged_weights(self):
        old, new = (read_arrays(p, "online/") for p in list_checkpoint_files(self.path, "step"))
        return all(np.array_equal(old[name], new[name]) for name in old)


@dataclass(frozen=True)
class Edit:
    """A new value, and its effect: `measure` returns `expected` with the edit, and not without."""

    base: str
    value: object
    measure: Callable[[ResumedRun], object] = lambda run: run.info.weights_sha256
    expected: object = field(default_factory=lambda: mock.ANY)


def get_last_epsilon(run):
    return run.read_new_records("training", "epsilon")[-1]


def get_update_count(run):
    return run.info.updates


def get_evaluation_steps(run):
    return run.read_new_records("evaluation", "steps")


# The table has made 128 updates at START_STEPS. At END_STEPS, 384 of its 1,000 decay steps, from
# epsilon 1 to 0.3, have elapsed. The networks have made 32 updates at START_STEPS.
EDITS = {
    "steps": Edit("table", 640, lambda run: run.info.steps, 640),
    "replay.capacity": Edit(
        "table", 100, lambda run: len(run.read_checkpoint("replay/")["serials"]), 100
    ),
    "replay.sampling": Edit("table", "prioritized"),
    "replay.priority_exponent": Edit("prioritized", 1.5),
    "replay.importance_start": Edit("prioritized", 0.9),
    "replay.importance_steps": Edit("prioritized", 300),
    "replay.initial_priority": Edit("prioritized", "td_error"),
    "replay.recency_exponent": Edit("prioritized", 2.0),
    "replay.warmup_steps": Edit("table", 384, get_update_count, 128 + 128),
    "exploration.start": Edit("table", 0.5, get_last_epsilon, pytest.approx(0.5 - 0.2 * 0.384)),
    "exploration.end": Edit("table", 0.0, get_last_epsilon, pytest.approx(1 - 0.384)),
    "exploration.decay_steps": Edit("table", 100, get_last_epsilon, pytest.approx(0.3)),
    "exploration.decay_rewards": Edit("table", 5120, get_last_epsilon, pytest.approx(0.9)),
    "exploration.max_repeat_steps": Edit("table", 10),
    "learner.batch_size": Edit("network", 16),
    "learner.steps_per_update": Edit("network", 8, get_update_count, 32 + 256 // 8),
    "learner.update_multiplier": Edit("network", 3, get_update_count, 32 + 3 * 64),
    "learner.target_tau": Edit("network", 0.5),
    "learner.munchausen_alpha": Edit("network", 0.9),
    "learner.random_shift_pixels": Edit("image", 4),
    "learner.max_gradient_norm": Edit("network", 0.001),
    "learner.weight_decay": Edit("network", 0.1),
    "learner.target_network": Edit("network", False),
    "learner.target_copy_updates": Edit(
        "network", 48, lambda run: run.has_equal_weights("online/", "target/"), True
    ),
    "learner.averaging_updates": Edit(
        "network", 100, lambda run: run.has_equal_weights("online/", "policy/"), False
    ),
    "learner.discount": Edit(
        "network", 0.5, lambda run: run.read_transition_values("discount"), [{0, 0.99}, {0, 0.5}]
    ),
    "learner.discount_ramp_steps": Edit(
        "network", 10**9, lambda run: run.read_transition_values("discount"), [{0, 0.99}, {0, 0.97}]
    ),
    "learner.initial_discount": Edit(
        "ramping", 0.5, lambda run: run.read_transition_values("discount"), [{0, 0.97}, {0, 0.5}]
    ),
    "learner.n_step": Edit(
        "network", 2, lambda run: run.read_transition_values("discount"), [{0, 0.99}, {0, 0.9801}]
    ),
    "learner.double_q": Edit("network", True),
    "learner.clip_rewards": Edit(
        "network", True, lambda run: run.read_transition_values("reward"), [{3}, {1}]
    ),
    "learner.life_loss_is_terminal": Edit("atari", False, ResumedRun.count_terminal_transitions),
    "learner.loss": Edit("network", "huber"),
    "learner.loss_reduction": Edit("network", "sum"),
    "learner.learning_rate": Edit("network", 0.0, ResumedRun.has_unchanged_weights, True),
    "learner.final_rate_share": Edit("network", 0.1),
    "learner.rate_decay_updates": Edit("decaying", 10),
    "learner.table_rate_decay": Edit("table", 0.1),
    "learner.rmsprop_decay": Edit("network", 0.5),
    "learner.optimizer_epsilon": Edit("network", 0.1),
    "compute.precision": Edit("network", "bfloat16"),
    "compute.round_steps": Edit(
        "table", 128, lambda run: {s for s in run.iteration_steps if 256 < s < 512}, {384}
    ),
    "compute.cores": Edit("atari", 8, lambda run: len(run.child_pids) >= 2, True),
    "compute.workers": Edit("table", 2, lambda run: len(run.child_pids) >= 2, True),
    "compute.xla": Edit("network", "always", lambda run: run.xla_function_count),
    "compute.determinism": Edit("network", "always", lambda run: run.has_enabled_determinism, True),
    "evaluation.every_steps": Edit("table", 128, get_evaluation_steps, [384, 512]),
    "evaluation.episodes": Edit(
        "table", 3, lambda run: list(map(len, run.read_new_records("evaluation", "scores"))), [3]
    ),
    "evaluation.protocol": Edit(
        "evaluated atari",
        "nature",
        lambda run: run.read_new_records("evaluation", "epsilon"),
        [0.05],
    ),
    "evaluation.budget_steps": Edit("evaluated table", 1, get_evaluation_steps, [512]),
    "evaluation.convergence_steps": Edit("solved table", 1, get_evaluation_steps, [320]),
    "checkpoint.every_steps": Edit("table", 128, lambda run: set(run.checkpoint_steps), {384, 512}),
    "checkpoint.every_seconds": Edit(
        "atari", 0.01, lambda run: min(run.checkpoint_steps) < END_STEPS, True
    ),
    "metrics.video_steps": Edit(
        "evaluated table",
        2,
        lambda run: "evaluation/video" in list_tensorboard_tags(run.path),
        True,
    ),
    "metrics.every_steps": Edit(
        "table", 128, lambda run: run.read_new_records("training", "steps"), [384, 512]
    ),
}
# Each value is valid for the "atari" base run, so only the checkpoint can reject it.
FIXED_SETTING_EDITS = {
    "preset": "nature-2015",
    "seed": 1,
    "env.count": 4,
    "env.stacked_frames": 2,
    "env.frames_per_step": 3,
    "env.noop_max_frames": 10,
    "env.sticky_action_probability": 0.25,
    "env.screen": "nips",
    "env.max_game_frames": 1000,
    "env.observation_kind": "grid",
    "env.mode": 1,
    "env.difficulty": 1,
    "env.full_action_space": True,
    "env.wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"],
    "env.kwargs": {"size": 3},
    "network.kind": "nips",
    "network.filters": [8, 8, 8],
    "network.input_pooling": False,
    "network.center_activations": False,
    "network.hidden_units": 4,
    "network.hidden_layer_count": 3,
    "network.standardize": True,
    "network.scale_returns": True,
    "network.head": "scalar",
    "network.atom_count": 21,
    "network.max_value": 5.0,
    "network.dueling": False,
    "network.noisy": True,
    "network.layer_norm": False,
    "network.motion_gain": 1.0,
    "network.foreground_gain": 1.0,
    "network.initializer": "nature",
    "replay.enabled": False,
    "replay.retention": "diverse",
    "learner.optimizer": "rmsprop",
}


@pytest.fixture(scope="module")
def copy_base_run(tmp_path_factory):
    """Returns a function that copies one of `BASE_RUNS`, saved at `START_STEPS`."""

    @cache
    def train_base_run(name):
        run_path = tmp_path_factory.mktemp("base") / "run"
        return train_run(run_path, END_STEPS, *BASE_RUNS[name], callbacks=[StopAfter(START_STEPS)])

    def copy_run(name):
        run_path = tmp_path_factory.mktemp("copy") / "run"
        return shutil.copytree(train_base_run(name).run, run_path)

    return copy_run


@pytest.fixture(scope="module")
def resume_unedited(copy_base_run):
    return cache(lambda name: resume_and_observe(copy_base_run(name)))


def resume_and_observe(run_path):
    from dqn_tf.runtime.backend import tf

    run = ResumedRun(run_path)
    existing_pids = {child.pid for child in psutil.Process().children()}
    with (
        mock.patch.object(tf, "function", wraps=tf.function) as function,
        mock.patch.object(tf.config.experimental, "enable_op_determinism") as enable_determinism,
    ):
        run.info = dqn_tf.resume(run_path, callbacks=[run], progress=False)
    run.has_enabled_determinism = enable_determinism.called
    run.child_pids -= existing_pids
    run.xla_function_count = sum(bool(c.kwargs.get("jit_compile")) for c in function.call_args_list)
    return run


def test_every_setting_is_classified_as_editable_or_fixed():
    assert sorted([*EDITS, *FIXED_SETTING_EDITS]) == sorted(["preset", *FIELDS])


@pytest.mark.slow
@pytest.mark.parametrize("base", ["network", "decaying", "table", "prioritized"])
def test_rewritten_config_without_edits_has_no_effect(copy_base_run, resume_unedited, caplog, base):
    """The control for edits whose measured effect is a difference in the weights."""
    edit_config(run_path := copy_base_run(base), {})
    weights_sha256 = resume_and_observe(run_path).info.weights_sha256
    assert weights_sha256 == resume_unedited(base).info.weights_sha256
    assert get_warnings(caplog) == ""


@pytest.mark.slow
@pytest.mark.parametrize("key", EDITS)
def test_editable_setting_applies_from_resume(copy_base_run, resume_unedited, caplog, key):
    edit = EDITS[key]
    edit_config(run_path := copy_base_run(edit.base), {key: edit.value})
    run = resume_and_observe(run_path)
    assert edit.measure(run) == edit.expected
    assert edit.measure(run) != edit.measure(resume_unedited(edit.base))
    assert run.info.resumed_from_steps == START_STEPS
    assert read_config(run_path)[key] == edit.value
    assert key in ("steps", "evaluation.convergence_steps") or key in get_warnings(caplog)


@pytest.mark.slow
@pytest.mark.parametrize("key", FIXED_SETTING_EDITS)
def test_fixed_setting_is_rejected_without_writing(copy_base_run, run_cli, key):
    edit_config(run_path := copy_base_run("atari"), {key: FIXED_SETTING_EDITS[key]})
    files = read_files(run_path)
    for command in (["resume", run_path, "--steps", 320], ["info", run_path]):
        result = run_cli(*command)
        assert result.exit_code == 2
        assert read_files(run_path) == files
        assert key in result.stderr
        assert "config.toml" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edits", "flags"),
    [
        ({"replay.capacity": 1}, ["--steps", 1024]),
        ({"learner.discount": 2}, ["--steps", 1024]),
        ({"evaluation.protocol": "noop"}, ["--steps", 1024]),
        ({"evaluation.every_steps": 0}, ["--stop-at-score", 5]),
        ({"learner.discount": 0.5}, ["--steps", 100]),
        ({"steps": 100}, []),
    ],
)
def test_invalid_edit_is_rejected_without_writing(table_run, run_cli, edits, flags):
    """The rejection also precedes recovery from a corrupt checkpoint."""
    list_checkpoint_files(table_run, "step")[-1].write_bytes(b"corrupt")
    edit_config(table_run, edits)
    files = read_files(table_run)
    assert run_cli("resume", table_run, *flags).exit_code == 2
    assert read_files(table_run) == files


@pytest.mark.slow
@pytest.mark.parametrize("steps_per_update", [8, 2])
def test_edited_steps_per_update_applies_to_every_later_iteration(steps_per_update):
    start = train_table("run", 768, {"learner.steps_per_update": 4})
    edit_config("run", {"learner.steps_per_update": steps_per_update})
    for steps in (896, 1024):  # The second resume must retain the new ratio.
        dqn_tf.resume("run", steps=steps, progress=False)
    update_counts = [record["updates"] for record in read_records("run", "training")[-4:]]
    assert np.diff([start.updates, *update_counts]).tolist() == [64 // steps_per_update] * 4


@pytest.mark.slow
def test_shortened_warmup_causes_no_burst_of_updates():
    train_table("run", 512, {"replay.warmup_steps": 1000})
    edit_config("run", {"replay.warmup_steps": 128})
    assert dqn_tf.resume("run", steps=576, progress=False).updates == 64


@pytest.mark.slow
def test_edited_steps_extends_a_finished_run(table_run, run_cli):
    edit_config(table_run, {"steps": 1024})
    assert json.loads(run_cli("resume", table_run, "--json").stdout)["steps"] == 1024
    assert read_config(table_run)["steps"] == 1024


@pytest.mark.slow
def test_steps_argument_overrides_edited_steps(table_run):
    edit_config(table_run, {"steps": 1024})
    assert dqn_tf.resume(table_run, steps=832, progress=False).steps == 832
    assert dqn_tf.resume(table_run, progress=False).steps == 832


@pytest.mark.slow
def test_key_missing_from_config_resumes_with_the_checkpoint_value(table_run, caplog):
    edit_config(table_run, dict.fromkeys(["env.count", "learner.batch_size", "exploration.end"]))
    resumed = dqn_tf.resume(table_run, steps=896, progress=False)
    assert resumed.weights_sha256 == train_table("reference", 896).weights_sha256
    assert get_warnings(caplog) == ""


@pytest.mark.slow
def test_best_score_retains_its_protocol(copy_base_run):
    run_path = copy_base_run("evaluated atari")
    best_content = (run_path / "checkpoints" / "best.npz").read_bytes()
    before = dqn_tf.info(run_path)
    edit_config(run_path, {"evaluation.protocol": "sticky"})
    assert (dqn_tf.info(run_path).protocol, before.protocol) == ("noop", "noop")
    assert dqn_tf.info(run_path).best_score == before.best_score

    resumed = dqn_tf.resume(run_path, progress=False)

    evaluations = read_records(run_path, "evaluation")
    assert evaluations[0]["protocol"] == "noop"
    new_means = [record["mean"] for record in evaluations if record["protocol"] == "sticky"]
    assert (resumed.protocol, resumed.best_score) == ("sticky", max(new_means))
    assert best_content in read_files(run_path / "superseded").values()
