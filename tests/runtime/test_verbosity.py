import os
import subprocess
import sys

import pytest

from dqn_tf.runtime.verbosity import VERBOSE_VARIABLE, suppress_native_stderr

CONCURRENT_LOAD_SCRIPT = """
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import dqn_tf

def load_and_act(_):
    return dqn_tf.load_policy("pong").act(np.zeros((1, 84, 84, 4), np.uint8))

load_and_act(None)
with ThreadPoolExecutor(2) as executor:
    list(executor.map(load_and_act, range(40)))
os.write(2, b"stderr is intact")
"""


def test_stderr_is_restored_when_last_overlapping_block_exits(capfd, monkeypatch):
    monkeypatch.delenv(VERBOSE_VARIABLE, raising=False)
    first_block, second_block = suppress_native_stderr(), suppress_native_stderr()
    first_block.__enter__()
    second_block.__enter__()
    first_block.__exit__(None, None, None)
    os.write(2, b"suppressed")
    second_block.__exit__(None, None, None)
    os.write(2, b"restored")
    assert capfd.readouterr().err == "restored"


@pytest.mark.slow
def test_load_policy_from_two_threads_preserves_stderr():
    command = [sys.executable, "-c", CONCURRENT_LOAD_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr.endswith("stderr is intact")
