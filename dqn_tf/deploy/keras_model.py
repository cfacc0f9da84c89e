"""Builds the model that a `.keras` export stores."""

from ..envs.spec import EnvironmentSpec
from ..networks.distribution import compute_distribution
from ..networks.export import to_stock_model, with_named_inputs
from ..policies.backends.signatures import has_index_actions
from ..runtime.backend import keras


def build_keras_export(
    network: keras.Model, spec: EnvironmentSpec, with_distribution: bool = False
) -> keras.Model:
    """Returns a model of stock layers, from raw inputs to `q_values`.

    It also outputs `action` if `spec` is structured, or if its actions are not indices.
    """
    model = to_stock_model(network)
    if spec.kind == "structured":
        model = with_named_inputs(model, spec)
    outputs = {"q_values": model.output["q_values"]}
    if with_distribution:
        outputs |= compute_distribution(network, model.output)
    if spec.kind == "structured" or not has_index_actions(spec):
        indices = keras.ops.argmax(outputs["q_values"], axis=1)
        outputs["action"] = keras.ops.take(spec.action_values, indices, axis=0)
    return keras.Model(model.input, outputs, name=network.name)
