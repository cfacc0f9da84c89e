"""Tracing a network into a flat graph of pure operations, and finding layers that prevent it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..runtime.backend import keras, tf
from .allowed_ops import ALLOWED_OPS

# LiteRT has almost no kernels for these.
_UNSUPPORTED_DTYPES = (tf.float64, tf.bfloat16, tf.complex64, tf.complex128)


def check_deployable(network: keras.Model, spec: EnvironmentSpec) -> None:
    """Checks, by tracing it once, that a Q-network can be exported and converted.

    Args:
        network: A float32 model from `spec`'s network inputs to a dict that includes `q_values`.
        spec: The environment's spec.

    Raises:
        InputError: A layer uses an unsupported operation or dtype. The message names the layer.
    """
    apply_network = freeze_network(network)
    with tf.Graph().as_default(), _record_op_layers(network) as op_layers:
        shape = [None, *spec.observation_shape]
        observation = tf.compat.v1.placeholder(spec.observation_dtype, shape)
        q_values = apply_network(observation)["q_values"]

    variable_ops = {observation.op}  # The converter folds the others into constants.
    for op in find_required_ops([q_values]):
        problems = [] if _is_convertible(op) else [f"the operation {op.type}"]
        if any(tensor.op in variable_ops for tensor in op.inputs):
            variable_ops.add(op)
            dtypes = [] if op.type == "Cast" else [tensor.dtype for tensor in op.outputs]
            problems += [f"the dtype {x.name}" for x in dtypes if x in _UNSUPPORTED_DTYPES]
        if problems:
            layer = op_layers.get(op, network)
            raise InputError(
                f"`network` cannot be deployed: its layer {layer.name!r} ({type(layer).__name__})"
                f" uses {problems[0]}, which dqn-tf does not export. Replace that layer with"
                " float32 arithmetic that has no state, randomness, control flow or Python calls."
            )


def freeze_network(network: keras.Model) -> Callable[[Any], dict[str, tf.Tensor]]:
    """Reads the weights, and returns a function that adds the network to the default graph.

    The function maps the network's inputs to its outputs. It writes the weights as constants, and
    unrolls recurrent layers, whose loops would need a function library.
    """
    weights = [
        [variable.numpy() for variable in variables]
        for variables in (network.trainable_variables, network.non_trainable_variables)
    ]

    def apply_network(inputs: Any) -> dict[str, tf.Tensor]:
        trainable, non_trainable = ([tf.constant(array) for array in arrays] for arrays in weights)
        with ExitStack() as stack:
            for layer in network._flatten_layers():
                if isinstance(layer, keras.layers.RNN):
                    stack.enter_context(_override_attribute(layer, "unroll", True))
                    # A fused kernel is used whenever the exporting machine has a GPU.
                    stack.enter_context(_override_attribute(layer, "use_cudnn", False))
            outputs, _ = network.stateless_call(trainable, non_trainable, inputs, training=False)
        return outputs

    return apply_network


def find_required_ops(outputs: Iterable[tf.Tensor]) -> list[tf.Operation]:
    """Returns the operations that computing `outputs` runs, in topological order."""
    pending = [tensor.op for tensor in outputs]
    graph, required = pending[0].graph, set()
    while pending:
        if (op := pending.pop()) not in required:
            required.add(op)
            pending += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return [op for op in graph.get_operations() if op in required]


def _is_convertible(op: tf.Operation) -> bool:
    if op.type in ("Erf", "Erfc"):  # LiteRT has them only within its fused GELU.
        return "/Gelu" in op.name
    return op.type in ALLOWED_OPS


@contextmanager
def _override_attribute(layer: keras.Layer, name: str, value: object) -> Iterator[None]:
    attributes = vars(layer)
    original = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(original)


@contextmanager
def _record_op_layers(network: keras.Model) -> Iterator[dict[tf.Operation, keras.Layer]]:
    """Yields a dict that receives, for each new operation, the innermost layer that created it.

    Name scopes are ambiguous: "dense_1" can belong to the layers "dense" and "dense_1".
    """
    graph = tf.compat.v1.get_default_graph()
    op_layers: dict[tf.Operation, keras.Layer] = {}

    def wrap_call(layer: keras.Layer) -> Callable[..., Any]:
        call = layer.call

        def record_call(*args: Any, **kwargs: Any) -> Any:
            start = len(graph.get_operations())
            outputs = call(*args, **kwargs)
            for op in graph.get_operations()[start:]:
                op_layers.setdefault(op, layer)
            return outputs

        return record_call

    with ExitStack() as stack:
        for layer in network._flatten_layers(include_self=False):
            if not hasattr(layer, "state_size") or isinstance(layer, keras.layers.RNN):  # no cells
                stack.enter_context(_override_attribute(layer, "call", wrap_call(layer)))
        yield op_layers
