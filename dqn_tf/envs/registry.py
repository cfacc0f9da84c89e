"""Resolves a user's spelling of an environment to a ROM name or a Gymnasium id."""

import re
import unicodedata
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import NamedTuple

import gymnasium
from ale_py import roms

from ..errors import InputError, suggest_names

ALE_MODULE = "ale_py"
_TWO_PLAYER_ROMS = {"combat", "joust", "maze_craze", "warlords"}
# The titles, on cartridges and in papers, that differ from the ROM's name in letters or digits.
_ROM_BY_TITLE = {
    "3-D Tic-Tac-Toe": "tic_tac_toe_3d",
    "Arcade Golf": "miniature_golf",
    "Atari Video Cube": "video_cube",
    "Atlantis II": "atlantis2",
    "Breakaway IV": "breakout",
    "Breakout - Breakaway IV": "breakout",
    "E.T. the Extra-Terrestrial": "et",
    "Fun with Numbers": "basic_math",
    "James Bond 007": "jamesbond",
    "Kool-Aid Man": "koolaid",
    "Maze Craze: A Game of Cops 'n Robbers": "maze_craze",
    "Montezuma's Revenge": "montezuma_revenge",
    "Montezuma's Revenge: Featuring Panama Joe": "montezuma_revenge",
    "Montezuma's Revenge: Starring Panama Joe": "montezuma_revenge",
    "Octopus": "name_this_game",
    "Pitfall II": "pitfall2",
    "Pitfall II: Lost Caverns": "pitfall2",
    "Poker Plus": "casino",
    "Robot Tank": "robotank",
    "Rubik's Cube": "video_cube",
    "SwordQuest: EarthWorld": "earthworld",
    "Tetris 2600": "tetris",
    "Tron: Deadly Discs": "trondead",
    "Up and Down": "up_n_down",
    "Video Olympics": "pong",
}
# Gymnasium's Atari ids, after `normalize_env_name`.
_ATARI_ID_PATTERN = re.compile(
    r"(?:ale/)?(?P<rom>.*?)(?:(?:noframeskip|deterministic)?v(?P<version>[045]))?"
)


class EnvId(NamedTuple):
    """A resolved environment name."""

    name: str  # a ROM name or a Gymnasium id
    is_atari: bool
    sticky: bool = False  # The user's id implies sticky actions.


def games() -> list[str]:
    """Lists the Atari games.

    Returns:
        The sorted names of the single-player ROMs that ale-py includes.
    """
    return sorted(set(roms.get_all_rom_ids()) - _TWO_PLAYER_ROMS)


def get_user_module(env_id: str) -> str | None:
    """Returns the module that Gymnasium imports for an id such as `my_module:MyEnv-v0`."""
    module, colon, _ = env_id.partition(":")
    return module if colon and not _is_rom_title(env_id) else None


def normalize_env_name(name: str) -> str:
    """Returns `name` in lower case, without accents, spaces or punctuation other than "/"."""
    return re.sub(r"[^a-z0-9/]", "", unicodedata.normalize("NFKD", name).lower())


def import_user_module(module: str) -> None:
    """Imports `module` and registers its environments, or raises `InputError`."""
    try:
        import_module(module)
        _load_gymnasium_plugins(module.partition(".")[0])
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"Cannot import the module {module!r}: {error}.") from error


@cache
def _load_gymnasium_plugins(package: str) -> None:
    """Some packages, such as MinAtar, register through an entry point that Gymnasium 1 ignores."""
    if any(_get_package(spec.entry_point) == package for spec in gymnasium.registry.values()):
        return
    for plugin in entry_points(group="gymnasium.envs"):
        if _get_package(plugin.value) == package and callable(register_envs := plugin.load()):
            register_envs()


def _get_package(entry_point: object) -> str:
    name = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    return re.split("[.:]", name)[0]


def resolve_env_id(name: str) -> EnvId:
    """Returns the environment that `name` spells, or raises `InputError` with the closest names."""
    name = name.strip()
    if (module := get_user_module(name)) is not None:
        return _resolve_in_module(module, name.removeprefix(f"{module}:"))
    gymnasium_ids = [env_id for env_id in gymnasium.registry if not _is_registered_by_ale(env_id)]
    if name in gymnasium_ids:
        return EnvId(name, is_atari=False)
    if atari_id := _find_atari_id(name):
        return atari_id
    if env_id := _find_gymnasium_id(name):
        return EnvId(env_id, is_atari=False)
    hint = suggest_names(name, [*games(), *gymnasium_ids])
    hint = hint or suggest_names(_parse_atari_id(name)[0], games())
    raise InputError(
        f"There is no environment {name!r}.{hint} `dqn_tf.games` lists the Atari games."
    )


def _resolve_in_module(module: str, name: str) -> EnvId:
    import_user_module(module)
    env_id = _find_gymnasium_id(name)
    # The prefix only makes Gymnasium import a module, so ALE's ids mean the same with it.
    is_from_ale = _is_registered_by_ale(env_id) if env_id else module == ALE_MODULE
    if is_from_ale and (atari_id := _find_atari_id(name)):
        return atari_id
    if not env_id:
        hint = suggest_names(name, gymnasium.registry)
        raise InputError(f"The module {module} registers no environment {name!r}.{hint}")
    return EnvId(f"{module}:{env_id}", is_atari=False)


@cache
def _get_roms_by_spelling() -> dict[str, str]:
    spellings = {rom: rom for rom in roms.get_all_rom_ids()} | _ROM_BY_TITLE
    return {normalize_env_name(spelling): rom for spelling, rom in spellings.items()}


def _is_rom_title(name: str) -> bool:
    return normalize_env_name(name) in map(normalize_env_name, _ROM_BY_TITLE)


def _is_registered_by_ale(env_id: str) -> bool:
    return ALE_MODULE in str(gymnasium.registry[env_id].entry_point)


def _parse_atari_id(name: str) -> tuple[str, str | None]:
    """Returns the normalised game name, and the version number if there is one."""
    match = _ATARI_ID_PATTERN.fullmatch(normalize_env_name(name))
    assert match  # Every part of the pattern is optional.
    return match["rom"], match["version"]


def _find_atari_id(name: str) -> EnvId | None:
    spelling, version = _parse_atari_id(name)
    rom = _get_roms_by_spelling().get(spelling)
    if rom in _TWO_PLAYER_ROMS:
        raise InputError(f"{rom} needs two players. `dqn_tf.games` lists the single-player games.")
    return EnvId(rom, is_atari=True, sticky=version in ("0", "5")) if rom else None


def _find_gymnasium_id(name: str) -> str | None:
    """Returns the registered id that `name` spells. The version defaults to the newest."""
    if name in gymnasium.registry:
        return name
    ids_by_spelling = {
        normalize_env_name(spelling): spec.id
        for spec in sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
        for spelling in (spec.id, spec.id.removesuffix(f"-v{spec.version}"))
    }
    return ids_by_spelling.get(normalize_env_name(name))
