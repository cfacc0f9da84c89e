"""`superseded/`, where recovery moves what it displaces. Nothing reads or deletes these files."""

import itertools
from pathlib import Path


def make_superseded_path(run_path: Path, original: Path) -> Path:
    """Returns an unused path for the content of `original`, and creates its directory."""
    (directory := run_path / "superseded").mkdir(exist_ok=True)
    paths = (directory / f"{original.stem}-{n}{original.suffix}" for n in itertools.count(1))
    return next(path for path in paths if not path.exists())
