"""Log output on stderr, shared with progress bars so that neither overwrites the other."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_package_logger = logging.getLogger("dqn_tf")


def make_console() -> Console:
    """Returns a stderr console that prints users' text verbatim."""
    from rich.console import Console  # The import consumes Python's global random state.

    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A live display redirects sys.stderr, so the stream is resolved for each record.
        print(self.format(record), file=sys.stderr, flush=True)


@contextmanager
def log_to_stderr(
    enabled: bool = True, formatter: logging.Formatter | None = None
) -> Iterator[None]:
    """Prints the package's INFO records within the block. A nested call has no effect.

    Args:
        enabled: If false, logging stays as the application configured it. By default, Python
            then prints only warnings.
        formatter: The format of each record. The default is the message alone.
    """
    if not enabled or any(isinstance(h, _ConsoleHandler) for h in _package_logger.handlers):
        yield
        return
    handler, level, propagate = _ConsoleHandler(), _package_logger.level, _package_logger.propagate
    handler.setFormatter(formatter)
    _package_logger.addHandler(handler)
    _package_logger.setLevel(logging.INFO)
    _package_logger.propagate = False
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)
        _package_logger.setLevel(level)
        _package_logger.propagate = propagate
