"""TF Serving's REST API, as an ASGI application.

It uses no framework: the API is one URL pattern, and a framework would cost more than the rest of
a request's handling.
"""

import asyncio
import re
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict

from ..errors import InputError
from .json_tensors import decode_request, encode_response
from .limits import MAX_BODY_BYTES, Reservation
from .model_manager import ModelSpec
from .monitoring import METRICS_CONTENT_TYPE, RequestRecord
from .service import ModelService
from .status import RequestError, Status, describe_error

type _Message = dict[str, Any]
type _Receive = Callable[[], Awaitable[_Message]]

METRICS_PATH = "/monitoring/prometheus/metrics"
BODY_TIMEOUT_SECONDS = 30.0
_MODEL_PATH = re.compile(
    r"/v1/models/(?P<name>[^/]+?)(/versions/(?P<version>\d{1,19})|/labels/(?P<label>[^/:]+))?"
    r"(?P<suffix>|/metadata|:predict|:classify|:regress)",
    re.IGNORECASE | re.ASCII,
)
_convert_message = partial(
    MessageToDict, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
)


class RestApplication:
    """Answers HTTP requests from `service`."""

    def __init__(self, service: ModelService) -> None:
        self._service = service

    async def __call__(
        self, scope: _Message, receive: _Receive, send: Callable[[_Message], Awaitable[None]]
    ) -> None:
        # The raw path is percent-encoded, so it cannot add a line to the log.
        record = RequestRecord("REST", f"{scope['method']} {scope['raw_path'].decode()}")
        content_type = b"application/json"
        try:
            if scope["path"] == METRICS_PATH:
                body = self._service.monitor.format_metrics()
                content_type = METRICS_CONTENT_TYPE.encode()
            else:
                body = await self._route_request(scope, receive, record)
            record.status = Status.OK
        except Exception as error:
            record.status, message = describe_error(error)
            body = msgspec.json.encode({"error": message})
        finally:
            self._service.monitor.record_request(record)
        headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
        status_code = record.status.http_code
        await send({"type": "http.response.start", "status": status_code, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _route_request(
        self, scope: _Message, receive: _Receive, record: RequestRecord
    ) -> bytes:
        if match := _MODEL_PATH.fullmatch(scope["path"]):
            version = int(match["version"]) if match["version"] else None
            model_spec = ModelSpec(match["name"], version, match["label"])
            match scope["method"], match["suffix"].lower():
                case "POST", ":predict":
                    record.is_prediction = True
                    with Reservation(self._service.budget) as reservation:
                        body = await self._read_body(scope, receive, reservation)
                        return await self._predict(model_spec, body, record, reservation)
                case "POST", ":classify" | ":regress" as suffix:
                    raise self._service.make_method_error(model_spec, suffix[1:])
                case "GET" | "HEAD", "":
                    status = self._service.get_status(model_spec)
                    return msgspec.json.encode(_convert_message(status))
                case "GET" | "HEAD", "/metadata":
                    return self._format_metadata(model_spec)
        is_api_path = scope["path"].lower().startswith("/v1/")
        raise RequestError(
            Status.INVALID_ARGUMENT if is_api_path else Status.NOT_FOUND,
            f"Malformed request: {record.target:.200}. Expected GET /v1/models/NAME, GET"
            " /v1/models/NAME/metadata or POST /v1/models/NAME:predict.",
        )

    async def _read_body(
        self, scope: _Message, receive: _Receive, reservation: Reservation
    ) -> bytes:
        chunks, byte_count, has_more = [], 0, True
        try:
            # A stalled upload must not hold its reservation forever.
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                while has_more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise RequestError(Status.CANCELLED, "The client disconnected.")
                    byte_count += len(message["body"])
                    reservation.resize(byte_count)
                    chunks.append(message["body"])
                    has_more = message["more_body"]
        except TimeoutError as error:
            text = f"The request body did not arrive within {BODY_TIMEOUT_SECONDS:g} seconds."
            raise RequestError(Status.DEADLINE_EXCEEDED, text) from error
        body = b"".join(chunks)
        if (b"content-encoding", b"gzip") in scope["headers"]:
            body = await self._service.run_decoder(MAX_BODY_BYTES, partial(_decompress, body))
            reservation.resize(len(body))
        return body

    async def _predict(
        self, model_spec: ModelSpec, body: bytes, record: RequestRecord, reservation: Reservation
    ) -> bytes:
        service = self._service
        servable = service.manager.get_servable(model_spec)
        request = await service.run_decoder(len(body), partial(decode_request, servable, body))
        outputs = await service.predict(
            servable, request.signature_name, request.inputs, record, reservation
        )
        return encode_response(outputs, request.is_row_format)

    def _format_metadata(self, model_spec: ModelSpec) -> bytes:
        version, signatures = self._service.get_signatures(model_spec)
        response = {
            "model_spec": {"name": model_spec.name, "signature_name": "", "version": str(version)},
            "metadata": {"signature_def": _convert_message(signatures)},
        }
        return msgspec.json.encode(response)


def _decompress(data: bytes) -> bytes:
    """Returns the gzip stream's content, of which one byte beyond the limit is enough."""
    decompressor = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    try:
        body = decompressor.decompress(data, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise InputError(f"The request body is not valid gzip: {error}.") from error
    if not decompressor.eof and len(body) <= MAX_BODY_BYTES:
        raise InputError("The request body is not valid gzip: it is truncated.")
    return body
