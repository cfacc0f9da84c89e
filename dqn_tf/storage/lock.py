"""The lock that allows one writer for each run or study."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..errors import InputError


@contextmanager
def acquire_writer_lock(directory: Path, timeout_seconds: float = 0) -> Iterator[None]:
    """Holds the lock of `directory`. The operating system releases it if the process dies."""
    try:
        lock = filelock.FileLock(directory / ".lock").acquire(timeout_seconds)
    except filelock.Timeout as error:
        raise InputError(f"Another process is training {directory}. Stop it first.") from error
    with lock:
        yield
