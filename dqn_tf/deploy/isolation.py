"""Runs a function in a subprocess, so that a crash in native code becomes an exception.

An executor would not do: it waits for a running task on shutdown, and its worker outlives a parent
that is killed.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle

from ..errors import InputError, RunError
from ..runtime.verbosity import is_verbose

_MAX_MESSAGE_LENGTH = 300  # TensorFlow's messages can contain a whole graph.


def run_in_subprocess[T](task: str, function: Callable[..., T], *args: Any) -> T:
    """Returns `function(*args)`. The subprocess never outlives this call or this process.

    Args:
        task: The subject of the error message, such as "The conversion".
        function: The function to call. Its output is discarded unless verbose mode is on.
        *args: Its arguments.

    Raises:
        InputError: `function` raised it.
        RunError: `function` raised any other exception, or the subprocess crashed.
    """
    request = cloudpickle.dumps((function, args))
    with (
        # A subprocess that is killed cannot delete its own temporary files.
        TemporaryDirectory(prefix="dqn-tf-") as temporary_directory,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if is_verbose() else subprocess.DEVNULL,
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "TMPDIR": temporary_directory},
            process_group=0,  # Signals from the terminal are for this process to handle.
        ) as process,
    ):
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            # stdin stays open: the subprocess exits when it closes.
            with (
                suppress(BrokenPipeError),
                os.fdopen(process.stdin.fileno(), "wb", closefd=False) as file,
            ):
                pickle.dump(request, file)
            response = process.stdout.read()
            exit_status = process.wait()
        finally:
            process.kill()
            process.wait()

    if exit_status or not response:
        raise RunError(
            f"{task} failed: its process died with status {exit_status}. Nothing was written."
        )
    result, error = pickle.loads(response)
    if isinstance(error, InputError):
        raise error
    if error:
        raise RunError(f"{task} failed: {error}. Nothing was written.")
    return result


def _exit_when_closed(parent_pipe: int) -> None:
    """Exits at the end of `parent_pipe`, which the system closes however the parent ends."""
    os.read(parent_pipe, 1)
    os._exit(1)


def _handle_request() -> None:
    """The subprocess: reads one request from stdin, and writes `(result, error)` to stdout."""
    request_pipe, response_pipe = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Printed output must not mix with the response.
    with os.fdopen(request_pipe, "rb", closefd=False) as file:
        request = pickle.load(file)
    # Started before the function is unpickled, which can take seconds to import TensorFlow.
    threading.Thread(target=_exit_when_closed, args=(request_pipe,), daemon=True).start()
    response: tuple[Any, InputError | str | None]
    try:
        function, args = pickle.loads(request)
        response = function(*args), None
    except InputError as error:
        response = None, error
    except Exception as error:
        message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH].rstrip(".")
        response = None, message or type(error).__name__
    with os.fdopen(response_pipe, "wb") as file:
        cloudpickle.dump(response, file)


if __name__ == "__main__":
    _handle_request()
