"""Parses user input into typed, range-checked values."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, DecimalException
from numbers import Integral, Real
from typing import Any

from ..errors import InputError

MAX_COUNT = 10**12
_SUFFIX_MULTIPLIERS = {"k": 10**3, "m": 10**6}


def parse_count(value: object) -> int:
    """Parses `500000`, `500_000`, `500k`, `1.5M` or `1e6`."""
    text = str(value).strip().lower()
    multiplier = _SUFFIX_MULTIPLIERS.get(text[-1:], 1)
    try:
        number = Decimal(text[:-1] if multiplier > 1 else text) * multiplier
        # Clamped, because converting 1e999999 to an int takes minutes. The range check rejects it.
        number = max(Decimal(-2), min(number, Decimal(2**64)))
    except DecimalException as error:
        raise ValueError(value) from error
    if number != number.to_integral_value():
        raise ValueError(value)
    return int(number)


def _parse_float(value: object) -> float:
    number = float(str(value))
    if not math.isfinite(number):
        raise ValueError(value)
    return number


def _parse_bool(value: object) -> bool:
    return bool(("false", "true").index(str(value).strip().lower()))


def _parse_string(value: object) -> str:
    return str(value).strip().strip("\"'").lower()


def _parse_counts(value: object) -> tuple[int, ...]:
    """Parses a list of counts, or text such as `16,32` or `[16, 32]`."""
    items = value if isinstance(value, list | tuple) else re.findall(r"[^][(),\s]+", str(value))
    return tuple(map(parse_count, items))


_PARSERS = {
    int: parse_count,
    float: _parse_float,
    bool: _parse_bool,
    str: _parse_string,
    tuple: _parse_counts,
}


@dataclass(frozen=True)
class ValueConstraint:
    """The values that one setting or argument may take."""

    type: type
    low: float = 0
    high: float = MAX_COUNT
    choices: Sequence[str] = ()

    def parse(self, name: str, value: object) -> Any:
        """Returns `value` converted to `type`, or raises an `InputError` that names `name`."""
        try:
            parsed: Any = _PARSERS[self.type](value)
        except ValueError:
            pass
        else:
            if self._allows(parsed):
                return parsed
        raise InputError(f"{name} must be {self}, received {value!r}.")

    def _allows(self, value: Any) -> bool:
        if self.type is str:
            return value in self.choices
        return all(self.low <= x <= self.high for x in (value if self.type is tuple else [value]))

    def __str__(self) -> str:
        if self.type is tuple:
            return f"a list of integers from {self.low:,} to {self.high:,}"
        if self.type is bool:
            return "true or false"
        if self.type is str:
            return f"{', '.join(self.choices[:-1])} or {self.choices[-1]}"
        if self.type is int:
            return f"an integer from {self.low:,} to {self.high:,}"
        return f"a number from {self.low:g} to {self.high:g}"


class ClassNamesConstraint:
    """A list of `module:Class` names, or text with commas between them."""

    def parse(self, name: str, value: object) -> tuple[str, ...]:
        """Returns the names with their case, or raises an `InputError` that names `name`."""
        items = re.findall(r"""[^][,\s"']+""", value) if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(
            isinstance(item, str) and re.fullmatch(r"\w+(\.\w+)*:\w+", item) for item in items
        ):
            return tuple(items)
        raise InputError(f"{name} must be {self}, received {value!r}.")

    def __str__(self) -> str:
        return "a list of module:Class names"


class TableConstraint:
    """A table of values that both TOML and JSON store without changing their type."""

    def parse(self, name: str, value: object) -> Any:
        """Returns a copy of `value`, or raises an `InputError` that names the invalid key."""
        if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
            raise InputError(f"{name} must be {self} with string keys, received {value!r}.")
        return {key: self._parse_value(f"{name}.{key}", item) for key, item in value.items()}

    def _parse_value(self, name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return self.parse(name, value)
        if isinstance(value, list):
            return [self._parse_value(name, item) for item in value]
        if isinstance(value, bool | str):
            return value
        if isinstance(value, Real) and math.isfinite(value):  # It may be a NumPy scalar.
            return int(value) if isinstance(value, Integral) else float(value)
        raise InputError(
            f"{name} must be a finite number, boolean, string, list or table, received {value!r}."
            " For other values, register the environment with them, or pass a factory function."
        )

    def __str__(self) -> str:
        return "a table"
