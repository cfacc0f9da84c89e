"""Pools of indexed environments, in this process or in worker processes."""

import pickle
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

from ..errors import InputError, RunError
from .episode import Env

type Arguments = Mapping[int, tuple[Any, ...]]  # by environment index

_CLOSE_TIMEOUT_SECONDS = 5


class LocalPool:
    """Runs environments in this process."""

    def __init__(self, make_env: Callable[[], Env], indices: Iterable[int]) -> None:
        with ExitStack() as resources:
            self._envs = {index: resources.enter_context(closing(make_env())) for index in indices}
            self._resources = resources.pop_all()

    def call(self, method: str, arguments: Arguments) -> dict[int, Any]:
        """Calls `method` on each environment in `arguments`. The results keep their order."""
        return {
            index: getattr(self._envs[index], method)(*values)
            for index, values in arguments.items()
        }

    def close(self) -> None:
        self._resources.close()


def _run_worker(connection: Connection, make_env: Callable[[], Env], indices: range) -> None:
    # The parent handles signals to the process group. The worker exits when the pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    get_pool = cache(partial(LocalPool, make_env, indices))
    with suppress(EOFError, ConnectionError), ExitStack() as resources:
        with suppress(Exception):  # The first request raises it again, and reports it.
            resources.callback(get_pool().close)
        while True:
            request = connection.recv()
            try:
                response: object = get_pool().call(*request)
            except (InputError, RunError) as error:
                response = error
            except Exception:  # A user's exception may not be picklable.
                response = RunError(f"An environment in a worker raised:\n{traceback.format_exc()}")
            connection.send(response)


def _stop_workers(workers: list[tuple[Any, Connection, range]]) -> None:
    from loky.backend.utils import kill_process_tree

    for _, connection, _ in workers:
        connection.close()
    deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
    for process, _, _ in workers:
        process.join(max(0, deadline - time.monotonic()))
        if process.is_alive():
            kill_process_tree(process)
    workers.clear()


class ProcessPool:
    """Shards a `LocalPool` across processes. Environments hold the GIL, so threads cannot help."""

    def __init__(self, make_env: Callable[[], Env], env_count: int, worker_count: int) -> None:
        # Imported here to keep it out of the start-up of commands that have no workers.
        from loky.backend.context import LokyContext

        # Unlike multiprocessing's "spawn", loky does not run the user's script in each worker.
        # `get_context("loky")` would return joblib's copy once Keras has imported scikit-learn.
        context = LokyContext()
        self._workers: list[tuple[Any, Connection, range]] = []
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for worker_index in range(worker_count):
                indices = range(worker_index, env_count, worker_count)
                connection, worker_connection = context.Pipe()
                on_failure.enter_context(connection)
                with worker_connection:
                    process = context.Process(
                        target=_run_worker, args=(worker_connection, make_env, indices), daemon=True
                    )
                    process.start()
                self._workers.append((process, connection, indices))
            on_failure.pop_all()

    def call(self, method: str, arguments: Arguments) -> dict[int, Any]:
        """Equivalent to `LocalPool.call`. Raises `ChildProcessError` if a worker has died."""
        pending = []
        try:
            for _, connection, indices in self._workers:
                if shard := {index: arguments[index] for index in indices if index in arguments}:
                    # A failed `send` leaves a view of its BytesIO in the traceback, and Python
                    # then prints a BufferError at exit.
                    connection.send_bytes(pickle.dumps((method, shard)))
                    pending.append(connection)
            responses = [connection.recv() for connection in pending]
        except (EOFError, ConnectionError) as error:
            raise ChildProcessError("a worker process died") from error
        results = {}
        for response in responses:
            if isinstance(response, Exception):
                raise response
            results.update(response)
        return {index: results[index] for index in arguments}

    def close(self) -> None:
        _stop_workers(self._workers)
