"""Requests with several named inputs, and the validation of input values."""

import base64
import shutil

import numpy as np
import pytest

import dqn_tf
from deployment_helpers import export_network, make_predict_function
from dqn_tf.envs.spaces import ObservationPart
from dqn_tf.policies.backends.savedmodel import LoadedModel
from dqn_tf.policies.backends.signatures import encode_inputs
from dqn_tf.runtime.backend import tf
from serving_helpers import CARTPOLE_MODEL, serve_in_thread

pytestmark = pytest.mark.slow

PARTS = (
    ObservationPart("cash", ("cash",), "features", (2,), "float32"),
    ObservationPart("weekday", ("weekday",), "categorical", (), "int32", (1,), (7,)),
)
SPEC = dqn_tf.EnvironmentSpec(
    "custom", "structured", (6,), ("-1", "0", "1"), parts=PARTS, has_action_mask=True
)
ROWS = [
    {"cash": [1.5, -2], "weekday": 7, "action_mask": [1, 0, 0]},
    {"cash": [0, 3], "weekday": 1, "action_mask": [0, 0, 1]},
]
DTYPES = {"cash": np.float32, "weekday": np.int32, "action_mask": np.float32}
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}


def encode_value(value, dtype):
    return {"b64": base64.b64encode(np.array(value, dtype).tobytes()).decode()}


def make_bytes_request(row):
    instance = {f"{name}_bytes": encode_value(row[name], dtype) for name, dtype in DTYPES.items()}
    return {"signature_name": "from_bytes", "instances": [instance]}


@pytest.fixture(scope="module")
def model_base(tmp_path_factory):
    network = dqn_tf.build_q_network(SPEC, seed=0)
    return export_network(network, SPEC, tmp_path_factory.mktemp("model")).parent


@pytest.fixture(scope="module")
def predict(model_base):
    return make_predict_function(model_base)


@pytest.fixture(scope="module")
def loaded_model(model_base):
    return LoadedModel(model_base / "1")


def test_rows_columns_and_bytes_give_same_outputs(predict, model_base):
    outputs = predict({"inputs": COLUMNS | {"ignored": 0}}).json["outputs"]
    assert outputs["action"] == [-1, 1]
    expected = dqn_tf.load_policy(model_base).q_values(ROWS, COLUMNS["action_mask"])
    np.testing.assert_allclose(outputs["q_values"], expected, atol=1e-5)
    rows = predict({"instances": ROWS}).json["predictions"]
    assert {name: [row[name] for row in rows] for name in outputs} == outputs
    (row,) = predict(make_bytes_request(ROWS[1])).json["predictions"]
    np.testing.assert_allclose(row["q_values"], expected[1], atol=1e-5)


def test_remote_policy_sends_named_inputs_to_label(model_base):
    arguments = ROWS, COLUMNS["action_mask"]
    expected = dqn_tf.load_policy(model_base).q_values(*arguments)
    with serve_in_thread(model_base, labels={"stable": 1}) as server:
        for url in (server.rest_url, server.grpc_url):
            policy = dqn_tf.load_policy(f"{url}/labels/stable")
            assert policy.act(*arguments).tolist() == [-1, 1]
            np.testing.assert_allclose(policy.q_values(*arguments), expected, atol=1e-5)
            with pytest.raises(dqn_tf.InputError, match="Unrecognized servable version label"):
                dqn_tf.load_policy(f"{url}/labels/canary")


