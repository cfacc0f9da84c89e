import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import dqn_tf
from dqn_tf.cli.training import run_training


def parse_suggestions(stdout):
    commands = [shlex.split(line) for line in stdout.partition("Next:\n")[2].splitlines()]
    return {command[1]: command[1:] for command in commands if command[0] == "dqn-tf"}


@pytest.mark.slow
def test_suggested_commands_succeed(run_cli):
    options = ["--steps", "200", "--out", "my run", "--set", "evaluation.every_steps=0"]
    suggestions = parse_suggestions(run_cli("train", "cartpole", *options).stdout)
    exit_codes = {name: run_cli(*arguments).exit_code for name, arguments in suggestions.items()}
    assert exit_codes == {"evaluate": 0, "play": 0, "export": 0}

    # The first video now exists, so the next suggestion needs another path.
    play_arguments = parse_suggestions(run_cli("resume", "my run").stdout)["play"]
    assert run_cli(*play_arguments).exit_code == 0
    assert len(list(Path("my run").glob("*.mp4"))) == 2


@pytest.fixture
def fail_resume(run_cli, monkeypatch):
    """Runs `resume` with a library function that raises `error` from `cause`."""

    def run_command(error, cause=None, has_begun=True):
        def resume(run, *, callbacks, **_options):
            if has_begun:
                callbacks[0].on_train_begin(run, "my_envs:Task-v0")
            raise error from cause

        monkeypatch.setattr(dqn_tf, "resume", resume)
        return run_cli("resume", "my run", "--allow-import=my_layers", "--allow-import=my_envs")

    return run_command


@pytest.mark.parametrize(
    ("error", "cause", "exit_status"),
    [
        (KeyboardInterrupt(), None, 130),
        (SystemExit(143), None, 143),
        (dqn_tf.RunError("Training stopped."), OSError(), 1),
    ],
)
def test_resumable_failure_ends_with_resume_command(fail_resume, error, cause, exit_status):
    result = fail_resume(error, cause)
    assert result.exit_code == exit_status
    assert result.stderr.splitlines()[-1] == (
        "To continue: dqn-tf resume 'my run' --allow-import my_envs --allow-import my_layers"
    )


def test_other_failures_suggest_nothing(fail_resume):
    assert fail_resume(dqn_tf.RunError("Diverged.")).stderr == "Error: Diverged.\n"
    assert fail_resume(KeyboardInterrupt(), has_begun=False).stderr == ""


@pytest.mark.parametrize(
    ("preset", "steps", "is_expected"),
    [("fast", 500_000, True), ("fast", 499_999, False), ("long", 500_000, False)],
)
def test_long_run_of_fast_suggests_the_long_preset(pong_run, preset, steps, is_expected):
    run = replace(dqn_tf.info(pong_run), preset=preset, steps=steps)
    assert ("--preset long" in run_training(lambda callbacks: run).text) == is_expected
