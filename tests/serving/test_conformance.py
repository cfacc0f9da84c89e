"""TF Serving's REST and gRPC APIs, as its documentation and source define them.

These tests know a server only by its addresses. To run them against a real TF Serving that serves
savedmodels/pong as "pong", set DQN_TF_SERVING_REST and DQN_TF_SERVING_GRPC to its HOST:PORT. If its
version 1 has a label, also set DQN_TF_SERVING_LABEL.
"""

import base64
import gzip
import json
import os
import re

import grpc
import numpy as np
import pytest

import dqn_tf
from dqn_tf.runtime.backend import tf
from serving_helpers import (
    TIMEOUT_SECONDS,
    ServerAddresses,
    make_predict_request,
    make_shape,
    post_prediction,
    send_request,
    serve_in_thread,
)

from tensorflow_serving.apis import (  # isort: skip
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2_grpc,
    regression_pb2,
)

pytestmark = pytest.mark.slow

Code = grpc.StatusCode
IS_EXTERNAL = "DQN_TF_SERVING_REST" in os.environ
LABEL = os.environ.get("DQN_TF_SERVING_LABEL") if IS_EXTERNAL else "stable"
requires_label = pytest.mark.skipif(not LABEL, reason="requires DQN_TF_SERVING_LABEL")

OBSERVATIONS = np.random.default_rng(0).integers(256, size=(2, 84, 84, 4), dtype=np.uint8)
LISTS = OBSERVATIONS.tolist()
BYTES = [observation.tobytes() for observation in OBSERVATIONS]
ENCODED = [{"b64": base64.b64encode(data).decode()} for data in BYTES]
VALID_BODY = {"signature_name": "from_bytes", "instances": ENCODED}
VALID_INPUTS = {"observation": OBSERVATIONS}
SHAPE = make_shape(*OBSERVATIONS.shape)


@pytest.fixture(scope="module")
def server(pong_model):
    if IS_EXTERNAL:
        yield ServerAddresses(
            *(os.environ[f"DQN_TF_SERVING_{x}"] for x in ("REST", "GRPC")), "pong"
        )
        return
    with serve_in_thread(pong_model, labels={LABEL: 1}) as addresses:
        yield addresses


@pytest.fixture(scope="module")
def url(server):
    return server.rest_url


