"""Heads: from feature vectors to named outputs, which always include `q_values`."""

from dataclasses import dataclass
from typing import Any

from ..envs.spec import EnvironmentSpec
from ..runtime.backend import keras
from .initializers import InitializerFactory
from .layers import DuelingAggregation, ExpectedValue
from .noisy import NoisyDense


@dataclass(frozen=True)
class ScalarHead:
    """One linear output for each action.

    Attributes:
        dueling: Whether to combine a state value with advantages (Wang et al. 2016).
        use_bias: Whether the linear layer has a bias.
        noisy: Whether the linear layer has learnt noise during training.
    """

    dueling: bool = False
    use_bias: bool = True
    noisy: bool = False

    def __call__(
        self, features: Any, spec: EnvironmentSpec, initializers: InitializerFactory
    ) -> dict[str, Any]:
        units = spec.action_count + self.dueling
        x = _apply_linear_layer(features, units, initializers, self.noisy, self.use_bias)
        return {"q_values": DuelingAggregation(name="dueling")(x) if self.dueling else x}


@dataclass(frozen=True)
class CategoricalHead:
    """A return distribution for each action (Bellemare et al. 2017). Use `CategoricalLoss`.

    Besides `q_values`, it outputs `logits` [batch_size, action_count, atom_count].

    Attributes:
        atom_count: The number of atoms in the support.
        max_value: The support spans `-max_value` to `max_value`, in units of return.
        dueling: Whether to combine a state's logits with each action's.
        noisy: Whether the linear layer has learnt noise during training.
    """

    atom_count: int = 51
    max_value: float = 10.0
    dueling: bool = False
    noisy: bool = False

    def __call__(
        self, features: Any, spec: EnvironmentSpec, initializers: InitializerFactory
    ) -> dict[str, Any]:
        logits = _compute_atoms(features, spec, initializers, self)
        q_values = ExpectedValue(self.max_value, name="expected_value")(logits)
        return {"q_values": q_values, "logits": logits}


@dataclass(frozen=True)
class QuantileHead:
    """Quantiles of each action's return distribution (Dabney et al. 2018). Use `QuantileLoss`.

    Besides `q_values`, it outputs `quantiles` [batch_size, action_count, atom_count], for the
    levels `(index + 0.5) / atom_count`. With `scale_returns`, they are in units of `value_scale`.

    Attributes:
        atom_count: The number of quantiles.
        dueling: Whether to combine a state's quantiles with each action's.
        noisy: Whether the linear layer has learnt noise during training.
    """

    atom_count: int = 51
    dueling: bool = False
    noisy: bool = False

    def __call__(
        self, features: Any, spec: EnvironmentSpec, initializers: InitializerFactory
    ) -> dict[str, Any]:
        quantiles = _compute_atoms(features, spec, initializers, self)
        return {"q_values": keras.ops.mean(quantiles, axis=2), "quantiles": quantiles}


def _compute_atoms(
    features: Any,
    spec: EnvironmentSpec,
    initializers: InitializerFactory,
    head: CategoricalHead | QuantileHead,
) -> Any:
    """Returns [batch_size, action_count, atom_count]."""
    shape = spec.action_count + head.dueling, head.atom_count
    x = _apply_linear_layer(features, shape[0] * shape[1], initializers, head.noisy)
    x = keras.layers.Reshape(shape, name="head_reshape")(x)
    return DuelingAggregation(name="dueling")(x) if head.dueling else x


def _apply_linear_layer(
    x: Any, units: int, initializers: InitializerFactory, noisy: bool, use_bias: bool = True
) -> Any:
    arguments = initializers.make_layer_arguments(x.shape[-1], is_output=True)
    if noisy:
        return NoisyDense(units, seed=initializers.draw_seed(), name="head", **arguments)(x)
    return keras.layers.Dense(units, use_bias=use_bias, name="head", **arguments)(x)
