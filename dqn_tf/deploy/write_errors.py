"""Reports a failed write by the path that the user chose, not by a temporary one."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import RunError


@contextmanager
def wrap_write_errors(destination: object) -> Iterator[None]:
    """Converts an `OSError`, such as a full disk, to a `RunError` that names `destination`."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {destination}: {error.strerror or error}. Nothing was written."
        ) from error
