"""Deploys networks, and runs the results as a user's program would."""

import asyncio
import json
from contextlib import closing, contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from dqn_tf.deploy.graph import write_savedmodel
from dqn_tf.deploy.quantization import convert_to_flatbuffer
from dqn_tf.policies.backends.tflite import dequantize_tensor, quantize_tensor
from dqn_tf.policies.metadata import PolicyMetadata
from dqn_tf.serving.model_manager import ModelManager
from dqn_tf.serving.rest_server import RestApplication
from dqn_tf.serving.service import ModelService


@contextmanager
def disable_subprocesses():
    """Makes `export` and `convert` work in this process, which saves two TensorFlow imports."""

    def call_function(_task, function, *args):
        return function(*args)

    with pytest.MonkeyPatch.context() as monkeypatch:
        for module in ("convert", "verification"):
            monkeypatch.setattr(f"dqn_tf.deploy.{module}.run_in_subprocess", call_function)
        yield


class Response(NamedTuple):
    status_code: int
    json: dict


def make_predict_function(model_base):
    """Returns a function that posts a JSON body to the REST application, without a socket."""
    manager = ModelManager(Path(model_base))
    path = f"/v1/models/{manager.model_name}:predict"
    scope = {"method": "POST", "path": path, "raw_path": path.encode(), "headers": []}

    def post_body(body):
        data, messages = body if isinstance(body, bytes) else json.dumps(body).encode(), []

        async def receive():
            return {"type": "http.request", "body": data, "more_body": False}

        async def send(message):
            messages.append(message)

        async def call_application():
            with closing(ModelService(manager, 1, log_requests=False)) as service:
                await RestApplication(service)(scope, receive, send)

        asyncio.run(call_application())
        return Response(messages[0]["status"], json.loads(messages[1]["body"]))

    return post_body


def make_named_inputs(spec, observation, action_mask):
    """Returns one raw observation's model inputs, independently of the package's packing."""
    if spec.kind != "structured":
        return {"observation": np.array(observation, spec.observation_dtype, ndmin=1)}
    inputs = {
        part.name: np.array(reduce(getitem, part.path, observation), part.dtype)
        for part in spec.parts
    }
    return inputs | ({"action_mask": np.float32(action_mask)} if spec.has_action_mask else {})


def export_network(network, spec, model_base="model"):
    """Returns the version directory of a new SavedModel."""
    version_directory = Path(model_base, "1")
    write_savedmodel(network, PolicyMetadata(spec, "greedy", {}), version_directory)
    return version_directory


def convert_and_run(version_directory, quantize, inputs, is_recurring=None):
    """Returns the outputs of the converted model for `inputs`, and its tensors' details."""
    if is_recurring is None:
        is_recurring = np.zeros(len(next(iter(inputs.values()))), bool)
    flatbuffer = convert_to_flatbuffer(version_directory, quantize, inputs, is_recurring)
    interpreter = Interpreter(model_content=flatbuffer)
    tensors, runner = interpreter.get_tensor_details(), interpreter.get_signature_runner()
    input_details, q_details = runner.get_input_details(), runner.get_output_details()["q_values"]
    outputs = runner(
        **{name: quantize_tensor(x, input_details[name]) for name, x in inputs.items()}
    )
    return outputs | {"q_values": dequantize_tensor(outputs["q_values"], q_details)}, tensors


def count_kernels(tensors, dtype):
    """Returns the number of tensors of `dtype` that have no batch axis, and two or more axes."""
    return sum(
        x["dtype"] == dtype and x["shape_signature"][:1].tolist() > [1] and len(x["shape"]) > 1
        for x in tensors
    )


def compute_relative_error(actual, expected):
    """Returns the RMS error as a fraction of the standard deviation over the batch."""
    return np.sqrt(np.mean(np.square(actual - expected)) / expected.var(axis=0).mean())
