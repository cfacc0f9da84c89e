"""TF Serving's gRPC API: `PredictionService` and `ModelService`, on its official stubs."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection

from ..errors import InputError
from .limits import MAX_BODY_BYTES, Reservation
from .model_manager import ModelSpec
from .monitoring import RequestRecord
from .proto_tensors import decode_inputs, write_tensor
from .servable import DEFAULT_SIGNATURE
from .service import ModelService
from .status import RequestError, Status, describe_error

# These import TensorFlow, which runtime.backend has to configure first.
from tensorflow_serving.apis import (  # isort: skip
    get_model_metadata_pb2,
    model_service_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2,
    prediction_service_pb2_grpc,
)

# Reflection needs the services' descriptors, which the stubs do not import.
_SERVICE_NAMES = (
    prediction_service_pb2.DESCRIPTOR.services_by_name["PredictionService"].full_name,
    model_service_pb2.DESCRIPTOR.services_by_name["ModelService"].full_name,
    reflection.SERVICE_NAME,
)


def _handle_rpc(
    method: Callable[[_Servicer, Any, RequestRecord], Awaitable[Any]],
) -> Callable[[_Servicer, Any, Any], Awaitable[Any]]:
    """Decorates an RPC method to record each call, and to convert its errors to status codes."""

    @wraps(method)
    async def handle_call(servicer: _Servicer, request: Any, context: Any) -> Any:
        record = RequestRecord("GRPC", method.__name__)
        try:
            if servicer.is_stopping:
                raise RequestError(Status.UNAVAILABLE, "The server is stopping.")
            response = await method(servicer, request, record)
            record.status = Status.OK
            return response
        except Exception as error:
            record.status, message = describe_error(error)
        finally:
            servicer.service.monitor.record_request(record)
        await context.abort(grpc.StatusCode[record.status.name], message)

    return handle_call


class _Servicer(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    def __init__(self, service: ModelService) -> None:
        self.service = service
        self.is_stopping = False

    @_handle_rpc
    async def Predict(self, request: Any, record: RequestRecord) -> Any:
        record.is_prediction = True
        service, model_spec = self.service, _read_model_spec(request)
        servable = service.manager.get_servable(model_spec)
        signature_name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        with Reservation(service.budget) as reservation:
            reservation.resize(byte_count := request.ByteSize())
            decode = partial(decode_inputs, servable, signature_name, request.inputs)
            inputs = await service.run_decoder(byte_count, decode)
            outputs = await service.predict(servable, signature_name, inputs, record, reservation)
        names = list(request.output_filter or outputs)
        if len(outputs.keys() & names) != len(names):
            raise InputError(
                f"output_filter must have distinct names from {list(outputs)}, received"
                f" {names!s:.200}."
            )
        response = predict_pb2.PredictResponse()
        response.model_spec.name = model_spec.name
        response.model_spec.version.value = servable.version
        response.model_spec.signature_name = signature_name
        for name in names:
            write_tensor(outputs[name], response.outputs[name])
        return response

    @_handle_rpc
    async def GetModelMetadata(self, request: Any, _record: RequestRecord) -> Any:
        model_spec = _read_model_spec(request)
        if set(request.metadata_field) != {"signature_def"}:
            fields = list(request.metadata_field)
            raise InputError(f"metadata_field must be ['signature_def'], received {fields!s:.200}.")
        version, signatures = self.service.get_signatures(model_spec)
        response = get_model_metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": model_spec.name, "version": {"value": version}}
        )
        response.metadata["signature_def"].Pack(signatures)
        return response

    @_handle_rpc
    async def GetModelStatus(self, request: Any, _record: RequestRecord) -> Any:
        return self.service.get_status(_read_model_spec(request))

    @_handle_rpc
    async def Classify(self, request: Any, _record: RequestRecord) -> Any:
        raise self.service.make_method_error(_read_model_spec(request), "classify")

    @_handle_rpc
    async def Regress(self, request: Any, _record: RequestRecord) -> Any:
        raise self.service.make_method_error(_read_model_spec(request), "regress")

    @_handle_rpc
    async def MultiInference(self, _request: Any, _record: RequestRecord) -> Any:
        raise InputError(
            "The model has only predict signatures, received a MultiInference request."
        )

    @_handle_rpc
    async def HandleReloadConfigRequest(self, _request: Any, _record: RequestRecord) -> Any:
        raise RequestError(Status.UNIMPLEMENTED, "Clients cannot reconfigure this server.")


def _read_model_spec(request: Any) -> ModelSpec:
    message = request.model_spec
    if not message.name:
        raise InputError("The request must have a model_spec with a name.")
    return ModelSpec(
        message.name,
        message.version.value if message.HasField("version") else None,
        message.version_label if message.HasField("version_label") else None,
    )


class GrpcServer:
    """Answers RPCs from `service`. Create it on the event loop that runs it."""

    def __init__(self, service: ModelService) -> None:
        options = {
            "grpc.max_receive_message_length": MAX_BODY_BYTES,
            "grpc.so_reuseport": 0,  # By default, a second server would silently share the port.
        }
        self._server = server = grpc.aio.server(options=list(options.items()))
        self._servicer = servicer = _Servicer(service)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(servicer, server)
        # Without reflection, grpcurl needs the .proto files of TF Serving and of TensorFlow.
        reflection.enable_server_reflection(_SERVICE_NAMES, server)

    async def start(self, address: str) -> None:
        """Raises `InputError` if `address` is unavailable."""
        try:
            self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise InputError(f"Cannot listen on {address}. Choose another `grpc_port`.") from error
        await self._server.start()

    async def stop(self, lame_duck_seconds: float, timeout_seconds: float) -> None:
        """Refuses new calls, and waits up to `timeout_seconds` for those in flight."""
        # A call that arrives while gRPC stops ends as CANCELLED, which clients do not retry.
        self._servicer.is_stopping = True
        await asyncio.sleep(lame_duck_seconds)
        await self._server.stop(timeout_seconds)
