"""The `[search]` table of a study file: the values that each setting may take."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..config.loading import is_kwarg_key, normalize_key
from ..config.parsing import TableConstraint, ValueConstraint
from ..config.settings import parse_setting
from ..errors import InputError

MAX_VALUE_COUNT = 200  # Each choice and bound is validated by creating the environment.
# Trials that differed in these could not be compared, or could not share a worker.
_FIXED_KEYS = ("seed", "steps", "preset", "compute.", "evaluation.")
_RANGE_KEYS = {"min", "max", "log"}
_SIGNIFICANT_DIGITS = 4


@dataclass(frozen=True)
class Choices:
    """A list of values. A sample is an index, because Optuna's categories must be scalars."""

    values: list[Any]

    @property
    def extreme_values(self) -> list[Any]:
        return self.values

    def get_value(self, sample: float) -> Any:
        return self.values[int(sample)]


@dataclass(frozen=True)
class Range:
    """A closed interval. It contains only integers if its bounds are `int`."""

    low: float
    high: float
    is_logarithmic: bool

    @property
    def extreme_values(self) -> list[Any]:
        return [self.low, self.high]

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def get_value(self, sample: float) -> Any:
        if self.is_integer:
            return int(sample)
        return min(max(float(f"{sample:.{_SIGNIFICANT_DIGITS}g}"), self.low), self.high)


type SearchSpace = dict[str, Choices | Range]


def parse_search_space(table: Mapping[str, Any]) -> SearchSpace:
    """Returns the dimension of each setting in `table`, by dotted key."""
    space: SearchSpace = {}
    for key, entry in _find_entries(table):
        if key.startswith(_FIXED_KEYS):
            raise InputError(f"{key} cannot be searched: all trials must have the same value.")
        if key in space:
            raise InputError(f"{key} is given twice.")
        if isinstance(entry, list) and entry:
            space[key] = Choices([_parse_value(key, value) for value in entry])
        else:
            space[key] = _parse_range(key, entry)
    value_count = sum(len(dimension.extreme_values) for dimension in space.values())
    if not 0 < value_count <= MAX_VALUE_COUNT:
        raise InputError(
            f"expected 1 to {MAX_VALUE_COUNT} choices and bounds in total, received {value_count}."
        )
    return space


def _find_entries(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = normalize_key(prefix + name.strip())
        if isinstance(value, Mapping) and _RANGE_KEYS.isdisjoint(map(normalize_key, value)):
            yield from _find_entries(value, f"{key}.")
        else:
            yield key, value


def _parse_range(key: str, entry: Any) -> Range:
    is_table = isinstance(entry, Mapping)
    fields = {normalize_key(name): value for name, value in entry.items()} if is_table else {}
    if fields.keys() | {"log"} != _RANGE_KEYS:
        raise InputError(
            f"{key} must be a list of choices, or a range such as {{min = 1, max = 9, log = true}},"
            f" received {entry!r}."
        )
    low, high = _parse_value(key, fields["min"]), _parse_value(key, fields["max"])
    if not {type(low), type(high)} <= {int, float}:
        raise InputError(f"{key} is not a number, so it needs a list of choices.")
    if low >= high:
        raise InputError(f"{key}: expected min < max, received {low} and {high}.")
    is_logarithmic = ValueConstraint(bool).parse(f"{key}.log", fields.get("log", False))
    if is_logarithmic and low <= 0:
        raise InputError(f"{key}: a logarithmic range needs min > 0, received {low}.")
    return Range(low, high, is_logarithmic)


def _parse_value(key: str, value: Any) -> Any:
    if is_kwarg_key(key):
        table, _, name = key.rpartition(".")
        return TableConstraint().parse(table, {name: value})[name]
    return parse_setting(key, value)
