"""Connects to a Ray cluster, or starts a local instance that uses only the loopback interface."""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import ray
from ray._private import ray_constants

from ..errors import InputError

LOCAL_RAY_VARIABLES = {
    # Despite its name, this restricts Ray to the loopback address on every platform.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even without usage statistics, Ray queries cloud metadata servers. A proxy URL with no host
    # makes those requests fail before they are sent, provided that no host is exempt from it.
    "http_proxy": "http://",
    "no_proxy": "",
    "NO_PROXY": "",
}
_OBJECT_STORE_BYTES = 100_000_000  # Tasks exchange only their settings.


def _get_proxy_variables() -> dict[str, str]:
    """Returns this process's values of the proxy variables that a local instance overrides."""
    names = [name for name in LOCAL_RAY_VARIABLES if name.lower().endswith("_proxy")]
    # An empty lower-case variable would mask the upper-case one.
    return {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in names}


@contextmanager
def connect_to_ray(address: str | None, uses_gpu: bool) -> Iterator[None]:
    """Connects to the cluster at `address` or, without one, to a new local instance."""
    if ray.is_initialized():
        raise InputError("This process is already connected to Ray. Call ray.shutdown() first.")
    # The proxy override is for Ray's own processes: a user's environment may need the network.
    worker_variables = {} if address else _get_proxy_variables()
    if not uses_gpu:
        worker_variables["CUDA_VISIBLE_DEVICES"] = ""
    try:
        with _preserve_sigterm_handler():
            _initialize_ray(address, worker_variables)
        yield
    finally:
        ray.shutdown(wait_for_processes=True)


def _initialize_ray(address: str | None, worker_variables: Mapping[str, str]) -> None:
    options = {
        "log_to_driver": False,
        "logging_level": logging.ERROR,
        "runtime_env": {"env_vars": worker_variables},
    }
    try:
        if address:
            ray.init(address, **options)
        else:
            with override_variables(LOCAL_RAY_VARIABLES), _disable_multi_node_mode():
                ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    **options,
                )
    except (ConnectionError, ValueError) as error:
        action = f"connect to `ray_address={address}`" if address else "start Ray on this machine"
        raise InputError(f"Cannot {action}: {error}") from error


@contextmanager
def override_variables(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _disable_multi_node_mode() -> Iterator[None]:
    # Ray reads the environment variable once, on import, so it affects only child processes. No
    # argument has the same effect: Ray replaces a loopback `_node_ip_address` with a routable one.
    was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled


@contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """Undoes the handlers that `ray.init` installs, which report SIGTERM as a crash."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit as error:
        if error.code == signal.SIGTERM:  # Ray's handler exits with the bare signal number.
            raise SystemExit(128 + signal.SIGTERM) from None
        raise
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
