"""Loads settings from presets, TOML files and overrides."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest_names
from ..filesystem import MAX_TEXT_BYTES, read_bytes_limited
from .protocols import PROTOCOLS
from .settings import FIELDS, Settings, build_settings, parse_setting

KWARGS_KEY = "env.kwargs"
_PRESET_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("presets/*.toml"))}


def flatten_keys(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flattens nested tables into dotted, lower-case keys. `env.kwargs` stays one table."""
    flattened: dict[str, Any] = {}
    for name, value in tables.items():
        key = normalize_key(prefix + name.strip())
        if is_kwarg_key(key):
            for kwarg_name in reversed(key.split(".")[2:]):
                value = {kwarg_name: value}
            entries = {KWARGS_KEY: value}
        else:
            entries = flatten_keys(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
        flattened = merge_tables(flattened, entries)
    return flattened


def normalize_key(key: str) -> str:
    """Returns a dotted key in its standard spelling. An entry of `env.kwargs` keeps its own."""
    if is_kwarg_key(key):
        return KWARGS_KEY + key.strip()[len(KWARGS_KEY) :]
    return key.strip().lower().replace("-", "_")


def is_kwarg_key(key: str) -> bool:
    """Returns whether `key` is `env.kwargs` or one of its entries."""
    return f"{key.strip().lower()}.".startswith(f"{KWARGS_KEY}.")


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `base | overrides`, where a table in both is merged in the same way."""
    merged = dict(base)
    for key, value in overrides.items():
        are_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_tables(base[key], value) if are_tables else value
    return merged


def read_config(path: Path) -> dict[str, Any]:
    """Returns the values of a TOML file by dotted key."""
    try:
        return flatten_keys(read_toml(path))
    except RecursionError as error:
        raise InputError(f"{path} has tables nested deeper than any setting.") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Parses a TOML file, or raises `InputError`."""
    data = read_bytes_limited(path, MAX_TEXT_BYTES)
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Strings and counts such as "500k" need quotes.'
        ) from error


def format_config(preset: str, settings: Settings) -> str:
    """Returns `settings` as a TOML config file, with each setting's help text as a comment."""
    lines, current_table = [f"preset = {json.dumps(preset)}"], ""
    for key, value in flatten_keys(asdict(settings)).items():
        if key == KWARGS_KEY:
            lines.append(f"\n{f'[{key}]':<33} # {FIELDS[key].metadata['help']}")
            lines += _format_entries(value)
            continue
        table, _, name = key.rpartition(".")
        if table != current_table:
            lines.append(f"\n[{table}]")
            current_table = table
        lines.append(f"{f'{name} = {_format_value(value)}':<33} # {FIELDS[key].metadata['help']}")
    return "\n".join(lines) + "\n"


def format_overrides(values: Mapping[str, Any]) -> str:
    """Returns values by dotted key as a TOML config file."""
    return "".join(f"{key} = {_format_value(value)}\n" for key, value in values.items())


def _format_entries(table: Mapping[str, Any]) -> list[str]:
    return [f"{_format_value(key)} = {_format_value(value)}" for key, value in table.items()]


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(_format_entries(value))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    # JSON and TOML have the same syntax for numbers, booleans and strings.
    return json.dumps(value, ensure_ascii=False)


def presets() -> dict[str, str]:
    """Lists the presets.

    Returns:
        A one-line description of each preset, by name.
    """
    return {name: read_config(path)["description"] for name, path in _PRESET_FILES.items()}


def parse_preset_name(value: object) -> str:
    """Returns the preset that `value` spells, or raises `InputError`."""
    name = "-".join(str(value).lower().replace("_", " ").split())
    if name not in _PRESET_FILES:
        raise InputError(
            f"There is no preset {value!r}.{suggest_names(name, _PRESET_FILES)}"
            f" The presets are {', '.join(_PRESET_FILES)}."
        )
    return name


def _read_preset(name: str) -> dict[str, Any]:
    """Like a config file, a preset may name the `preset` whose values it overrides."""
    values = read_config(_PRESET_FILES[name])
    base_name = values.pop("preset", None)
    return _read_preset(base_name) | values if base_name else values


def resolve_settings(preset: str, *overrides: Mapping[str, object], game: str = "") -> Settings:
    """Applies `overrides`, by dotted key, to a preset. Later overrides take precedence."""
    entries = _read_preset(preset).items()
    values = {key: value for key, value in entries if not key.startswith(("description", "game."))}
    prefix = f"game.{game}."
    values |= {key.removeprefix(prefix): value for key, value in entries if key.startswith(prefix)}
    user_values = {key: value for override in overrides for key, value in override.items()}
    values |= user_values
    if not parse_setting("replay.enabled", values.get("replay.enabled", True)):
        values["env.count"] = user_values.get("env.count", 1)
        values["replay.sampling"] = user_values.get("replay.sampling", "uniform")
    if "learner.discount" in user_values:  # A given discount applies from the first step.
        values["learner.discount_ramp_steps"] = user_values.get("learner.discount_ramp_steps", 0)
    if parse_setting("network.noisy", values.get("network.noisy", False)):
        values |= {"exploration.start": 0, "exploration.end": 0} | user_values
    settings = build_settings(values)
    # A preset's support covers only clipped rewards, and a user's network has its own head.
    is_clipped = settings.learner.clip_rewards
    has_preset_support = (
        settings.network.head == "categorical" and "network.head" not in user_values
    )
    if has_preset_support and (not is_clipped or settings.network.kind == "custom"):
        scalar_head = {"network.head": "scalar", "network.scale_returns": not is_clipped}
        return build_settings(values | scalar_head | user_values)
    return settings


def get_implied_settings(is_atari: bool, sticky: bool) -> dict[str, object]:
    """Returns the overrides that an environment id implies. The user's take precedence."""
    if sticky:
        probability = PROTOCOLS["sticky"].sticky_action_probability
        return {"env.sticky_action_probability": probability, "evaluation.protocol": "sticky"}
    if is_atari:
        return {}
    return {
        "env.frames_per_step": 1,
        "learner.clip_rewards": False,
        "evaluation.protocol": "greedy",
    }
