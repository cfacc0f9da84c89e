import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_wheel_contains_every_source_file_and_runs_without_the_checkout():
    for name in ("dqn_tf", "cli"):
        shutil.copytree(ROOT / name, f"source/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    source_files = {
        str(path.relative_to("source").as_posix()).replace("cli/", "dqn_tf/cli/")
        for path in filter(Path.is_file, Path("source").rglob("*"))
    }
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", "source"]
    subprocess.run(command, check=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == source_files
        wheel.extractall("site")

    code = "import os, dqn_tf.cli as c; assert c.__file__.startswith(os.getcwd()); c.main()"
    output = subprocess.check_output(
        [sys.executable, "-c", code, "train", "pong", "--dry-run", "--json"],
        env=os.environ | {"PYTHONPATH": "site"},
    )
    assert json.loads(output)["preset"] == "fast"
