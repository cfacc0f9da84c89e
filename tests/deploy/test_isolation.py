import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import dqn_tf
from dqn_tf.deploy.isolation import run_in_subprocess


def test_result_is_returned_and_output_is_discarded(capfd):
    def double_data(data):
        os.write(1, b"stdout")
        os.write(2, b"stderr")
        return 2 * data

    data = bytes(1_000_000)  # more than a pipe buffers
    assert run_in_subprocess("The task", double_data, data) == 2 * data
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("error", "expected_type", "message"),
    [
        (dqn_tf.InputError("Invalid."), dqn_tf.InputError, "^Invalid.$"),
        (TypeError("two\nlines"), dqn_tf.RunError, "^The task failed: two lines. Nothing was"),
    ],
)
def test_exception_reaches_caller(error, expected_type, message):
    def raise_error():
        raise error

    with pytest.raises(expected_type, match=message):
        run_in_subprocess("The task", raise_error)


@pytest.mark.slow
def test_subprocess_exits_when_parent_is_killed(tmp_path):
    code = """
import os, time
from dqn_tf.deploy.isolation import run_in_subprocess
run_in_subprocess("The task", lambda: print(os.getpid(), flush=True) or time.sleep(1000))
"""
    variables = os.environ | {"DQN_TF_VERBOSE": "1", "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", code], stderr=subprocess.PIPE, env=variables
    ) as parent:
        try:
            worker = psutil.Process(int(parent.stderr.readline()))
        finally:
            parent.kill()
        deadline = time.monotonic() + 60
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    worker.kill()
                    pytest.fail("The subprocess outlived its parent.")
                time.sleep(0.02)