@pytest.fixture(scope="module")
def call_rpc(server):
    """Returns a function that calls a method of either service by its name."""
    with grpc.insecure_channel(server.grpc) as channel:
        methods = vars(prediction_service_pb2_grpc.PredictionServiceStub(channel))
        methods |= vars(model_service_pb2_grpc.ModelServiceStub(channel))
        yield lambda method, request: methods[method](request, timeout=TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def expected_q_values(pong_model):
    return dqn_tf.load_policy(pong_model).q_values(OBSERVATIONS)


def assert_outputs_match(outputs, expected_q_values):
    assert outputs.keys() == {"action", "q_values"}
    np.testing.assert_allclose(outputs["q_values"], expected_q_values, atol=1e-3)
    assert list(outputs["action"]) == expected_q_values.argmax(axis=1).tolist()


def assert_json_error(response, status):
    assert (response.status, list(response.json())) == (status, ["error"])
    assert response.headers["Content-Type"] == "application/json"


def get_error_code(call_rpc, method, request):
    with pytest.raises(grpc.RpcError) as error:
        call_rpc(method, request)
    return error.value.code()


@pytest.mark.parametrize("suffix", ["", "/versions/1"])
def test_rest_status_reports_available_version(url, suffix):
    status = {"error_code": "OK", "error_message": ""}
    assert send_request("GET", url + suffix).json() == {
        "model_version_status": [{"version": "1", "state": "AVAILABLE", "status": status}]
    }


@pytest.mark.parametrize("suffix", ["", "/versions/1"])
def test_rest_metadata_describes_signatures(url, suffix):
    response = send_request("GET", f"{url}{suffix}/metadata").json()
    assert response["model_spec"] == {"name": "pong", "signature_name": "", "version": "1"}
    signature = response["metadata"]["signature_def"]["signature_def"]["serving_default"]
    observation = signature["inputs"]["observation"]
    assert observation["dtype"] == "DT_UINT8"
    assert [dim["size"] for dim in observation["tensor_shape"]["dim"]] == ["-1", "84", "84", "4"]
    assert signature["method_name"] == "tensorflow/serving/predict"


VALID_BODIES = {
    "plain rows": {"instances": LISTS},
    "named rows": {"instances": [{"observation": row} for row in LISTS]},
    "plain column": {"inputs": LISTS},
    "named column": {"inputs": {"observation": LISTS}, "signature_name": "serving_default"},
    "empty signature name": {"inputs": LISTS, "signature_name": ""},
    "unknown top-level key": {"inputs": LISTS, "comment": {}},
    "unknown column": {"inputs": {"observation": LISTS, "other": [0]}},
    "base64 rows": VALID_BODY,
    "named base64 rows": VALID_BODY | {"instances": [{"observation_bytes": x} for x in ENCODED]},
    "base64 column": {"inputs": ENCODED, "signature_name": "from_bytes"},
    "named base64 column": {
        "inputs": {"observation_bytes": ENCODED},
        "signature_name": "from_bytes",
    },
}


@pytest.mark.parametrize("case", VALID_BODIES)
def test_rest_predict_replies_in_format_of_request(url, expected_q_values, case):
    response = post_prediction(url, VALID_BODIES[case])
    assert response.headers["Content-Type"] == "application/json"
    ((key, outputs),) = response.json().items()
    assert key == ("predictions" if "instances" in VALID_BODIES[case] else "outputs")
    if key == "predictions":
        outputs = {name: [row[name] for row in outputs] for name in outputs[0]}
    assert_outputs_match(outputs, expected_q_values)


@pytest.mark.parametrize(
    ("key", "reply_key"), [("instances", "predictions"), ("inputs", "outputs")]
)
def test_rest_single_output_is_unnamed(url, key, reply_key):
    (text,) = post_prediction(url, {"signature_name": "describe", key: [""]}).json()[reply_key]
    assert json.loads(text)["game"]["name"] == "pong"


def test_rest_base64_needs_no_padding(url):
    body = {"signature_name": "describe", "instances": [{"b64": "YQ"}, {"b64": "YQ=="}]}
    assert len(post_prediction(url, body).json()["predictions"]) == 2


def test_rest_body_may_be_gzip(url):
    body = gzip.compress(json.dumps(VALID_BODY).encode())
    response = post_prediction(url, body, {"Content-Encoding": "gzip"})
    assert len(response.json()["predictions"]) == 2


def test_rest_path_ignores_case_except_in_name(url):
    assert post_prediction(url.replace("/v1/models", "/V1/Models"), VALID_BODY).status == 200
    assert_json_error(post_prediction(url.replace("pong", "PONG"), VALID_BODY), 404)


INVALID_BODIES = {
    "empty": b"",
    "truncated": b'{"instances": [',
    "not UTF-8": b"\xff\xfe\xfd",
    "trailing text": json.dumps(VALID_BODY).encode() + b" x",
    "not an object": [],
    "no format": {},
    "both formats": {"instances": LISTS, "inputs": LISTS},
    "both formats with null": VALID_BODY | {"inputs": None},
    "no rows": {"instances": []},
    "rows not a list": {"instances": {"observation": LISTS}},
    "unknown signature": {"instances": LISTS, "signature_name": "absent"},
    "numeric signature": {"instances": LISTS, "signature_name": 1},
    "null signature": {"instances": LISTS, "signature_name": None},
    "wrong size": {"instances": [[1, 2, 3]]},
    "ragged": {"instances": [LISTS[0], LISTS[0][1:]]},
    "floats for integers": {"instances": OBSERVATIONS[:1].astype(float).tolist()},
    "booleans for integers": {"instances": (OBSERVATIONS[:1] > 9).tolist()},
    "base64 for integers": {"instances": ENCODED},
    "named then plain": {"instances": [{"observation": LISTS[0]}, LISTS[1]]},
    "plain then named": {"instances": [LISTS[0], {"observation": LISTS[1]}]},
    "unknown key in row": {"instances": [{"observation": LISTS[0], "other": 0}]},
    "missing column": {"inputs": {"other": LISTS}},
    "wrong byte count": VALID_BODY | {"instances": [{"b64": "AAAA"}]},
    "invalid base64": VALID_BODY | {"instances": [{"b64": "!" + ENCODED[0]["b64"]}]},
    "key beside b64": VALID_BODY | {"instances": [ENCODED[0] | {"other": 0}]},
    "number for string": VALID_BODY | {"instances": [3]},
}


@pytest.mark.parametrize("case", INVALID_BODIES)
def test_rest_invalid_body_returns_400_and_server_continues(url, case):
    assert_json_error(post_prediction(url, INVALID_BODIES[case]), 400)
    assert post_prediction(url, VALID_BODY).status == 200


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/models/absent:predict", 404),
        ("POST", "/v1/models/pong/versions/999:predict", 404),
        ("POST", "/v1/models/pong/labels/absent:predict", 400),
        ("POST", "/v1/models/pong/versions/one:predict", 400),
        ("POST", "/v1/models/pong:classify", 400),
        ("POST", "/v1/models/pong:regress", 400),
        ("POST", "/v1/models/pong:explain", 400),
        ("POST", "/v1/models/pong", 400),
        ("GET", "/v1/models/absent", 404),
        ("GET", "/v1/models/absent/metadata", 404),
        ("GET", "/v1/models/pong/versions/999", 404),
        ("GET", "/v1/models/pong/versions/999/metadata", 404),
        ("GET", "/v1/models/pong/other", 400),
        ("GET", "/v1/models/pong:predict", 400),
        ("GET", "/v1/models", 400),
        ("DELETE", "/v1/models/pong", 400),
    ],
)
def test_rest_invalid_url_returns_status(server, method, path, status):
    body = VALID_BODY if method == "POST" else None
    assert_json_error(send_request(method, f"http://{server.rest}{path}", body), status)


