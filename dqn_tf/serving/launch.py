"""Selects the engine that serves a model, TF Serving or the embedded server, and starts it."""

import gc
import logging
import os
import shutil
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from ..errors import InputError
from ..policies.backends.savedmodel import (
    GRAPH_FILE,
    METADATA_FILE,
    find_version,
    list_versions,
    load_savedmodel_policy,
    read_metadata,
)
from ..storage.run_directory import is_run_directory
from .listeners import create_listener, format_address

logger = logging.getLogger(__name__)

_ALL_INTERFACES = "0.0.0.0"
# For the embedded server. Another REST port has none, because the next one down is often another
# server's REST port.
_DEFAULT_GRPC_PORTS = {8501: 8500, 0: 0}


def serve_model(
    model_base: str | Path,
    host: str,
    port: int,
    grpc_port: int | None = None,
    version_count: int = 1,
    labels: Mapping[str, int] = {},
    log_requests: bool = False,
) -> None:
    """Serves the newest valid version in `model_base` until interrupted.

    Args:
        model_base: The directory of the numbered versions.
        host: The address to listen on.
        port: The REST port. 0 selects an unused one.
        grpc_port: The gRPC port. 0 selects an unused one, and None the default for `port`.
        version_count: How many of the newest versions to keep loaded.
        labels: The version of each label.
        log_requests: Whether to log one line for each request.

    Raises:
        InputError: A port is unavailable, no version is valid, or a labelled one is not.
    """
    base_directory = _validate_model_base(model_base)
    with ExitStack() as stack:
        listener = stack.enter_context(create_listener(host, port, "port"))
        address, rest_port = listener.getsockname()[:2]
        executable = shutil.which("tensorflow_model_server")
        has_embedded_options = version_count > 1 or bool(labels) or log_requests
        reason = _explain_embedded_engine(executable, address, has_embedded_options)
        if grpc_port is None:
            grpc_port = _DEFAULT_GRPC_PORTS.get(port, None if reason else port - 1)

        name = quote(base_directory.name)
        lines = [
            f"Engine: embedded ({reason})" if reason else "Engine: TF Serving",
            f"URL: http://{format_address(listener)}/v1/models/{name}",
            "gRPC: off; `grpc_port` enables it",
        ]
        grpc_listener = None
        if grpc_port is not None:
            grpc_listener = stack.enter_context(create_listener(address, grpc_port, "grpc_port"))
            grpc_port = grpc_listener.getsockname()[1]
            lines[-1] = f"gRPC: grpc://{format_address(grpc_listener)}/{name}"
        logger.info("\n".join(lines))

        if executable and not reason:
            load_savedmodel_policy(base_directory)  # TF Serving does not verify the checksums.
            stack.close()
            _exec_tf_serving(executable, base_directory, rest_port, grpc_port)
        _run_embedded(base_directory, listener, grpc_listener, version_count, labels, log_requests)


def _validate_model_base(model_base: str | Path) -> Path:
    # Not `resolve`: a symbolic link's own name is the model's name.
    base_directory = Path(os.path.abspath(Path(model_base).expanduser()))  # noqa: PTH100
    if is_run_directory(base_directory):
        raise InputError(
            f"`model_base` must be a model, but {model_base} is a run. `dqn_tf.export` writes a"
            " model from it."
        )
    if (base_directory / GRAPH_FILE).exists():
        raise InputError(
            f"`model_base` must hold numbered versions, but {model_base} is one version of a"
            " model. Pass its parent directory."
        )
    versions = list_versions(base_directory).values()
    if not any((directory / METADATA_FILE).exists() for directory in versions):
        read_metadata(find_version(base_directory))  # This raises, without loading TensorFlow.
    return base_directory


def _explain_embedded_engine(executable: str | None, address: str, has_options: bool) -> str:
    """Returns why TF Serving is not used, or "" if it is."""
    if not executable:
        return "tensorflow_model_server is not installed"
    if address != _ALL_INTERFACES:
        return f"TF Serving cannot listen only on {address}; `host={_ALL_INTERFACES}` uses it"
    if has_options:
        return "TF Serving does not take `version_count`, `labels` or `log_requests`"
    return ""


def _run_embedded(
    model_base: Path,
    listener: socket.socket,
    grpc_listener: socket.socket | None,
    version_count: int,
    labels: Mapping[str, int],
    log_requests: bool,
) -> None:
    import loky

    from ..runtime.backend import tf
    from .embedded import EmbeddedServer
    from .model_manager import ModelManager
    from .service import ModelService

    # Each core runs its own batch, so that no operation waits for a core that is busy with I/O.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    gc.freeze()  # Scanning TensorFlow's modules would pause all requests in each full collection.
    manager = ModelManager(model_base, version_count, labels)
    service = ModelService(manager, loky.cpu_count(), log_requests)
    EmbeddedServer(service, grpc_listener).run([listener])


def _exec_tf_serving(
    executable: str, model_base: Path, rest_port: int, grpc_port: int | None
) -> NoReturn:
    """Replaces this process with TF Serving."""
    flags = {
        "model_name": model_base.name,
        "model_base_path": model_base,
        "rest_api_port": rest_port,
        "port": grpc_port,
        "enable_batching": "true",
        "batching_parameters_file": Path(__file__).with_name("batching.config"),
        "monitoring_config_file": Path(__file__).with_name("monitoring.config"),
    }
    os.execv(executable, [executable, *(f"--{name}={value}" for name, value in flags.items())])
