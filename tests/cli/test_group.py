"""What every command shares: translated messages, and the exit status of each failure."""

import logging

import pytest

import dqn_tf


@pytest.fixture
def fail_convert(run_cli, monkeypatch):
    """Runs `convert` with a library function that logs `error` and then raises it."""

    def run_command(error):
        def convert(*_args, **_options):
            logging.getLogger("dqn_tf.deploy").info("%s", error)
            raise error

        monkeypatch.setattr(dqn_tf, "convert", convert)
        return run_cli("convert", "run", "--out", "a.tflite")

    return run_command


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Choose another `out`.", "Choose another --out."),
        ("Add `allow_import=my.module`.", "Add --allow-import my.module."),
        ("Add `allow_worse=True`.", "Add --allow-worse."),
        ("`model` is corrupt.", "MODEL is corrupt."),
        ("`dqn_tf.games` or `dqn_tf.run_study`", "`dqn-tf games` or `dqn-tf study`"),
        ("`env`, `dqn_tf.load_policy`, `git lfs`, out", None),
        ("`seed` is another command's option.", None),
    ],
)
def test_api_names_are_translated_in_logs_and_errors(fail_convert, message, expected):
    expected = expected or message
    assert fail_convert(dqn_tf.InputError(message)).stderr == f"{expected}\nError: {expected}\n"


@pytest.mark.parametrize(
    ("error", "exit_status"),
    [(dqn_tf.InputError(), 2), (dqn_tf.RunError(), 1), (OSError(), 1), (KeyboardInterrupt(), 130)],
)
def test_exit_status_depends_on_error_type(fail_convert, error, exit_status):
    assert fail_convert(error).exit_code == exit_status


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("ray", "the ray extra"),
        ("sklearn.manifold", "the report extra"),
        ("tensorflow_serving.apis", "the full install"),
    ],
)
def test_missing_dependency_names_what_to_install(fail_convert, module, message):
    result = fail_convert(ModuleNotFoundError(name=module))
    assert result.exit_code == 2
    assert message in result.stderr


def test_unknown_missing_module_keeps_its_traceback(fail_convert):
    with pytest.raises(ModuleNotFoundError):
        fail_convert(ModuleNotFoundError(name="user_dependency"))
