"""Identifies an environment that comes from a factory, and therefore has no name."""

import hashlib
import logging
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

_MAX_DEPTH = 6  # also terminates reference cycles
_SCALAR_TYPES = (type(None), int, float, complex, str, bytes, range, np.generic)
_IGNORED_NAMES = frozenset(
    {
        "render_mode",
        "spec",  # described separately
        "_cached_spec",
        "_ezpickle_args",  # positional, so `render_mode` cannot be removed from it
        "_np_random",
        "_np_random_seed",
    }
)


def describe_env(env: gymnasium.Env[Any, Any]) -> set[str]:
    """Returns one entry per class, Gymnasium id and attribute of a new `env` and its wrappers."""
    entries = set()
    for index, layer in enumerate(_iterate_layers(env)):
        entries.add(f"{index}: {_get_qualified_name(type(layer))}")
        for name, value in vars(layer).items():
            if name not in _IGNORED_NAMES and value is not getattr(layer, "env", layer):
                entries.add(f"{index}.{name}: {_get_qualified_name(type(value))}")
                entries.add(f"{index}.{name} = {_describe_value(value, _MAX_DEPTH)}")
    if spec := env.unwrapped.spec:
        entries.add(f"id = {spec.id}")
        entries.add(f"kwargs = {_describe_value(spec.kwargs, _MAX_DEPTH)}")
    return entries


def compute_fingerprint(*descriptions: set[str]) -> str:
    """Returns 8 hex digits for the `describe_env` results of instances from one factory.

    Entries that differ between the instances, such as timestamps and unseeded random values,
    are not part of the environment's identity.
    """
    return _hash("\n".join(sorted(set.intersection(*descriptions))).encode())[:8]


def _iterate_layers(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    while isinstance(env, gymnasium.Wrapper):
        if not isinstance(env, OrderEnforcing | PassiveEnvChecker):  # They only validate.
            yield env
        env = env.env
    yield env


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _get_qualified_name(definition: type | FunctionType) -> str:
    module_name = definition.__module__
    if module_name in ("__main__", "__mp_main__"):
        # A script's class has the same name whether the script is run or imported.
        module = sys.modules[module_name]
        script_name = PurePath(getattr(module, "__file__", None) or "__main__").stem
        module_name = getattr(module.__spec__, "name", script_name)
    return f"{module_name}.{definition.__qualname__}"


def _describe_value(value: Any, depth: int) -> str:
    """Returns text that depends on no memory address, hash seed or installation directory."""
    describe = partial(_describe_value, depth=depth - 1)
    if isinstance(value, str | PurePath) and PurePath(value).is_absolute():
        return repr(PurePath(value).name)
    if isinstance(value, (*_SCALAR_TYPES, PurePath, Enum)):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, type):
        return _get_qualified_name(value)
    if depth == 0 or isinstance(value, ModuleType | logging.Logger):
        return type(value).__name__
    parts: list[Any]
    match value:
        case np.ndarray():
            content = value.tolist() if value.dtype.hasobject else _hash(value.tobytes())
            parts = [value.shape, str(value.dtype), content]
        case Mapping():
            items = (item for item in value.items() if item[0] not in _IGNORED_NAMES)
            parts = sorted(f"{describe(key)}: {describe(item)}" for key, item in items)
        case Set():
            parts = sorted(map(describe, value))
        case list() | tuple() | deque():
            parts = list(value)
        case partial():
            parts = [value.func, value.args, value.keywords]
        case FunctionType():
            parts = [value.__code__, value.__defaults__]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # The cell is empty.
                    parts.append(cell.cell_contents)
        case CodeType():
            parts = [value.co_code, value.co_consts, value.co_names]
        case gymnasium.Env() | gymnasium.Space():
            parts = [vars(value)]
        case _ if is_dataclass(value):
            parts = [getattr(value, field.name, None) for field in fields(value)]
        case _:
            # An arbitrary object may refer to process-wide state, so references are not followed.
            attributes = getattr(value, "__dict__", {}).items()
            parts = [{key: item for key, item in attributes if isinstance(item, _SCALAR_TYPES)}]
    return _hash(f"{_get_qualified_name(type(value))}({','.join(map(describe, parts))})".encode())
