"""Converts termination signals to exceptions, so that `finally` blocks release every resource."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Windows has no SIGHUP.
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Unwinds the block on SIGINT, SIGTERM or SIGHUP, then exits with 128 + the signal number."""
    received: list[int] = []

    def handle_signal(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if number != signal.SIGTERM:
            signal.raise_signal(signal.SIGTERM)  # Training defers this one to save a checkpoint.
        elif not isinstance(sys.exception(), SystemExit | KeyboardInterrupt):
            # Otherwise cleanup is in progress. `timeout`, for one, sends SIGTERM twice.
            raise SystemExit(128 + number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in _SIGNALS
        if is_main_thread and signal.getsignal(number) != signal.SIG_IGN  # as under `nohup`
    }
    try:
        yield
    except KeyboardInterrupt:
        received.append(signal.SIGINT)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        # Also where the exception was lost: a native import replaces it.
        if received:
            raise SystemExit(128 + received[0])
