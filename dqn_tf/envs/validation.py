"""Type and range checks for the arguments of the public environment classes."""

import math
from numbers import Integral

from ..errors import InputError


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Raises `InputError` unless `value` is a Python or NumPy integer in [`low`, `high`]."""
    # `int` comes first because this runs on every step, and the check for `Integral` is slower.
    if not (isinstance(value, (int, Integral)) and low <= int(value) <= high):
        expected = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"`{name}` must be an integer {expected}, received {value!r}.")


def check_type(name: str, value: object, expected_type: type) -> None:
    """Raises `InputError` unless `value` is an instance of `expected_type`."""
    if not isinstance(value, expected_type):
        raise InputError(
            f"`{name}` must be of type {expected_type.__name__}, received {type(value).__name__}."
        )
