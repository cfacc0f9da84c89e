"""A model whose outputs are thousands of times as large as its inputs."""

import grpc
import numpy as np
import pytest

import dqn_tf
from deployment_helpers import export_network
from dqn_tf.networks.q_network import build_q_network
from dqn_tf.networks.torsos import DenseTorso
from dqn_tf.serving import limits
from serving_helpers import make_predict_request, post_prediction, serve_in_thread

from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub  # isort: skip

pytestmark = pytest.mark.slow

# A row has 10,000 float32 Q-values and an int32 action, so 799 rows fit in 32 MB.
SPEC = dqn_tf.EnvironmentSpec("custom", "vector", (1,), tuple(map(str, range(10_000))))


@pytest.fixture(scope="module")
def model_base(tmp_path_factory):
    network = build_q_network(
        SPEC, DenseTorso(hidden_layer_count=0), initializer="he_normal", seed=0
    )
    return export_network(network, SPEC, tmp_path_factory.mktemp("model")).parent


@pytest.fixture(scope="module")
def server(model_base):
    with serve_in_thread(model_base) as addresses:
        yield addresses


def test_grpc_client_receives_more_than_the_default_4_mb(server, model_base):
    observations = np.random.default_rng(0).normal(size=(256, 1))
    expected = dqn_tf.load_policy(model_base).q_values(observations)
    actual = dqn_tf.load_policy(server.grpc_url).q_values(observations)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_oversized_outputs_are_rejected_with_the_row_limit(server):
    response = post_prediction(server.rest_url, {"instances": [[0]] * 800})
    assert response.status == 413
    assert "at most 799 rows" in response.json()["error"]

    request = make_predict_request(server.name, {"observation": np.zeros((800, 1), np.float32)})
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as error:
        PredictionServiceStub(channel).Predict(request)
    assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "at most 799 rows" in error.value.details()


def test_repeated_descriptions_are_limited(server):
    body = {"signature_name": "describe", "instances": [""] * 1000}
    assert post_prediction(server.rest_url, body).status == 413


def test_outputs_count_towards_the_requests_in_flight(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IN_FLIGHT_BYTES", 100_000)
    responses = [post_prediction(server.rest_url, {"instances": [[0]] * n}) for n in (3, 2, 2)]
    assert [response.status for response in responses] == [503, 200, 200]
