"""The return distribution of a categorical or quantile network, in one form for both."""

from collections.abc import Mapping
from typing import Any

from ..runtime.backend import keras
from .layers import make_support


def compute_distribution(network: keras.Model, outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Converts `network`'s outputs, which may be symbolic, to `returns` and `probabilities`.

    Both are [batch_size, action_count, atom_count], and `returns` is in the Q-values' units.
    """
    ops = keras.ops
    if "logits" in outputs:
        probabilities = ops.softmax(outputs["logits"])
        max_value = network.get_layer("expected_value").max_value
        returns = ops.zeros_like(probabilities) + make_support(probabilities.shape[-1], max_value)
    else:
        returns = outputs["quantiles"]
        probabilities = ops.zeros_like(returns) + 1 / returns.shape[-1]
    if "value_scale" in outputs:
        returns = returns * ops.reshape(outputs["value_scale"], (-1, 1, 1))
    return {"returns": returns, "probabilities": probabilities}
