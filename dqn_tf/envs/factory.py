"""Creates environments, and derives and validates their specs."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from ..config.settings import EnvSettings
from ..errors import InputError
from ..types import EnvFactory
from .atari import ATARI_FRAME_SHAPE, AtariAdapter, AtariEnv
from .episode import Env, EpisodeConfig
from .fingerprint import compute_fingerprint, describe_env
from .gymnasium_adapter import GymnasiumAdapter, make_gymnasium_env, reset_env
from .inspection import describe_actions, describe_flattened_observations, describe_observations
from .registry import ALE_MODULE, EnvId, games, get_user_module, import_user_module, resolve_env_id
from .spaces import ACTION_MASK_NAME
from .spec import FACTORY_NAME, EnvironmentSpec

_DEFAULT_SETTINGS = EnvSettings()


def make_env_spec(env: str | EnvFactory) -> EnvironmentSpec:
    """Inspects an environment and returns its spec, with the default preprocessing.

    Args:
        env: An Atari game in any spelling, a Gymnasium id, or a function that returns a new
            `gymnasium.Env` with discrete actions on each call. Pass the same function to
            `VectorEnv` as `env_factory`.

    Returns:
        The spec. Images are stacked 4 deep, and Atari actions are repeated for 4 frames. Sticky
        actions belong to `EpisodeConfig`, so an id such as "ALE/Pong-v5" does not enable them.

    Raises:
        InputError: The name is unknown, or the environment's spaces are not supported.
    """
    if isinstance(env, str):
        spec = inspect_env(resolve_env_id(env))
    elif callable(env):
        spec = inspect_env(EnvId(FACTORY_NAME, is_atari=False), env)
    else:
        raise InputError(
            "`env` must be a name or a function that returns a new Gymnasium environment,"
            f" received {type(env).__name__}."
        )
    return replace(
        spec,
        stacked_frames=4 if spec.has_pixels else 1,
        frames_per_step=4 if spec.kind == "atari" else 1,
    )


def inspect_env(
    game: EnvId,
    factory: EnvFactory | None = None,
    settings: EnvSettings = _DEFAULT_SETTINGS,
    flatten: bool = False,
) -> EnvironmentSpec:
    """Returns the spec of an environment, without action repeat or frame stacking.

    With `flatten`, the kind is never "structured", as in format version 1.
    """
    name = game.name
    if game.is_atari:
        options: dict[str, Any] = {
            "mode": settings.mode,
            "difficulty": settings.difficulty,
            "full_action_space": settings.full_action_space,
        }
        meanings = AtariEnv(name, **options).action_meanings
        return EnvironmentSpec(name, "atari", ATARI_FRAME_SHAPE, meanings, **options)

    make_instance = partial(make_gymnasium_env, name, settings.kwargs, settings.wrappers, factory)
    with closing(make_instance()) as env:
        description = describe_env(env) if factory else set()
        meanings = describe_actions(name, env.action_space)
        space, has_info_mask = env.observation_space, ACTION_MASK_NAME in reset_env(name, env, 0)[1]
    if flatten:
        fields = describe_flattened_observations(name, space)
    else:
        observation_kind = settings.observation_kind
        fields = describe_observations(name, space, len(meanings), has_info_mask, observation_kind)
    if factory:
        # The first instance is closed by now, since some environments allow only one at a time.
        with closing(make_instance()) as env:
            fields["fingerprint"] = compute_fingerprint(description, describe_env(env))
    return EnvironmentSpec(
        name, action_meanings=meanings, kwargs=settings.kwargs, wrappers=settings.wrappers, **fields
    )


def import_allowed_modules(allow_import: Collection[str]) -> list[str]:
    """Imports the modules that the user trusts, which register their environments and layers."""
    modules = [allow_import] if isinstance(allow_import, str) else list(allow_import)
    for module in modules:
        import_user_module(module)
    return modules


def get_required_modules(game: str, wrappers: Sequence[str] = ()) -> list[str]:
    """Returns the modules that are imported to create the environment `game` in `wrappers`."""
    modules = [get_user_module(game), *(wrapper.partition(":")[0] for wrapper in wrappers)]
    return [module for module in dict.fromkeys(modules) if module is not None]


def check_import_allowed(
    game: str, allow_import: Collection[str], wrappers: Sequence[str] = ()
) -> None:
    """Raises `InputError` if a stored id or wrapper names a module that is not allowed."""
    allowed_modules = [ALE_MODULE, *import_allowed_modules(allow_import)]
    for module in get_required_modules(game, wrappers):
        if module not in allowed_modules:
            raise InputError(
                f"The environment comes from the Python module {module!r}, and importing a module"
                f" runs its code. If you trust it, add `allow_import={module}`."
            )


def validate_env_spec(
    stored: EnvironmentSpec, allow_import: Collection[str], factory: EnvFactory | None
) -> None:
    """Raises `InputError` unless the environment may be created and is compatible with `stored`.

    Fingerprints are not compared, because evaluating on a variant of the environment is valid.
    """
    is_atari = stored.kind == "atari"
    check_import_allowed(FACTORY_NAME if factory else stored.name, allow_import, stored.wrappers)
    if stored.name == FACTORY_NAME and not factory:
        raise InputError(
            "The policy's environment came from a Python function, which is not stored."
            " Pass it again as `env`."
        )
    if is_atari and factory:
        raise InputError(
            f"The policy runs {stored.name} on the built-in emulator, and takes no `env`."
        )
    if is_atari and stored.name not in games():
        raise InputError(f"The policy's game is {stored.name!r}, which ale-py does not include.")
    settings = EnvSettings(observation_kind=stored.observation_kind, **stored.options)
    actual = inspect_env(
        EnvId(stored.name, is_atari), factory, settings, flatten=stored.kind != "structured"
    )
    actual_fields = _get_compatibility_fields(actual)
    for name, expected_value in _get_compatibility_fields(stored).items():
        actual_value = actual_fields[name]
        if actual_value != expected_value:
            raise InputError(
                f"{'`env`' if factory else stored.name} does not match the policy:"
                f" expected {name}={expected_value!r}, received {actual_value!r}."
            )


def make_env(
    spec: EnvironmentSpec,
    episode_config: EpisodeConfig,
    render: bool = False,
    env_factory: EnvFactory | None = None,
) -> Env:
    """Returns a new instance of the environment that `spec` describes."""
    if spec.kind != "atari":
        return GymnasiumAdapter(spec, episode_config, render, env_factory)
    return AtariAdapter(
        AtariEnv(
            spec.name,
            episode_config,
            frames_per_step=spec.frames_per_step,
            screen=spec.screen,
            mode=spec.mode,
            difficulty=spec.difficulty,
            full_action_space=spec.full_action_space,
        )
    )


def with_registration(make_instance: Callable[[], Env], spec: EnvironmentSpec) -> Callable[[], Env]:
    """Makes `make_instance` usable in another process, where the id may not be registered."""
    registration = gymnasium.registry.get(spec.name)

    def make_registered_instance() -> Env:
        if registration:
            gymnasium.registry.setdefault(spec.name, registration)
        return make_instance()

    return make_registered_instance


def can_render(spec: EnvironmentSpec) -> bool:
    """Returns whether `play` can render an environment that has an id."""
    if spec.kind == "atari":
        return True
    with closing(make_gymnasium_env(spec.name, spec.kwargs, spec.wrappers, None)) as env:
        return "rgb_array" in env.metadata.get("render_modes", ())


def _get_compatibility_fields(spec: EnvironmentSpec) -> dict[str, object]:
    # The encoders are omitted: they are a choice of the run, not a property of the environment.
    return {
        "kind": spec.kind,
        "parts": [f"{part.label} of shape {part.shape}" for part in spec.parts],
        "starts": [part.starts for part in spec.parts],
        "sizes": [part.sizes for part in spec.parts],
        "has_action_mask": spec.has_action_mask,
        "action_mask_path": spec.action_mask_path,
        "frame_shape": spec.frame_shape,
        "state_count": spec.state_count,
        "action_meanings": spec.action_meanings,
    }
