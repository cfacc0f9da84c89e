"""Building Q-networks: Keras models from observations to a dict that includes `q_values`."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from ..envs.spec import EnvironmentSpec
from ..runtime.backend import keras
from .encoders import NATURE_FILTERS, split_parts
from .heads import CategoricalHead, QuantileHead, ScalarHead
from .initializers import InitializerFactory
from .normalization import ValueScaling
from .torsos import ConvTorso, DenseTorso, encode_table_row

CONVOLUTION_FILTERS = {"nature": NATURE_FILTERS, "nips": (16, 32)}

type NetworkPart = Callable[[Any, EnvironmentSpec, InitializerFactory], Any]


def build_q_network(
    spec: EnvironmentSpec,
    torso: NetworkPart | None = None,
    head: NetworkPart | None = None,
    *,
    scale_returns: bool = False,
    initializer: str = "nature",
    seed: int | np.random.Generator | None = None,
) -> keras.Model:
    """Builds a float32 Q-network. For images, the default is the Nature CNN.

    Args:
        spec: The environment's spec.
        torso: A `ConvTorso` or `DenseTorso`. The default depends on whether `spec` has images.
        head: A `ScalarHead`, which is the default, a `CategoricalHead` or a `QuantileHead`.
        scale_returns: Whether the head's values are in units of a scale that `Learner` estimates
            from the rewards. The outputs then include `value_scale` [batch_size].
        initializer: `nature`, `he`, `he_normal` or `glorot`, as for `network.initializer`.
        seed: The seed of the initial weights.

    Returns:
        A Functional Keras model. It takes unscaled observations
        [batch_size, *spec.observation_shape], and returns a dict in which `q_values` is
        float32 [batch_size, spec.action_count]. If `spec` has masks, so is `action_mask`.

    Raises:
        InputError: `torso` does not accept the observations, or `initializer` is unknown.
    """
    torso = torso or (ConvTorso() if spec.has_pixels else DenseTorso())
    initializers = InitializerFactory(initializer, np.random.default_rng(seed))
    observation = _make_input(spec)
    outputs = (head or ScalarHead())(torso(observation, spec, initializers), spec, initializers)
    return _finish_network(observation, outputs, spec, scale_returns)


def build_from_architecture(
    spec: EnvironmentSpec, architecture: Mapping[str, Any], seed: int | np.random.Generator = 0
) -> keras.Model:
    """Builds a built-in network from the `network` table that runs and checkpoints store."""
    kind = architecture["kind"]

    def build_part(part_type: type, **overrides: Any) -> NetworkPart:
        arguments = {
            f.name: architecture[f.name] for f in fields(part_type) if f.name in architecture
        }
        return part_type(**arguments | overrides)

    if kind in CONVOLUTION_FILTERS:
        torso = build_part(ConvTorso, filters=architecture["filters"] or CONVOLUTION_FILTERS[kind])
    elif kind == "table":
        torso = encode_table_row
    elif kind == "linear":
        torso = build_part(DenseTorso, hidden_layer_count=0)
    else:
        torso = build_part(DenseTorso)
    if architecture["head"] == "categorical":
        head = build_part(CategoricalHead)
    elif architecture["head"] == "quantile":
        head = build_part(QuantileHead)
    else:
        head = build_part(ScalarHead, use_bias=kind != "table")
    return build_q_network(
        spec,
        torso,
        head,
        scale_returns=architecture["scale_returns"] and kind != "table",
        initializer=architecture["initializer"],
        seed=seed,
    )


def get_custom_input_shapes(spec: EnvironmentSpec) -> tuple[int, ...] | dict[str, tuple[int, ...]]:
    """Returns what a user's network builder receives: one shape, or one for each named part."""
    shapes = {part.name: part.shape or (1,) for part in spec.parts}
    if len(shapes) > 1:
        return shapes
    return next(iter(shapes.values()), spec.observation_shape)


def wrap_custom_model(
    model: keras.Model, spec: EnvironmentSpec, scale_returns: bool = False
) -> keras.Model:
    """Gives a user's model the input and the named outputs of a Q-network."""
    observation = _make_input(spec)
    q_values = keras.ops.cast(model(_make_custom_inputs(observation, model, spec)), "float32")
    return _finish_network(observation, {"q_values": q_values}, spec, scale_returns)


def _make_custom_inputs(observation: Any, model: keras.Model, spec: EnvironmentSpec) -> Any:
    """Converts a symbolic observation to the structure, shapes and dtypes of `model.input`."""
    if spec.kind != "structured":
        return keras.ops.cast(observation, model.inputs[0].dtype)
    parts = dict(
        zip((part.name for part in spec.parts), split_parts(observation, spec), strict=True)
    )

    def convert(x: Any, model_input: Any) -> Any:
        return keras.ops.cast(keras.ops.reshape(x, (-1, *model_input.shape[1:])), model_input.dtype)

    if len(parts) == 1:
        return convert(parts[spec.parts[0].name], model.inputs[0])
    return {name: convert(parts[name], model_input) for name, model_input in model.input.items()}


def _finish_network(
    observation: Any, outputs: dict[str, Any], spec: EnvironmentSpec, scale_returns: bool
) -> keras.Model:
    q_values = outputs["q_values"]
    if scale_returns:
        q_values, outputs["value_scale"] = ValueScaling(name="value_scaling")(q_values)
    if spec.has_action_mask:
        # A finite value below every valid one makes each argmax respect the mask.
        minimum = keras.ops.min(q_values, axis=1, keepdims=True)
        outputs["action_mask"] = observation[:, -spec.action_count :]
        is_valid = outputs["action_mask"] > 0.5
        q_values = keras.ops.where(is_valid, q_values, minimum - keras.ops.abs(minimum) - 1)
    return keras.Model(observation, outputs | {"q_values": q_values}, name="q_network")


def _make_input(spec: EnvironmentSpec) -> Any:
    return keras.Input(spec.observation_shape, dtype=spec.observation_dtype, name="observation")
