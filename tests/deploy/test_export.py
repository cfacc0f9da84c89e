"""The content of an exported SavedModel, and the rejection of invalid ones."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dqn_tf
from dqn_tf.deploy import graph
from dqn_tf.policies.backends.checksums import CHECKSUM_FILE
from dqn_tf.runtime.backend import tf

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def version_directory(pong_run, tmp_path_factory):
    return Path(dqn_tf.export(pong_run, out=tmp_path_factory.mktemp("pong")).path)


def sample_observations(spec, batch_size=5):
    shape = (batch_size, *spec.observation_shape)
    values = np.random.default_rng(0).integers(spec.observation_limit or 9, size=shape)
    return values.astype(spec.observation_dtype)


def test_signatures_match_run_and_share_weights(version_directory, pong_run):
    signatures = tf.saved_model.load(str(version_directory)).signatures
    assert set(signatures) == {"serving_default", "from_bytes", "describe"}
    policy = dqn_tf.load_policy(pong_run)
    observations = sample_observations(policy.spec)
    for outputs in (
        signatures["serving_default"](observation=tf.constant(observations)),
        signatures["from_bytes"](observation_bytes=tf.constant([*map(bytes, observations)])),
    ):
        dtypes = {name: tensor.dtype for name, tensor in outputs.items()}
        assert dtypes == {"action": "int32", "q_values": "float32"}
        np.testing.assert_allclose(outputs["q_values"], policy.q_values(observations), atol=1e-4)
        np.testing.assert_array_equal(outputs["action"], policy.act(observations))
    graph_bytes = (version_directory / "saved_model.pb").stat().st_size
    assert graph_bytes == pytest.approx(4 * policy.model.count_params(), rel=0.02)


def test_graph_is_batchable_float32_and_has_no_device(version_directory):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(version_directory))
    for signature in meta_graph.signature_def.values():
        assert signature.method_name == "tensorflow/serving/predict"
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            assert tensor.tensor_shape.dim[0].size == -1
    assert not any(node.device for node in meta_graph.graph_def.node)
    assert "bfloat16" not in str([node.attr.get("T") for node in meta_graph.graph_def.node]).lower()


def test_warmup_requests_run_on_their_signatures(version_directory):
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    model = tf.saved_model.load(str(version_directory))
    path = version_directory / "assets.extra/tf_serving_warmup_requests"
    records = tf.data.TFRecordDataset(str(path))
    requests = [PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
    signature_names = {request.model_spec.signature_name for request in requests}
    assert signature_names == {"serving_default", "from_bytes"}
    for request in requests:
        inputs = {name: tf.constant(tf.make_ndarray(x)) for name, x in request.inputs.items()}
        outputs = model.signatures[request.model_spec.signature_name](**inputs)
        assert outputs["q_values"].shape[1] == 6


@pytest.mark.skipif(sys.platform != "linux", reason="the library has other names elsewhere")
def test_tf_serving_cpp_loader_runs_export(version_directory, pong_run):
    library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))

    def call_c_api(name, *args):
        function = getattr(library, f"TF_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*args))

    class Output(ctypes.Structure):
        _fields_ = (("operation", ctypes.c_void_p), ("index", ctypes.c_int))

    status, c_graph = call_c_api("NewStatus"), call_c_api("NewGraph")
    tags, options = (ctypes.c_char_p * 1)(b"serve"), call_c_api("NewSessionOptions")
    path = bytes(version_directory)
    session = call_c_api(
        "LoadSessionFromSavedModel", options, None, path, tags, 1, c_graph, None, status
    )
    assert library.TF_GetCode(status) == 0

    policy = dqn_tf.load_policy(pong_run)
    observations, output_tensor = sample_observations(policy.spec), ctypes.c_void_p()
    shape, size = (ctypes.c_int64 * 4)(*observations.shape), ctypes.c_size_t(observations.nbytes)
    input_tensor = call_c_api("AllocateTensor", tf.uint8.as_datatype_enum, shape, 4, size)
    ctypes.memmove(call_c_api("TensorData", input_tensor), observations.tobytes(), size)
    input_op, output_op = (
        ctypes.byref(Output(call_c_api("GraphOperationByName", c_graph, name), 0))
        for name in (b"observation", b"q_values")
    )
    feeds = (input_op, ctypes.byref(input_tensor), 1)
    fetches = (output_op, ctypes.byref(output_tensor), 1)
    call_c_api("SessionRun", session, None, *feeds, *fetches, None, 0, None, status)
    assert library.TF_GetCode(status) == 0
    data = ctypes.string_at(call_c_api("TensorData", output_tensor), 5 * 6 * 4)
    q_values = np.frombuffer(data, np.float32).reshape(5, 6)
    np.testing.assert_allclose(q_values, policy.q_values(observations), atol=1e-4)


def test_graph_rejects_transposed_input(version_directory):
    from tensorflow.core.protobuf import config_pb2

    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(version_directory))
        # Like TF Serving, and unlike `session.run`, a callable does not check the fed shapes.
        options = config_pb2.CallableOptions(feed=["observation:0"], fetch=["q_values:0"])
        compute_q_values = session._make_callable_from_options(options)
        assert compute_q_values(np.zeros((1, 84, 84, 4), np.uint8))[0].shape == (1, 6)
        with pytest.raises(tf.errors.InvalidArgumentError, match="observation_shape_check"):
            compute_q_values(np.zeros((1, 4, 84, 84), np.uint8))


def test_export_with_wrong_q_values_is_not_published(cartpole_run, monkeypatch):
    write_savedmodel = graph.write_savedmodel

    def write_then_perturb_network(network, *args):
        write_savedmodel(network, *args)
        network.trainable_variables[-1].assign_add(tf.ones(3))  # the head's bias

    monkeypatch.setattr(graph, "write_savedmodel", write_then_perturb_network)
    with pytest.raises(dqn_tf.RunError, match="differ from the checkpoint's"):
        dqn_tf.export(cartpole_run, out="model")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("env_name", "preset"),
    [("pong", "nature-2015"), ("ChannelsFirst-v0", None), ("FrozenLake-v1", None)],
)
def test_export_matches_run_for_other_networks(env_name, preset):
    settings = {"env.count": 1, "evaluation.every_steps": 0}
    run = dqn_tf.train(env_name, preset=preset, steps=300, settings=settings, progress=False).run
    exported, original = dqn_tf.load_policy(dqn_tf.export(run).path), dqn_tf.load_policy(run)
    observations = sample_observations(original.spec)
    expected = original.compute_packed_q_values(observations)
    np.testing.assert_allclose(exported.compute_packed_q_values(observations), expected, atol=1e-3)


GRAPH, METADATA = "saved_model.pb", "assets.extra/description.json"


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        (GRAPH, lambda data: data[: len(data) // 2], "corrupt"),
        (GRAPH, lambda data: b"", "corrupt"),
        (GRAPH, lambda data: b"version https://git-lfs.example/v1\n", "Git LFS pointer"),
        (GRAPH, lambda data: data.replace(b"\x12\x04Relu", b"\x12\x04Save"), ": Save"),
        (GRAPH, lambda data: data.replace(b"from_bytes", b"from_words"), "lacks the signatures"),
        (METADATA, lambda data: data[:50], "corrupt"),
        (METADATA, lambda data: data.replace(b'n": 1', b'n": 99', 1), "Upgrade"),
        (METADATA, lambda data: data.replace(b'frames": 1', b'frames": 2'), "shapes"),
    ],
)
def test_corrupt_savedmodel_is_rejected(run_cli, cartpole_model, file_name, corrupt, message):
    path = Path(shutil.copytree(cartpole_model, "model"), "1", file_name)
    path.write_bytes(corrupt(path.read_bytes()))
    Path("model/1", CHECKSUM_FILE).unlink()  # as in an older export
    for command in (["evaluate", "model"], ["convert", "model", "--out", "a.tflite"]):
        result = run_cli(*command)
        assert result.exit_code == 2
        assert message in result.stderr
    assert not Path("a.tflite").exists()


@pytest.mark.parametrize(
    ("file_name", "corrupt"),
    [
        (GRAPH, lambda data: data[:-30_000] + bytes(400) + data[-29_600:]),
        (METADATA, lambda data: data.replace(b'"greedy"', b'"nature"')),
        ("assets.extra/tf_serving_warmup_requests", lambda data: data[:-1]),
        (CHECKSUM_FILE, lambda data: data[:100]),
    ],
)
def test_every_loader_verifies_checksums(run_cli, cartpole_model, file_name, corrupt):
    path = Path(shutil.copytree(cartpole_model, "model"), "1", file_name)
    path.write_bytes(corrupt(path.read_bytes()))
    for command in (["info"], ["evaluate"], ["play"], ["convert", "--out", "a.tflite"]):
        result = run_cli(*command, "model")
        assert result.exit_code == 2
        assert f"{path} is corrupt" in result.stderr
        assert "checksum" in result.stderr


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="requires sha256sum")
def test_sha256sum_accepts_checksum_file(cartpole_model):
    command = ["sha256sum", "--check", CHECKSUM_FILE]
    assert subprocess.check_output(command, cwd=cartpole_model / "1").count(b": OK") == 3


def test_foreign_savedmodel_is_rejected(run_cli):
    tf.saved_model.save(tf.Module(), "foreign")
    assert "not written by `dqn-tf export`" in run_cli("info", "foreign").stderr


def test_info_does_not_import_tensorflow(version_directory):
    code = "import sys, dqn_tf; print(dqn_tf.info(sys.argv[1]).game, 'tensorflow' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, version_directory], text=True)
    assert output.split() == ["pong", "False"]
