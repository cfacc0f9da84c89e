import shutil
from pathlib import Path

import pytest

from .helpers import train_run, train_table


@pytest.fixture(scope="session")
def uninterrupted_run(tmp_path_factory):
    """The `RunInfo` of 6,016 CartPole steps."""
    return train_run(tmp_path_factory.mktemp("runs") / "uninterrupted", 6000)


@pytest.fixture(scope="session")
def original_table_run(tmp_path_factory):
    """The `RunInfo` of a Q-table with replay, best.npz, and checkpoints at steps 512 and 768."""
    return train_table(tmp_path_factory.mktemp("runs") / "table", 768)


@pytest.fixture
def table_run(original_table_run):
    """The path of a modifiable copy of `original_table_run`."""
    return Path(shutil.copytree(original_table_run.run, "run"))
