"""A limit on file size stands for a full disk: both make a write fail part of the way through."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="requires resource limits"),
]

LIMITED_CLI = """
import resource
from dqn_tf.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
main()
"""


@pytest.mark.parametrize(
    ("source", "command"),
    [
        ("cartpole_run", "export --out new/model"),
        ("cartpole_run", "export --out new/a.keras --format keras"),
        ("cartpole_run", "convert --out new/a.tflite"),
        ("cartpole_model", "convert --out new/a.tflite --episodes 1"),
    ],
)
def test_write_failure_prints_one_error_and_leaves_nothing(
    request, tmp_path_factory, source, command
):
    temporary_directory = tmp_path_factory.mktemp("tmpdir")
    process = subprocess.run(
        [
            sys.executable,
            "-B",
            "-c",
            LIMITED_CLI,
            *command.split(),
            request.getfixturevalue(source),
        ],
        capture_output=True,
        text=True,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
    )
    assert not list(Path().iterdir())
    assert not list(temporary_directory.iterdir())
    assert (process.returncode, process.stdout) == (1, "")
    lines = process.stderr.splitlines()
    (message,) = (line for line in lines if not line.startswith(("Evaluating the", "Its score")))
    assert message.startswith("Error: Cannot write ")
    assert message.endswith(": File too large. Nothing was written.")
