"""The outcome of a request, as a gRPC status code and as TF Serving's HTTP status for it."""

import logging
from enum import Enum

from ..errors import InputError

logger = logging.getLogger(__name__)


class Status(Enum):
    """A member has the name of a gRPC status code. Its value is that code and the HTTP status."""

    OK = 0, 200
    CANCELLED = 1, 499
    INVALID_ARGUMENT = 3, 400
    DEADLINE_EXCEEDED = 4, 504
    NOT_FOUND = 5, 404
    RESOURCE_EXHAUSTED = 8, 413  # TF Serving has no limit on a body, so no status for exceeding it.
    FAILED_PRECONDITION = 9, 400
    UNIMPLEMENTED = 12, 501
    INTERNAL = 13, 500
    UNAVAILABLE = 14, 503

    def __init__(self, _grpc_code: int, http_code: int) -> None:
        self.http_code = http_code


class RequestError(Exception):
    """A request failed with `status`. An `InputError` stands for `INVALID_ARGUMENT`."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def describe_error(error: Exception) -> tuple[Status, str]:
    """Returns the status and the message for the client. Logs an unexpected error instead."""
    if isinstance(error, RequestError):
        return error.status, str(error)
    if isinstance(error, InputError):
        return Status.INVALID_ARGUMENT, str(error)
    logger.error("A request failed unexpectedly.", exc_info=error)
    return Status.INTERNAL, "Internal error. The server's log has the cause."
