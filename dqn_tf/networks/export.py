"""Rebuilding a network for export: with raw named inputs, and without dqn-tf layers."""

import math
from collections.abc import Iterable
from typing import Any

from ..envs.spec import EnvironmentSpec
from ..runtime.backend import keras


def to_stock_model(network: keras.Model) -> keras.Model:
    """Returns a model with the same outputs and no dqn-tf layers. It shares the other layers."""

    def apply_layer(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        if hasattr(layer, "apply_stock_layers"):
            return layer.apply_stock_layers(*args)
        return layer(*args, **kwargs)

    return keras.models.clone_model(
        network, clone_function=lambda layer: layer, call_function=apply_layer
    )


def with_named_inputs(network: keras.Model, spec: EnvironmentSpec) -> keras.Model:
    """Returns a model from a dict of raw inputs to `network`'s outputs, sharing its layers."""
    layouts = {part.name: (part.shape, part.dtype) for part in spec.parts}
    if spec.has_action_mask:
        layouts["action_mask"] = (spec.action_count,), "float32"
    layouts = layouts or {"observation": (spec.observation_shape, spec.observation_dtype)}
    inputs = {
        name: keras.Input(shape, dtype=dtype, name=name) for name, (shape, dtype) in layouts.items()
    }
    return keras.Model(inputs, network(pack_inputs(inputs.values(), spec)))


def pack_inputs(inputs: Iterable[Any], spec: EnvironmentSpec) -> Any:
    """The inverse of `EnvironmentSpec.unpack_observations`, for symbolic tensors."""
    if spec.kind != "structured":
        return next(iter(inputs))
    ops = keras.ops
    columns = [ops.reshape(ops.cast(x, "float32"), (-1, math.prod(x.shape[1:]))) for x in inputs]
    return ops.concatenate(columns, axis=1)