def test_rest_path_outside_api_returns_404(server):
    assert send_request("GET", f"http://{server.rest}/other").status == 404


def test_rest_request_has_at_most_4096_rows(url):
    """A real server needs dqn_tf/serving/batching.config for this."""
    responses = [
        post_prediction(url, {"signature_name": "describe", "instances": [""] * row_count})
        for row_count in (257, 4096, 4097)
    ]
    assert [response.status for response in responses] == [200, 200, 400]


@requires_label
def test_label_selects_version(url, call_rpc):
    assert post_prediction(f"{url}/labels/{LABEL}", VALID_BODY).status == 200
    metadata = send_request("GET", f"{url}/labels/{LABEL}/metadata").json()
    assert metadata["model_spec"]["version"] == "1"
    response = call_rpc("Predict", make_predict_request("pong", VALID_INPUTS, version_label=LABEL))
    assert response.model_spec.version.value == 1


def test_metrics_count_requests(server):
    """A real server needs dqn_tf/serving/monitoring.config for this."""

    def read_values():
        text = send_request("GET", f"http://{server.rest}/monitoring/prometheus/metrics").data
        patterns = [
            r'request_count\{model_name="pong",status="OK"\}',
            r'request_count\{model_name="pong",status="INVALID_ARGUMENT"\}',
            r'request_latency_count\{(?=.*API="predict")(?=.*entrypoint="REST").*\}',
        ]
        return np.array(
            [re.search(rf"(?m)^:tensorflow:serving:{x} (\S+)", text.decode())[1] for x in patterns],
            float,
        )

    def send_requests():
        for body in (VALID_BODY, VALID_BODY, {}):
            post_prediction(server.rest_url, body)

    send_requests()  # A series may not exist before its first request.
    previous_values = read_values()
    send_requests()
    assert (read_values() - previous_values).tolist() == [2, 1, 2]


VALID_REQUESTS = {
    "tensor_content": (VALID_INPUTS, {}),
    "int_val": (
        {
            "observation": {
                "dtype": "DT_UINT8",
                "tensor_shape": SHAPE,
                "int_val": list(b"".join(BYTES)),
            }
        },
        {"version": {"value": 1}},
    ),
    "string_val": ({"observation_bytes": BYTES}, {"signature_name": "from_bytes"}),
}


@pytest.mark.parametrize("case", VALID_REQUESTS)
def test_grpc_predict_fills_repeated_fields(call_rpc, expected_q_values, case):
    inputs, model_spec = VALID_REQUESTS[case]
    response = call_rpc("Predict", make_predict_request("pong", inputs, **model_spec))
    assert (response.model_spec.name, response.model_spec.version.value) == ("pong", 1)
    assert response.model_spec.signature_name == model_spec.get("signature_name", "serving_default")
    outputs = {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}
    assert_outputs_match(outputs, expected_q_values)
    assert len(response.outputs["q_values"].float_val) == expected_q_values.size
    assert len(response.outputs["action"].int_val) == len(OBSERVATIONS)


