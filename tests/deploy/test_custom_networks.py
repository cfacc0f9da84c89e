"""Users' networks are either deployable, or rejected by layer name."""

import numpy as np
import pytest
import user_cases  # noqa: F401  (registers the environments)

import dqn_tf
from deployment_helpers import (
    compute_relative_error,
    convert_and_run,
    count_kernels,
    disable_subprocesses,
    export_network,
)
from dqn_tf.networks.deployability import check_deployable
from dqn_tf.networks.q_network import wrap_custom_model
from dqn_tf.runtime.backend import keras, tf

pytestmark = pytest.mark.slow

layers = keras.layers
SPEC = dqn_tf.EnvironmentSpec("custom", "vector", (12,), ("0", "1", "2"))
OBSERVATIONS = np.random.default_rng(0).normal(size=(200, 12)).astype(np.float32)


class FunctionLayer(layers.Layer):
    def __init__(self, function, **kwargs):
        super().__init__(**kwargs)
        self.function = function

    def call(self, inputs):
        return self.function(inputs)

    def compute_output_shape(self, input_shape):
        return input_shape


def apply_self_attention(x):
    return layers.MultiHeadAttention(2, 4)(x, x)


def apply_activations(x):
    names = ["softsign", "gelu", "silu", "mish", "selu", "hard_sigmoid", "softplus", "leaky_relu"]
    return layers.Concatenate()([layers.Dense(4, name)(x) for name in names])


def build_network(make_layers):
    keras.utils.set_random_seed(0)
    inputs = x = keras.Input(SPEC.observation_shape)
    for layer in [layers.Reshape((4, 3)), *make_layers(), layers.Flatten(), layers.Dense(3)]:
        x = layer(x)
    return wrap_custom_model(keras.Model(inputs, x), SPEC)


DEPLOYABLE_LAYERS = {
    "activations": lambda: [apply_activations, layers.Dropout(0.5), layers.BatchNormalization()],
    "lstm": lambda: [layers.Masking(), layers.LSTM(8, dropout=0.5)],
    "gru": lambda: [
        layers.Bidirectional(layers.GRU(8, return_sequences=True)),
        layers.SimpleRNN(8),
    ],
    "attention": lambda: [
        layers.Conv1D(8, 2, padding="causal", dilation_rate=2),
        apply_self_attention,
        layers.LayerNormalization(),
    ],
}


@pytest.mark.parametrize("name", DEPLOYABLE_LAYERS)
def test_network_exports_and_converts_to_int8(name):
    network = build_network(DEPLOYABLE_LAYERS[name])
    expected, architecture = network(OBSERVATIONS)["q_values"].numpy(), network.to_json()
    check_deployable(network, SPEC)
    version_directory = export_network(network, SPEC)
    assert network.to_json() == architecture
    actual = dqn_tf.load_policy(version_directory).q_values(OBSERVATIONS)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    outputs, tensors = convert_and_run(version_directory, "int8", {"observation": OBSERVATIONS})
    assert compute_relative_error(outputs["q_values"], expected) < 0.1
    assert count_kernels(tensors, np.int8) > 0


@pytest.mark.parametrize(
    ("make_layer", "cause"),
    [
        (lambda: FunctionLayer(tf.math.digamma, name="hidden_1"), "operation Digamma"),
        (lambda: FunctionLayer(tf.math.erf, name="hidden_1"), "operation Erf"),
        (lambda: FunctionLayer(lambda x: tf.map_fn(tf.abs, x), name="hidden_1"), "operation"),
        (lambda: layers.Dense(3, dtype="float64", name="hidden_1"), "dtype float64"),
    ],
)
def test_check_deployable_names_unsupported_layer(make_layer, cause):
    network = build_network(lambda: [layers.Dense(3, name="hidden"), make_layer()])
    with pytest.raises(dqn_tf.InputError, match=f"layer 'hidden_1' .* uses the {cause}"):
        check_deployable(network, SPEC)


def test_export_names_unsupported_layer():
    network = build_network(lambda: [FunctionLayer(tf.math.digamma, name="special")])
    with pytest.raises(dqn_tf.InputError, match="layer 'special'"):
        export_network(network, SPEC)


def test_network_with_several_inputs_and_masks_deploys_in_every_format():
    def build_inventory_network(shapes, action_count):
        inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
        x = layers.BatchNormalization()(layers.Concatenate()(list(inputs.values())))
        return keras.Model(inputs, layers.Dense(action_count)(layers.Dense(16, "softsign")(x)))

    settings = {"evaluation.every_steps": 0, "env.kwargs": {"strict": True}}
    options = {"steps": 1280, "settings": settings, "out": "run", "progress": False}
    dqn_tf.train("Inventory-v0", network=build_inventory_network, **options)
    with disable_subprocesses():
        dqn_tf.export("run", out="model.keras", format="keras")
        for quantize in ("float16", "int8"):  # With `strict`, a masked action raises.
            result = dqn_tf.convert("run", out=f"{quantize}.tflite", quantize=quantize, episodes=3)
            assert result.action_agreement > 0.9
    model = keras.saving.load_model("model.keras")
    assert set(model.input) == {"action_mask", "cash", "in_transit", "stock", "weekday"}
    assert set(model.output) == {"action", "q_values"}
