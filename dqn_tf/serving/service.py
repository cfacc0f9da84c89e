"""What the REST and gRPC transports share: a model's predictions, status and signatures."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..errors import InputError
from ..types import Arrays
from .batching import Batcher
from .limits import MemoryBudget, Reservation
from .model_manager import ModelManager, ModelSpec
from .monitoring import Monitor, RequestRecord
from .servable import BYTES_SIGNATURE, DEFAULT_SIGNATURE, Servable

# These import TensorFlow, which runtime.backend has to configure first.
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2  # isort: skip

_BATCHED_SIGNATURES = (DEFAULT_SIGNATURE, BYTES_SIGNATURE)
_MAX_INLINE_BYTES = 256_000  # Decoding more would delay the event loop by several milliseconds.


class ModelService:
    """Answers requests for `manager`'s model, on one event loop, until `close`."""

    def __init__(self, manager: ModelManager, worker_count: int, log_requests: bool) -> None:
        self.manager = manager
        self.budget = MemoryBudget()
        self.monitor = Monitor(manager, self.budget, log_requests)
        self._batcher = Batcher(worker_count, self.monitor.record_batch)
        # One thread, so that only one large request at a time has temporary copies.
        self._decoding_executor = ThreadPoolExecutor(1)

    async def run_decoder[T](self, byte_count: int, decode: Callable[[], T]) -> T:
        """Returns `decode()`, which runs in another thread if `byte_count` is large."""
        if byte_count <= _MAX_INLINE_BYTES:
            return decode()
        return await asyncio.get_running_loop().run_in_executor(self._decoding_executor, decode)

    async def predict(
        self,
        servable: Servable,
        signature_name: str,
        inputs: Arrays,
        record: RequestRecord,
        reservation: Reservation,
    ) -> Arrays:
        """Returns a signature's outputs for a result of `prepare_inputs`."""
        record.version, record.row_count = servable.version, len(next(iter(inputs.values())))
        if signature_name in _BATCHED_SIGNATURES:
            reservation.add_outputs(record.row_count, servable.prediction_row_bytes)
            return await self._batcher.predict(servable, inputs)
        reservation.add_outputs(record.row_count, servable.description_bytes)
        return await asyncio.to_thread(servable.model.run_signature, signature_name, inputs)

    def get_status(self, model_spec: ModelSpec) -> Any:
        """Returns a `GetModelStatusResponse`."""
        return get_model_status_pb2.GetModelStatusResponse(
            model_version_status=[
                {
                    "version": status.version,
                    "state": "AVAILABLE" if status.is_available else "END",
                    "status": {
                        "error_code": "DATA_LOSS" if status.error_message else "OK",
                        "error_message": status.error_message,
                    },
                }
                for status in self.manager.get_statuses(model_spec)
            ]
        )

    def get_signatures(self, model_spec: ModelSpec) -> tuple[int, Any]:
        """Returns the version's number and its `SignatureDefMap`."""
        servable = self.manager.get_servable(model_spec)
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=servable.model.signatures)
        return servable.version, signatures

    def make_method_error(self, model_spec: ModelSpec, method: str) -> InputError:
        """Returns the error for classification and regression, unless the model is unknown."""
        self.manager.get_servable(model_spec)
        return InputError(f"The model has only predict signatures, received a {method} request.")

    def close(self) -> None:
        self._batcher.close()
        self._decoding_executor.shutdown(cancel_futures=True)


def prepare_inputs(servable: Servable, signature_name: str, inputs: Arrays) -> Arrays:
    """Validates decoded inputs. `from_bytes` becomes arrays, so it shares the same batches."""
    if signature_name in _BATCHED_SIGNATURES:
        return servable.convert_inputs(signature_name, inputs)
    return inputs
