"""Size-limited reads, and atomic writes that leave nothing behind on failure."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from .errors import InputError

MAX_TEXT_BYTES = 1_000_000  # a config or metadata file
MAX_MODEL_BYTES = 1_000_000_000
TEMPORARY_PREFIX = ".partial-"


def read_bytes_limited(path: Path, max_bytes: int) -> bytes:
    """Returns the content of `path`. Raises `InputError` if it is unreadable or too large."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            # A pipe reports size 0 and may be unbounded.
            data = b"" if size > max_bytes else file.read((size or max_bytes) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if max(size, len(data)) > max_bytes:
        raise InputError(f"{path} exceeds the limit of {max_bytes:,} bytes for this file type.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return data


@contextmanager
def make_temporary_path(path: Path) -> Iterator[Path]:
    """Yields an unused hidden sibling of `path`, from which a rename to `path` is atomic.

    Missing parent directories are created. On exit, the temporary file or directory is deleted,
    as are the created parents that are still empty.
    """
    created_parents = [parent for parent in path.parents if not parent.exists()]
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
        with suppress(OSError):
            temporary_path.unlink(missing_ok=True)
            for parent in created_parents:
                parent.rmdir()


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yields a temporary file path, which is renamed to `path` if the block succeeds.

    Raises:
        InputError: `path` exists when the block ends, and `overwrite` is false.
    """
    with make_temporary_path(path) as temporary_path:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if not overwrite:
            try:
                path.touch(exist_ok=False)  # Exclusive creation works on every file system.
            except FileExistsError as error:
                raise make_exists_error(path) from error
        temporary_path.replace(path)


def make_exists_error(path: Path) -> InputError:
    """Returns the error for an output path that is in use."""
    return InputError(f"{path} already exists, and is never overwritten. Choose another name.")


def find_existing_ancestor(path: Path) -> Path:
    """Returns `path` if it exists, or else its nearest existing parent."""
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def check_writable(directory: Path) -> None:
    """Raises `InputError` if `directory` cannot be created or written to. Creates nothing."""
    try:
        with suppress(FileNotFoundError):
            directory.stat()  # Unlike `exists`, this reports a name that is too long.
        TemporaryFile(dir=find_existing_ancestor(directory)).close()
    except OSError as error:
        raise InputError(f"Cannot write in {directory}: {error.strerror}.") from error


def validate_output_path(user_path: str | Path, suffixes: tuple[str, ...]) -> Path:
    """Returns `user_path` as a path that is unused, writable and ends in one of `suffixes`."""
    path = Path(user_path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The file name must end in {' or '.join(suffixes)}, received {path}.")
    if path.exists(follow_symlinks=False):
        raise make_exists_error(path)
    check_writable(path.parent)
    return path


def slugify(name: str) -> str:
    """Returns `name` in lower case, with only characters that are safe in a file name."""
    return re.sub(r"[^\w-]+", "-", name.lower())
