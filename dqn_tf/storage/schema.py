"""The stored key of every record, as a literal.

A record has format version 2 only if it needs it, so that older releases read all others.
Decoders raise `ValueError` for any value that the matching encoder could not have written.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from ..config.settings import parse_setting
from ..envs.spaces import ObservationPart
from ..envs.spec import MAX_FRAME_VALUES, MAX_STATES, SIDE_PIXELS, EnvironmentSpec
from ..errors import InputError

FORMAT_VERSION = 2  # the newest that this release reads
_REQUIRED: Any = object()

type Record = dict[str, Any]


def parse_record(text: str | bytes) -> Record:
    """Parses a JSON object."""
    try:
        record = json.loads(text)
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error
    if not isinstance(record, dict):
        raise ValueError(f"expected a JSON object, received {type(record).__name__}")
    return record


def get_field(
    record: Mapping[str, Any], key: str, value_type: Any, default: Any = _REQUIRED
) -> Any:
    """Returns `record[key]`, which must be a `value_type`, or `default` if the key is absent."""
    value = record.get(key, default)
    if value is _REQUIRED:
        raise ValueError(f"the key {key!r} is missing")
    if not isinstance(value, value_type):
        expected = getattr(value_type, "__name__", value_type)
        raise ValueError(f"{key}: expected {expected}, received {type(value).__name__}")
    return value


def get_list(
    record: Mapping[str, Any], key: str, item_type: Any, default: Any = _REQUIRED
) -> list[Any]:
    """Returns `record[key]`, which must be a list of `item_type`."""
    items = get_field(record, key, list, default)
    return [get_field({key: item}, key, item_type) for item in items]


def get_setting(
    record: Mapping[str, Any], key: str, setting_key: str, default: Any = _REQUIRED
) -> Any:
    """Returns `record[key]`, which must be a valid value of the setting `setting_key`."""
    try:
        return parse_setting(setting_key, get_field(record, key, object, default))
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from error


def check_format_version(record: Mapping[str, Any], source: object) -> None:
    """Raises `InputError` if `source` was written in a newer format than this release reads."""
    if (version := get_field(record, "format_version", int)) > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this dqn-tf reads up to {FORMAT_VERSION}."
            " Upgrade dqn-tf."
        )


def get_format_version(spec: EnvironmentSpec) -> int:
    """Returns the lowest format version that can describe `spec`."""
    has_vector_actions = spec.action_values.ndim > 1
    return 2 if spec.parts or spec.options or spec.single_instance or has_vector_actions else 1


def encode_env_spec(spec: EnvironmentSpec) -> Record:
    """Returns the record that runs and models store under `game`."""
    optional_fields = {
        "fingerprint": spec.fingerprint,
        "parts": list(map(_encode_part, spec.parts)),
        "skipped_parts": list(spec.skipped_parts),
        "has_action_mask": spec.has_action_mask,
        "action_mask_path": list(spec.action_mask_path),
        "observation_kind": spec.parts and spec.observation_kind,
        "single_instance": spec.single_instance,
        "kwargs": dict(spec.kwargs),
        "wrappers": list(spec.wrappers),
        "full_action_space": spec.full_action_space,
    }
    ale_options = {"mode": spec.mode, "difficulty": spec.difficulty}
    return {
        "name": spec.name,
        "kind": spec.kind,
        "frame_shape": list(spec.frame_shape),
        "action_meanings": list(spec.action_meanings),
        "stacked_frames": spec.stacked_frames,
        "frames_per_step": spec.frames_per_step,
        "screen": spec.screen,
        "state_count": spec.state_count,
        **{key: value for key, value in optional_fields.items() if value},
        **{key: value for key, value in ale_options.items() if value != -1},
    }


def decode_env_spec(record: Mapping[str, Any]) -> EnvironmentSpec:
    """The inverse of `encode_env_spec`."""
    spec = EnvironmentSpec(
        name=get_field(record, "name", str),
        kind=get_field(record, "kind", str),
        frame_shape=tuple(get_list(record, "frame_shape", int)),
        action_meanings=tuple(get_list(record, "action_meanings", str)),
        stacked_frames=get_setting(record, "stacked_frames", "env.stacked_frames"),
        frames_per_step=get_setting(record, "frames_per_step", "env.frames_per_step"),
        screen=get_setting(record, "screen", "env.screen"),
        state_count=get_field(record, "state_count", int),
        fingerprint=get_field(record, "fingerprint", str, ""),
        parts=tuple(map(_decode_part, get_list(record, "parts", dict, []))),
        skipped_parts=tuple(get_list(record, "skipped_parts", str, [])),
        has_action_mask=get_field(record, "has_action_mask", bool, False),
        action_mask_path=tuple(get_list(record, "action_mask_path", str | int, [])),
        observation_kind=get_setting(record, "observation_kind", "env.observation_kind", "auto"),
        single_instance=get_field(record, "single_instance", bool, False),
        kwargs=get_setting(record, "kwargs", "env.kwargs", {}),
        wrappers=get_setting(record, "wrappers", "env.wrappers", ()),
        mode=get_setting(record, "mode", "env.mode", -1),
        difficulty=get_setting(record, "difficulty", "env.difficulty", -1),
        full_action_space=get_field(record, "full_action_space", bool, False),
    )
    shape = spec.frame_shape
    expected_sides = (SIDE_PIXELS, SIDE_PIXELS) if spec.has_pixels else ()
    if not shape or shape[:-1] != expected_sides or not 0 < math.prod(shape) <= MAX_FRAME_VALUES:
        raise ValueError(f"frame_shape {shape} is invalid for the kind {spec.kind!r}")
    if not 0 <= spec.state_count <= MAX_STATES:
        raise ValueError(f"state_count: expected 0 to {MAX_STATES}, received {spec.state_count}")
    return spec


def _encode_part(part: ObservationPart) -> Record:
    return {
        "name": part.name,
        "path": list(part.path),
        "kind": part.kind,
        "shape": list(part.shape),
        "dtype": part.dtype,
        "starts": list(part.starts),
        "sizes": list(part.sizes),
    }


def _decode_part(record: Mapping[str, Any]) -> ObservationPart:
    return ObservationPart(
        name=get_field(record, "name", str),
        path=tuple(get_list(record, "path", str | int)),
        kind=get_field(record, "kind", str),
        shape=tuple(get_list(record, "shape", int)),
        dtype=get_field(record, "dtype", str),
        starts=tuple(get_list(record, "starts", int)),
        sizes=tuple(get_list(record, "sizes", int)),
    )
