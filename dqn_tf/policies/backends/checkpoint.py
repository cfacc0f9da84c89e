"""The policy in a run directory: the EMA weights of one checkpoint."""

from dataclasses import asdict
from functools import cache
from typing import Any

from ... import __version__
from ...errors import wrap_read_errors
from ...storage.checkpoint_schema import PROGRESS
from ...storage.run_directory import RunDirectory
from ...types import QFunction
from ..metadata import PolicyMetadata
from ..policy import Policy


def build_run_network(run: RunDirectory) -> Any:
    """Returns the Keras network of `run`, without its trained weights."""
    from ...networks.q_network import build_from_architecture, wrap_custom_model
    from ...networks.serialization import deserialize_architecture

    if run.custom_architecture is None:
        return build_from_architecture(run.spec, asdict(run.settings.network))
    model = deserialize_architecture(run.custom_architecture, run.network_path)
    with wrap_read_errors(run.network_path):
        return wrap_custom_model(model, run.spec, run.settings.network.scale_returns)


def load_checkpoint_policy(run: RunDirectory, checkpoint: str | int | None) -> Policy:
    """Reads the weights at once, and imports TensorFlow only when they are used."""
    saved = run.read_weights(checkpoint)
    is_best = saved.path == run.checkpoints.best_path
    is_last = str(checkpoint).strip().lower() in ("last", "none")
    origin = {
        "dqn_tf_version": __version__,
        "preset": run.preset,
        "seed": run.settings.seed,
        "checkpoint": "best" if is_best else "last" if is_last else saved.path.stem,
        **PROGRESS.encode(saved.progress),
    }

    @cache
    def load_model() -> Any:
        from ...networks.weights import get_named_weights, set_values

        network = build_run_network(run)
        with wrap_read_errors(saved.path):
            set_values(get_named_weights(network), saved.weights)
        return network

    def load_q_function() -> QFunction:
        from ...networks.inference import make_q_function

        return make_q_function(load_model())

    metadata = PolicyMetadata(run.spec, saved.protocol, origin)
    return Policy("run", metadata, load_q_function, load_model)
