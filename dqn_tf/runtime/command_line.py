"""Process-wide tuning that is safe only when no user's script shares the process."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Keras imports these if they are installed, for features that no command uses.
_OPTIONAL_KERAS_IMPORTS = ("matplotlib", "pandas", "scipy", "sklearn")
_GC_THRESHOLD = 100_000

_is_command_line = False


def is_command_line() -> bool:
    """Returns whether this process is the `dqn-tf` command."""
    return _is_command_line


def configure_command_line_process() -> None:
    global _is_command_line
    _is_command_line = True
    # TensorFlow creates a million objects, which the collector would scan repeatedly, and at exit.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)


@contextmanager
def hide_optional_keras_imports() -> Iterator[None]:
    """In the command's process, makes these imports fail within the block, which saves a second."""
    names = [n for n in _OPTIONAL_KERAS_IMPORTS if _is_command_line and n not in sys.modules]
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]
