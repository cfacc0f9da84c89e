import platform
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import loky
import pytest

import dqn_tf
from dqn_tf.envs import vector_env

pytestmark = pytest.mark.slow

TFLITE_MODEL = Path(__file__).parent.parent / "stored" / "1" / "cartpole.tflite"
DEVICE_SCRIPT = """
import sys

sys.modules.update(dict.fromkeys(["tensorflow", "keras"]))  # Importing these now fails.
import numpy as np
import dqn_tf

dqn_tf.Preprocessor(dqn_tf.load_policy("pong").spec).observe(np.zeros((210, 160, 3), np.uint8))
assert dqn_tf.evaluate(sys.argv[1], episodes=1).mean > 0
assert dqn_tf.play(sys.argv[1], video="episode.gif").mean > 0
"""


def test_tflite_policy_and_preprocessor_need_no_tensorflow():
    subprocess.run([sys.executable, "-c", DEVICE_SCRIPT, TFLITE_MODEL], check=True)


def test_evaluate_imports_module_only_when_allowed(tmp_path, monkeypatch):
    (tmp_path / "user_module.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"evaluation.every_steps": 0}
    dqn_tf.train("user_module:FrozenLake-v1", steps=1, settings=settings, out="run", progress=False)
    del sys.modules["user_module"]
    (tmp_path / "imported").unlink()
    with pytest.raises(dqn_tf.InputError, match="`allow_import=user_module`"):
        dqn_tf.evaluate("run")
    assert not (tmp_path / "imported").exists()
    assert dqn_tf.evaluate("run", allow_import=["user_module"]).scores
    assert (tmp_path / "imported").exists()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="oneDNN's x86 kernels")
def test_batch_size_one_uses_optimized_convolution(pong_run, start_cli_process):
    variables = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    process = start_cli_process("evaluate", pong_run, "--episodes", "1", **variables)
    first_convolution = next(line for line in process.stdout if ",convolution," in line)
    assert "avx2" in first_convolution


def test_atari_scores_do_not_depend_on_core_count(pong_run, monkeypatch):
    scores, pool_class = [], Mock(wraps=vector_env.ProcessPool)
    monkeypatch.setattr(vector_env, "ProcessPool", pool_class)
    for core_count in (1, 2):
        monkeypatch.setattr(loky, "cpu_count", Mock(return_value=core_count))
        scores.append(dqn_tf.evaluate(pong_run, episodes=4, epsilon=1).scores)
        assert pool_class.call_count == core_count - 1
    assert scores[0] == scores[1]
    assert len(set(scores[0])) > 1
