"""Rejecting settings that are valid individually, but not together or for the environment."""

from ..config.protocols import check_protocol
from ..config.settings import EnvSettings, Settings
from ..envs.registry import EnvId
from ..envs.spec import FACTORY_NAME, EnvironmentSpec
from ..errors import InputError

# For each kind of environment: its observations, its default preset, and the networks that fit.
_IMAGE_SUPPORT = "images", "fast", ("nature", "nips", "linear", "custom")
_SUPPORT = {
    "atari": _IMAGE_SUPPORT,
    "image": _IMAGE_SUPPORT,
    "vector": ("vectors", "control", ("dense", "linear", "custom")),
    "discrete": ("discrete", "tabular", ("table", "dense", "linear", "custom")),
    "structured": ("structured", "control", ("dense", "linear", "custom")),
}


def validate_settings(
    spec: EnvironmentSpec, settings: Settings, target_score: float | None
) -> None:
    """Raises `InputError` for the first conflict."""
    _validate_env(spec, settings)
    _validate_network(settings)
    _validate_learning(settings)
    if target_score is not None and not settings.evaluation.every_steps:
        raise InputError("`stop_at_score` requires evaluation.every_steps above 0, received 0.")
    check_protocol(settings.evaluation.protocol, spec.name, spec.kind == "atari")


def validate_env_options(env_id: EnvId, env: EnvSettings) -> None:
    """Raises `InputError` for a setting that cannot be used to create this environment."""
    if env_id.is_atari:
        names, scope = ("observation_kind", "wrappers", "kwargs"), "Gymnasium environments"
    else:
        names, scope = ("mode", "difficulty", "full_action_space"), "Atari games"
    for name in names:
        if (value := getattr(env, name)) != getattr(EnvSettings(), name):
            raise InputError(
                f"env.{name} applies only to {scope}, received {value} for {env_id.name}."
            )
    if env.kwargs and env_id.name == FACTORY_NAME:
        raise InputError(
            "env.kwargs applies only to a Gymnasium id. Pass the arguments within the function that"
            " creates the environment."
        )


def validate_frame_stacking(spec: EnvironmentSpec, stacked_frames: int) -> None:
    """Raises `InputError` if the frames of `spec` cannot be stacked."""
    if spec.kind == "structured" and stacked_frames != 1:
        raise InputError(
            f"env.stacked_frames must be 1 for {spec.name}, received {stacked_frames}. It applies"
            " only to a camera image, a 1-D Box or a Discrete, without action masks. For other"
            " observations, wrap the environment in gymnasium.wrappers.FrameStackObservation."
        )


def _validate_env(spec: EnvironmentSpec, settings: Settings) -> None:
    env, kind = settings.env, settings.network.kind
    observations, preset, supported_kinds = _SUPPORT["discrete" if spec.state_count else spec.kind]
    if kind not in supported_kinds:
        raise InputError(
            f"{spec.name}'s observations are {observations}, which network.kind={kind} does not"
            f" accept. Use `preset={preset}`."
        )
    has_images = spec.has_pixels or any(part.kind == "image" for part in spec.parts)
    if (pixels := settings.learner.random_shift_pixels) and not has_images:
        raise InputError(
            f"learner.random_shift_pixels applies only to images. For {spec.name} it must be 0,"
            f" received {pixels}."
        )
    if spec.kind != "atari":
        for name, expected in (
            ("frames_per_step", 1),
            ("sticky_action_probability", 0),
            ("screen", "nature"),
        ):
            if (received := getattr(env, name)) != expected:
                raise InputError(
                    f"env.{name} applies only to Atari games. For {spec.name} it must be"
                    f" {expected}, received {received}."
                )
    elif env.max_game_frames <= env.noop_max_frames:
        raise InputError(
            f"env.max_game_frames must exceed env.noop_max_frames ({env.noop_max_frames}),"
            f" received {env.max_game_frames}."
        )


def _validate_network(settings: Settings) -> None:
    network = settings.network
    expected_count = {"nature": 3, "nips": 2, "dense": 3}.get(network.kind)
    if expected_count and len(network.filters) not in (0, expected_count):
        raise InputError(
            f"With network.kind={network.kind}, network.filters must have {expected_count} widths"
            f" or none, received {list(network.filters)}."
        )
    if network.noisy and network.kind in ("table", "custom"):
        raise InputError(f"With network.kind={network.kind}, network.noisy must be false.")
    if network.head != "scalar" and network.kind in ("table", "custom"):
        raise InputError(
            f"With network.kind={network.kind}, network.head must be scalar,"
            f" received {network.head}."
        )


def _validate_learning(settings: Settings) -> None:
    env, replay, learner = settings.env, settings.replay, settings.learner
    if replay.capacity < learner.batch_size:
        raise InputError(
            f"replay.capacity must be at least learner.batch_size ({learner.batch_size}),"
            f" received {replay.capacity}."
        )
    if not replay.enabled and env.count > 1:
        raise InputError(f"With replay.enabled=false, env.count must be 1, received {env.count}.")
    if not replay.enabled and (replay.sampling, replay.retention) != ("uniform", "fifo"):
        raise InputError(
            f"replay.sampling={replay.sampling} with replay.retention={replay.retention} requires"
            " replay.enabled=true."
        )
    if not replay.enabled and learner.update_multiplier > 1:
        raise InputError(
            f"learner.update_multiplier={learner.update_multiplier} requires replay.enabled=true."
        )
    for name in ("double_q", "target_tau"):
        if (value := getattr(learner, name)) and not learner.target_network:
            raise InputError(
                f"learner.{name}={str(value).lower()} requires learner.target_network=true."
            )
    if settings.network.kind != "table":
        return
    if env.stacked_frames > 1 or settings.network.dueling or learner.double_q:
        raise InputError(
            "network.kind=table requires env.stacked_frames=1, network.dueling=false and"
            " learner.double_q=false."
        )
    for name in ("munchausen_alpha", "target_tau", "max_gradient_norm", "weight_decay"):
        if value := getattr(learner, name):
            raise InputError(f"network.kind=table requires learner.{name}=0, received {value}.")
