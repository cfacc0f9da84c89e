"""Building a user's Keras model, and storing its architecture as JSON that cannot run code."""

import json
import random
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..envs.spec import EnvironmentSpec
from ..errors import InputError, wrap_read_errors
from ..runtime.backend import keras
from .q_network import get_custom_input_shapes

# Keras layers that execute code, or read files, named in their config.
_UNSAFE_NAMES = (
    "Lambda",
    "Wrapper",
    "TFSM",
    "Jax",
    "Flax",
    "Lookup",
    "Vectorization",
    "FeatureSpace",
)
# Keras validates a config only by using it, so an invalid one can raise any of these.
_DESERIALIZATION_ERRORS = (AttributeError, ImportError, LookupError, RecursionError, TypeError)


def build_custom_model(
    builder: Callable[..., Any], spec: EnvironmentSpec, seed: int
) -> keras.Model:
    """Calls a user's network builder with seeded initialisers, and validates the shapes."""
    # Keras seeds each initialiser from Python's global generator.
    random_state, input_shapes = random.getstate(), get_custom_input_shapes(spec)
    random.seed(seed)
    try:
        model = builder(input_shapes, spec.action_count)
    finally:
        random.setstate(random_state)
    if isinstance(input_shapes, dict):
        expected_input: object = {name: (None, *shape) for name, shape in input_shapes.items()}
    else:
        expected_input = (None, *input_shapes)
    expected = expected_input, (None, spec.action_count)
    received = getattr(model, "input_shape", None), getattr(model, "output_shape", None)
    if isinstance(inputs := getattr(model, "input", None), dict):  # `input_shape` drops the names.
        received = {name: tensor.shape for name, tensor in inputs.items()}, received[1]
    if not isinstance(model, keras.Model) or received != expected:
        raise InputError(
            "`network` must return a Functional or Sequential Keras model that starts with an"
            f" Input. Expected shapes {expected[0]} to {expected[1]}, received {received[0]} to"
            f" {received[1]}."
        )
    return model


def serialize_architecture(model: keras.Model) -> str:
    """Returns the model's JSON. Raises `InputError` if it could not be loaded again."""
    try:
        text = model.to_json()
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"Keras cannot serialise the network: {error}") from error
    deserialize_architecture(text, "The network")
    return text


def deserialize_architecture(text: str | bytes, source: object) -> keras.Model:
    """The inverse of `serialize_architecture`. Error messages name `source`."""
    with wrap_read_errors(source, *_DESERIALIZATION_ERRORS):
        config = json.loads(text, object_hook=lambda entry: _validate_entry(entry, source))
        model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        if not isinstance(model, keras.Model):
            raise ValueError(f"expected a Keras model, received {type(model).__name__}")
        return model


def _validate_entry(entry: dict[str, Any], source: object) -> dict[str, Any]:
    name, module = entry.get("class_name"), entry.get("module")
    if name is None or name in ("__keras_tensor__", "__tuple__", "__slice__", "__ellipsis__"):
        return entry
    registered_name = entry.get("config") if name == "function" else entry.get("registered_name")
    if isinstance(registered_name, str) and registered_name in keras.saving.get_custom_objects():
        return entry
    if name in ("__tensor__", "__numpy__") and module is None:
        return entry
    if str(module).partition(".")[0] == "keras" and not any(n in name for n in _UNSAFE_NAMES):
        entry_type = getattr(import_module(str(module)), name, None)
        safe_types = (
            keras.Operation,
            keras.Initializer,
            keras.Regularizer,
            keras.DTypePolicy,
            keras.constraints.Constraint,
        )
        if isinstance(entry_type, type) and issubclass(entry_type, safe_types):
            return entry
    raise InputError(
        f"{source} uses {registered_name or name}, which cannot be loaded from data. Use Keras's"
        " own layers other than Lambda, or layers decorated with"
        " keras.saving.register_keras_serializable. Those must be imported first: by your"
        f" program, or with `allow_import={module}`."
    )