def test_warmup_requests_have_named_inputs(model_base):
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    model = tf.saved_model.load(str(model_base / "1"))
    records = tf.data.TFRecordDataset(str(model_base / "1/assets.extra/tf_serving_warmup_requests"))
    requests = [PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
    assert [len(request.inputs) for request in requests] == [3, 3, 3]
    for request in requests:
        inputs = {name: tf.constant(tf.make_ndarray(x)) for name, x in request.inputs.items()}
        outputs = model.signatures[request.model_spec.signature_name](**inputs)
        assert np.isfinite(outputs["q_values"]).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"instances": [[1.5, -2, 7, 1, 0, 0]]}, "an unnamed value"),
        ({"instances": [ROWS[0], {"cash": [0, 0]}]}, "missing required field `weekday`"),
        ({"instances": [ROWS[0] | {"extra": 0}]}, "`extra`"),
        ({"instances": ROWS * 2049}, "4,096"),
        ({"inputs": {name: column * 2049 for name, column in COLUMNS.items()}}, "4,096"),
        ({"inputs": {"cash": COLUMNS["cash"]}}, "missing required field"),
        ({"inputs": COLUMNS | {"weekday": [1]}}, "same batch size"),
        ({"inputs": COLUMNS | {"weekday": [[1], [2]]}}, "shape [batch]"),
        ({"inputs": COLUMNS | {"weekday": [1.5, 2]}}, "integers"),
        ({"inputs": COLUMNS | {"weekday": [1, 2**32 + 1]}}, "from 1 to 7"),
        ({"inputs": COLUMNS | {"weekday": [1, 2**64 + 1]}}, "from 1 to 7"),
        ({"inputs": COLUMNS | {"weekday": [1, True]}}, "only integers"),
        ({"inputs": COLUMNS | {"weekday": []}}, "empty"),
        ({"inputs": COLUMNS | {"weekday": 1}}, "received []"),
        ({"inputs": COLUMNS | {"cash": [[1, 2], [3, "4"]]}}, "only numbers"),
        ({"inputs": COLUMNS | {"cash": [[1, 2], [3], [4, 5, 6]]}}, "ragged"),
        ({"inputs": COLUMNS | {"cash": [[1, 2], [3, [4]]]}}, "must have the shape"),
        (b"[" * 100_000, "invalid"),
        (b'{"inputs": ' + b"[" * 1_000_000, "not valid JSON"),
        ({"signature_name": "from_bytes", "instances": [{"b64": ""}]}, "an unnamed value"),
        (make_bytes_request(ROWS[0] | {"cash": [0]}), "must be 8 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_named_inputs_return_400(predict, body, message):
    response = predict(body)
    assert response.status_code == 400
    assert message in response.json["error"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cash": [0, np.nan]}, "finite"),
        ({"cash": [-np.inf, 0]}, "finite"),
        ({"weekday": 0}, "from 1 to 7, received 0"),
        ({"weekday": 8}, "from 1 to 7, received 8"),
        (
            {"action_mask": [1, 0.5, 0]},
            "Element 1 of action_mask in row 0 must be an integer from 0 to 1",
        ),
    ],
)
def test_invalid_value_returns_400_in_both_signatures(predict, values, message):
    row = ROWS[0] | values
    for response in map(predict, [{"instances": [row]}, make_bytes_request(row)]):
        assert response.status_code == 400
        assert message in response.json["error"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cash": [0, np.nan]}, "cash must be finite"),
        ({"cash": [-np.inf, 0]}, "cash must be finite"),
        ({"weekday": 0}, "weekday must be integers from 1 to 7"),
        ({"weekday": 8}, "weekday must be integers from 1 to 7"),
        ({"action_mask": [1, 0.5, 0]}, "action_mask must be integers from 0 to 1"),
    ],
)
def test_graph_itself_rejects_invalid_value(loaded_model, values, message):
    """TF Serving passes any value to the graph."""
    inputs = {name: np.array([value], DTYPES[name]) for name, value in (ROWS[0] | values).items()}
    for arguments in [("serving_default", inputs), ("from_bytes", encode_inputs(inputs))]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            loaded_model.run_signature(*arguments)


def test_graph_rejects_overflow_and_server_returns_400():
    policy = dqn_tf.load_policy(shutil.copytree(CARTPOLE_MODEL.with_name("cartpole"), "run"))
    version_directory = export_network(policy.model, policy.spec)
    observations = np.full((1, 4), 3e38, np.float32)
    with pytest.raises(tf.errors.InvalidArgumentError, match="q_values must be finite"):
        LoadedModel(version_directory).run_signature(
            "serving_default", {"observation": observations}
        )
    response = make_predict_function(version_directory.parent)({"inputs": observations.tolist()})
    assert response.status_code == 400
    assert "q_values must be finite" in response.json["error"]
    with pytest.raises(dqn_tf.InputError, match="q_values must be finite"):
        dqn_tf.load_policy(version_directory).q_values(observations)


def test_numbers_are_parsed_in_any_notation_and_spacing(predict):
    text = b"""{"inputs": {"weekday": [ 7,\n1 ], "action_mask": [[1.0, -0, 0e0], [0, 0, 1E+0]],
        "cash":[\r\n[\t15e-1 , -2.0 ] , [0, 3]]}}"""
    assert predict(text) == predict({"inputs": COLUMNS})


def test_stored_model_rejects_non_finite_values():
    predict = make_predict_function(CARTPOLE_MODEL)
    assert predict({"instances": [[0, 0, 0, 0]]}).status_code == 200
    for value in (np.nan, 1e39):
        assert predict({"instances": [[value, 0, 0, 0]]}).status_code == 400
    instances = [encode_value([np.nan, 0, 0, 0], np.float32)]
    assert predict({"signature_name": "from_bytes", "instances": instances}).status_code == 400
    assert "not finite" in predict({"instances": [[3e38] * 4]}).json["error"]


def test_server_and_graph_reject_out_of_range_state():
    run = shutil.copytree(CARTPOLE_MODEL.with_name("frozenlake"), "run")
    policy = dqn_tf.load_policy(run)
    version_directory = export_network(policy.model, policy.spec)
    predict = make_predict_function(version_directory.parent)
    for state, status in {15: 200, 99: 400, -1: 400}.items():
        body = {"signature_name": "from_bytes", "instances": [encode_value([state], np.int32)]}
        assert predict(body).status_code == status
    with pytest.raises(tf.errors.InvalidArgumentError, match="integers from 0 to 15"):
        LoadedModel(version_directory).run_signature("serving_default", {"observation": [[16]]})
