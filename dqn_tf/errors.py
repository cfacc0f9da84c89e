"""Exceptions that are reported to the user as one message.

A message writes an API parameter as `name` or `name=value`, and an API function as
`dqn_tf.name`, in backticks. The command line displays these as its flags and commands.
"""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An argument, setting or file is invalid. The message names the cause and the remedy."""


class CorruptFileError(InputError):
    """A stored file is missing, unreadable or fails validation. The message names the file."""


class RunError(RuntimeError):
    """An operation failed after its input was accepted."""


def suggest_names(name: str, known_names: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the closest matches of `name`, or "" if there are none."""
    by_lower_case = {known.lower(): known for known in known_names}
    matches = difflib.get_close_matches(name.lower(), by_lower_case)
    names = " or ".join(by_lower_case[match] for match in matches)
    return f" Did you mean {names}?" if names else ""


def format_pip_command(requirement: str) -> str:
    """Returns the shell command that installs `requirement` for this interpreter.

    For "dqn-tf[EXTRA]", pip then uses the installed dqn-tf, whatever its source. The pip of
    another environment would search the package index for that name.
    """
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f'{python} -m pip install "{requirement}"'


@contextmanager
def wrap_read_errors(source: object, *parser_errors: type[Exception]) -> Iterator[None]:
    """Converts failures to read or parse `source` to `CorruptFileError`.

    Args:
        source: The path or URL to name in the message.
        *parser_errors: What the parser raises on invalid data, besides `OSError` and `ValueError`.
    """
    error_types: tuple[type[Exception], ...] = (OSError, ValueError, *parser_errors)
    try:
        yield
    except InputError:
        raise
    except error_types as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise CorruptFileError(f"{source} is corrupt or unreadable ({cause}).") from error