def test_grpc_output_filter_selects_outputs(call_rpc):
    response = call_rpc("Predict", make_predict_request("pong", VALID_INPUTS, ["action"]))
    assert list(response.outputs) == ["action"]


TRUNCATED_TENSOR = {"dtype": "DT_UINT8", "tensor_shape": SHAPE, "tensor_content": BYTES[0]}
INVALID_REQUESTS = {
    "unknown model": ({"name": "absent"}, Code.NOT_FOUND),
    "unknown version": ({"version": {"value": 999}}, Code.NOT_FOUND),
    "unknown label": ({"version_label": "absent"}, Code.INVALID_ARGUMENT),
    "unknown signature": ({"signature_name": "absent"}, Code.FAILED_PRECONDITION),
    "no name": ({"name": ""}, Code.INVALID_ARGUMENT),
    "no input": ({"inputs": {}}, Code.INVALID_ARGUMENT),
    "unknown input": ({"inputs": {"other": OBSERVATIONS}}, Code.INVALID_ARGUMENT),
    "extra input": ({"inputs": VALID_INPUTS | {"other": OBSERVATIONS}}, Code.INVALID_ARGUMENT),
    "wrong dtype": ({"inputs": {"observation": np.float32(OBSERVATIONS)}}, Code.INVALID_ARGUMENT),
    "wrong size": ({"inputs": {"observation": OBSERVATIONS[:, 1:]}}, Code.INVALID_ARGUMENT),
    "truncated content": ({"inputs": {"observation": TRUNCATED_TENSOR}}, Code.INVALID_ARGUMENT),
    "unknown output": ({"output_filter": ["other"]}, Code.INVALID_ARGUMENT),
    "repeated output": ({"output_filter": ["action", "action"]}, Code.INVALID_ARGUMENT),
}


@pytest.mark.parametrize("case", INVALID_REQUESTS)
def test_grpc_invalid_prediction_returns_code(call_rpc, case):
    overrides, code = INVALID_REQUESTS[case]
    request = make_predict_request(**{"name": "pong", "inputs": VALID_INPUTS} | overrides)
    assert get_error_code(call_rpc, "Predict", request) == code


def test_grpc_status_reports_available_version(call_rpc):
    make_request = get_model_status_pb2.GetModelStatusRequest
    response = call_rpc("GetModelStatus", make_request(model_spec={"name": "pong"}))
    (status,) = response.model_version_status
    assert (status.version, status.state, status.status.error_code) == (1, status.AVAILABLE, 0)
    for model_spec, code in [
        ({"name": "absent"}, Code.NOT_FOUND),
        ({"name": "pong", "version": {"value": 999}}, Code.NOT_FOUND),
        (None, Code.INVALID_ARGUMENT),
    ]:
        assert (
            get_error_code(call_rpc, "GetModelStatus", make_request(model_spec=model_spec)) == code
        )


def test_grpc_metadata_describes_signatures(call_rpc):
    def make_request(*fields):
        return get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec={"name": "pong"}, metadata_field=fields
        )

    response = call_rpc("GetModelMetadata", make_request("signature_def"))
    assert (response.model_spec.name, response.model_spec.version.value) == ("pong", 1)
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def) == {"serving_default", "from_bytes", "describe"}
    for request in (make_request(), make_request("other")):
        assert get_error_code(call_rpc, "GetModelMetadata", request) == Code.INVALID_ARGUMENT


def test_grpc_classify_and_regress_are_invalid(call_rpc):
    fields = {"model_spec": {"name": "pong"}, "input": {"example_list": {"examples": [{}]}}}
    for method, request in [
        ("Classify", classification_pb2.ClassificationRequest(**fields)),
        ("Regress", regression_pb2.RegressionRequest(**fields)),
    ]:
        assert get_error_code(call_rpc, method, request) == Code.INVALID_ARGUMENT


def test_remote_policy_matches_local_policy(server, pong_model, expected_q_values):
    order = np.arange(140) % 7 % 2  # The request is large enough to be split.
    for url in (server.rest_url, f"{server.grpc_url}/versions/1"):
        assert dqn_tf.info(url).origin == dqn_tf.info(pong_model).origin
        q_values = dqn_tf.load_policy(url).q_values(OBSERVATIONS[order])
        np.testing.assert_allclose(q_values, expected_q_values[order], atol=1e-3)
