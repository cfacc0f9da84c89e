"""The limits that bound the server's memory."""

from typing import Self

from .status import RequestError, Status

MAX_ROW_COUNT = 4_096  # per request; batching.config gives TF Serving the same limit
MAX_BODY_BYTES = 32_000_000
MAX_OUTPUT_BYTES = 32_000_000  # per request, before encoding
MAX_IN_FLIGHT_BYTES = 128_000_000  # over all requests


class MemoryBudget:
    """Counts the bytes of bodies and outputs in flight. Only the event loop's thread may use it."""

    def __init__(self) -> None:
        self.used_bytes = 0


class Reservation:
    """The part of a `MemoryBudget` that one request holds until the `with` block ends."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._byte_count = budget, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.used_bytes -= self._byte_count

    def resize(self, byte_count: int) -> None:
        """Sets the body's size so far. Raises `RequestError` if that exceeds a limit."""
        if byte_count > MAX_BODY_BYTES:
            message = f"The request body exceeds the limit of {MAX_BODY_BYTES:,} bytes."
            raise RequestError(Status.RESOURCE_EXHAUSTED, message)
        self._set_byte_count(byte_count)

    def add_outputs(self, row_count: int, row_bytes: int) -> None:
        """Adds the outputs' size to the body's. Raises `RequestError` if that exceeds a limit."""
        if row_count * row_bytes > MAX_OUTPUT_BYTES:
            raise RequestError(
                Status.RESOURCE_EXHAUSTED,
                f"The outputs of {row_count:,} rows exceed the limit of {MAX_OUTPUT_BYTES:,} bytes."
                f" Send at most {MAX_OUTPUT_BYTES // row_bytes:,} rows in a request.",
            )
        self._set_byte_count(self._byte_count + row_count * row_bytes)

    def _set_byte_count(self, byte_count: int) -> None:
        used_bytes = self._budget.used_bytes + byte_count - self._byte_count
        if used_bytes > MAX_IN_FLIGHT_BYTES:
            message = f"The requests in flight exceed {MAX_IN_FLIGHT_BYTES:,} bytes. Retry later."
            raise RequestError(Status.UNAVAILABLE, message)
        self._budget.used_bytes, self._byte_count = used_bytes, byte_count
