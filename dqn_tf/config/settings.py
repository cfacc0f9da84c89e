"""Every setting, with its type, range and help text.

The defaults are the Nature paper's values, so a preset lists only where it differs from them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Any

from ..errors import InputError, suggest_names
from .parsing import ClassNamesConstraint, TableConstraint, ValueConstraint
from .protocols import PROTOCOLS


def _define_setting[T](default: T, help_text: str, **limits: Any) -> T:
    constraint = ValueConstraint(type(default), **limits)
    return field(default=default, metadata={"help": help_text, "constraint": constraint})


@dataclass(frozen=True)
class EnvSettings:
    count: int = _define_setting(
        16,
        "Number of parallel environments. Set it to 1 if only one instance may be open at a time.",
        low=1,
        high=1024,
    )
    stacked_frames: int = _define_setting(
        4, "Number of frames stacked into one observation.", low=1, high=16
    )
    frames_per_step: int = _define_setting(
        4, "Atari: action repeat, in emulator frames.", low=1, high=60
    )
    noop_max_frames: int = _define_setting(
        30, "Atari: an episode starts with 1 to this many no-op frames.", high=1000
    )
    sticky_action_probability: float = _define_setting(
        0.0, "Atari: the probability that a frame repeats the previous frame's action.", high=1
    )
    screen: str = _define_setting(
        "nature",
        "Atari: preprocessing. The maximum of the last two frames, or the 2013 paper's crop.",
        choices=("nature", "nips"),
    )
    max_game_frames: int = _define_setting(
        108_000, "Atari: the time limit of a training episode, in emulator frames.", low=1
    )
    mode: int = _define_setting(-1, "Atari: the game mode; -1 is the default.", low=-1, high=1000)
    difficulty: int = _define_setting(
        -1, "Atari: the difficulty; -1 is the default.", low=-1, high=3
    )
    full_action_space: bool = _define_setting(
        False, "Atari: all 18 actions, instead of the game's minimal set."
    )
    observation_kind: str = _define_setting(
        "auto",
        "The encoder of array observations: the Nature CNN, a small CNN, dense layers, or one-hot.",
        choices=("auto", "image", "grid", "vector", "discrete"),
    )
    wrappers: tuple[str, ...] = field(
        default=(),
        metadata={
            "help": "Gymnasium wrappers to apply, innermost first.",
            "constraint": ClassNamesConstraint(),
        },
    )
    # This is last, because in TOML a subtable follows its parent's keys.
    kwargs: Mapping[str, Any] = field(
        default_factory=dict,
        hash=False,
        metadata={
            "help": "Keyword arguments for gymnasium.make, each as env.kwargs.NAME.",
            "constraint": TableConstraint(),
        },
    )


@dataclass(frozen=True)
class NetworkSettings:
    kind: str = _define_setting(
        "nature",
        "Either paper's CNN, an MLP, a linear model, a Q-table, or the Python API's `network`.",
        choices=("nature", "nips", "dense", "linear", "table", "custom"),
    )
    filters: tuple[int, ...] = _define_setting(
        (), "CNN: the width of each convolution. Empty is the paper's widths.", low=1, high=1024
    )
    input_pooling: bool = _define_setting(
        False, "CNN: average 2x2 pixels first, and halve the first kernel and stride."
    )
    center_activations: bool = _define_setting(
        False, "CNN: subtract each convolution's running mean output."
    )
    hidden_units: int = _define_setting(512, "Width of each hidden dense layer.", low=1, high=8192)
    hidden_layer_count: int = _define_setting(2, "MLP: number of hidden layers.", low=1, high=16)
    standardize: bool = _define_setting(
        False, "MLP: standardise features and grids with their running moments, in the model."
    )
    scale_returns: bool = _define_setting(
        False, "Learn values in units of the first non-zero rewards. Outputs keep their units."
    )
    head: str = _define_setting(
        "scalar",
        "One value for each action, or a return distribution (C51 or QR-DQN) with its own loss.",
        choices=("scalar", "categorical", "quantile"),
    )
    atom_count: int = _define_setting(51, "Distribution: atoms, or quantiles.", low=2, high=1001)
    max_value: float = _define_setting(
        10.0, "Categorical: the support spans minus to plus this return.", low=1e-6, high=1e9
    )
    dueling: bool = _define_setting(False, "Dueling head: Q is a state value plus advantages.")
    noisy: bool = _define_setting(
        False, "Noisy dense layers, which explore in place of epsilon-greedy."
    )
    layer_norm: bool = _define_setting(
        False, "Layer normalisation before each hidden dense layer's ReLU."
    )
    motion_gain: float = _define_setting(
        0.0, "Gain of the frame differences in the network's input; 0 is off.", high=100
    )
    foreground_gain: float = _define_setting(
        0.0,
        "Gain of background subtraction: the newest frame minus the warm-up's mean frame;"
        " 0 is off.",
        high=100,
    )
    initializer: str = _define_setting(
        "nature",
        "Weights and biases uniform within 1/sqrt(fan in); He-uniform, scaled by 0.01 in the"
        " output layer; He-normal; or Glorot-uniform. All but the first have zero biases.",
        choices=("nature", "he", "he_normal", "glorot"),
    )


@dataclass(frozen=True)
class ReplaySettings:
    enabled: bool = _define_setting(
        True, "If false, each update uses one environment's latest transitions."
    )
    capacity: int = _define_setting(1_000_000, "Replay buffer size, in transitions.", low=1)
    retention: str = _define_setting(
        "fifo",
        "Eviction policy of a full buffer: the oldest or the most redundant transitions.",
        choices=("fifo", "diverse"),
    )
    sampling: str = _define_setting(
        "uniform",
        "Sample transitions uniformly, by recency, or also by their last absolute TD error.",
        choices=("uniform", "recent", "prioritized"),
    )
    priority_exponent: float = _define_setting(
        0.6, "Prioritised: alpha, the exponent of the TD error.", high=2
    )
    importance_start: float = _define_setting(
        0.4, "Prioritised: beta, the importance-sampling exponent, at step 0.", high=1
    )
    importance_steps: int = _define_setting(
        1_000_000, "Prioritised: the step where beta reaches 1.", low=1
    )
    initial_priority: str = _define_setting(
        "maximum",
        "Prioritised: a new transition gets the highest priority so far, or the actor's TD error.",
        choices=("maximum", "td_error"),
    )
    recency_exponent: float = _define_setting(
        0.0,
        "Unless uniform: weight by a transition's relative position in time, to this power.",
        high=20,
    )
    warmup_steps: int = _define_setting(50_000, "Steps of random actions before learning starts.")


@dataclass(frozen=True)
class ExplorationSettings:
    start: float = _define_setting(1.0, "Epsilon when the warm-up ends.", high=1)
    end: float = _define_setting(0.1, "Epsilon when the decay ends.", high=1)
    decay_steps: int = _define_setting(
        1_000_000, "Steps of linear epsilon decay after the warm-up."
    )
    decay_rewards: int = _define_setting(
        0, "For sparse rewards: epsilon's decay also lasts this many non-zero rewards; 0 is off."
    )
    max_repeat_steps: int = _define_setting(
        1,
        "In half of the episodes, a random action lasts a random number of steps, up to this.",
        low=1,
        high=10_000,
    )


@dataclass(frozen=True)
class LearnerSettings:
    batch_size: int = _define_setting(32, "Transitions per gradient update.", low=1, high=4096)
    steps_per_update: int = _define_setting(4, "Environment steps per gradient update.", low=1)
    update_multiplier: int = _define_setting(
        1, "Multiplies the number of updates, for more than one per step.", low=1, high=64
    )
    target_network: bool = _define_setting(
        True, "If false, the online network gives the bootstrap values."
    )
    target_copy_updates: int = _define_setting(
        2500, "Gradient updates between target network updates.", low=1
    )
    target_tau: float = _define_setting(
        0.0, "The rate of a soft target update, which replaces the copies; 0 is off.", high=1
    )
    averaging_updates: int = _define_setting(
        0, "Horizon of the policy's EMA weights, in gradient updates; 0 is off."
    )
    discount: float = _define_setting(0.99, "Discount factor (gamma), per step.", high=1)
    discount_ramp_steps: int = _define_setting(
        0, "Steps over which the discount rises linearly from initial_discount; 0 is off."
    )
    initial_discount: float = _define_setting(0.97, "The discount at step 0 of that ramp.", high=1)
    n_step: int = _define_setting(1, "Steps of reward in the n-step return.", low=1, high=100)
    double_q: bool = _define_setting(
        False, "Double DQN: the online network selects the bootstrap action."
    )
    munchausen_alpha: float = _define_setting(
        0.0, "Munchausen DQN: the weight of the log-policy in the reward; 0 is off.", high=1
    )
    random_shift_pixels: int = _define_setting(
        0, "Images: shift each sampled observation by up to this many pixels; 0 is off.", high=42
    )
    clip_rewards: bool = _define_setting(True, "Clip training rewards to [-1, 1].")
    life_loss_is_terminal: bool = _define_setting(
        True, "Treat a lost life as terminal in the TD target."
    )
    loss: str = _define_setting(
        "huber", "Loss function of the TD error.", choices=("huber", "squared")
    )
    loss_reduction: str = _define_setting(
        "sum", "Reduction of the loss over a batch.", choices=("sum", "mean")
    )
    optimizer: str = _define_setting(
        "centered_rmsprop",
        "The Nature paper's centred RMSProp, plain RMSProp, or Adam.",
        choices=("centered_rmsprop", "rmsprop", "adam"),
    )
    learning_rate: float = _define_setting(2.5e-4, "The optimiser's initial learning rate.", high=1)
    final_rate_share: float = _define_setting(
        1.0,
        "Networks: the learning rate decays linearly to this fraction of its initial value.",
        high=1,
    )
    rate_decay_updates: int = _define_setting(
        30_000, "Networks: gradient updates of learning rate decay.", low=1
    )
    max_gradient_norm: float = _define_setting(
        0.0, "Networks: clip the gradients to this global norm; 0 is off.", high=1e9
    )
    weight_decay: float = _define_setting(
        0.0, "Networks: decoupled weight decay, relative to the learning rate; 0 is off.", high=100
    )
    table_rate_decay: float = _define_setting(
        0.6, "Table: an entry's learning rate is divided by its update count to this power.", high=1
    )
    rmsprop_decay: float = _define_setting(
        0.95, "RMSProp: the decay (rho) of its moving averages.", high=1
    )
    optimizer_epsilon: float = _define_setting(
        0.01, "The constant in the optimiser's denominator.", low=1e-12, high=1
    )


@dataclass(frozen=True)
class ComputeSettings:
    precision: str = _define_setting(
        "auto",
        "Compute dtype of the large layers. Auto is bfloat16 on a CPU that supports it natively.",
        choices=("auto", "float32", "bfloat16"),
    )
    round_steps: int = _define_setting(
        256,
        "Rollout length: environment steps per iteration, rounded up to a multiple of env.count.",
        low=1,
        high=100_000,
    )
    cores: int = _define_setting(
        0, "CPU cores to use; 0 is all that are available to the process.", high=1024
    )
    workers: int = _define_setting(
        -1,
        "Processes that step the environments; 0 is none, and -1 is automatic.",
        low=-1,
        high=256,
    )
    xla: str = _define_setting(
        "auto",
        "Compile the train step with XLA. Auto does so for the dense network, and on a GPU for"
        " every built-in network.",
        choices=("auto", "always", "never"),
    )
    determinism: str = _define_setting(
        "auto",
        "Use TensorFlow's deterministic kernels during the run. Auto does so on a GPU, where"
        " other kernels may be faster, but are not reproducible.",
        choices=("auto", "always", "never"),
    )


@dataclass(frozen=True)
class EvaluationSettings:
    every_steps: int = _define_setting(250_000, "Steps between evaluations; 0 turns them off.")
    episodes: int = _define_setting(30, "Episodes per evaluation.", low=1, high=100_000)
    protocol: str = _define_setting("nature", "The evaluation protocol.", choices=tuple(PROTOCOLS))
    budget_steps: int = _define_setting(
        0, "Mean evaluation steps per interval, enforced by skipping evaluations; 0 is unlimited."
    )
    convergence_steps: int = _define_setting(
        0, "Stop after this many steps without a clearly better evaluation; 0 is off."
    )


@dataclass(frozen=True)
class CheckpointSettings:
    every_steps: int = _define_setting(50_000, "Maximum steps between checkpoints.", low=1)
    every_seconds: float = _define_setting(
        240.0, "Maximum seconds of training between checkpoints.", low=0.01
    )


@dataclass(frozen=True)
class MetricsSettings:
    every_steps: int = _define_setting(
        10_000, "Steps between records of loss, max-Q and speed.", low=1
    )
    video_steps: int = _define_setting(
        0, "Steps in the TensorBoard video of each evaluated policy; 0 is none.", high=10_000
    )


@dataclass(frozen=True)
class Settings:
    seed: int = _define_setting(0, "The seed of every random number generator.", high=2**63 - 1)
    steps: int = _define_setting(
        50_000_000, "Total environment steps, rounded up to a complete iteration.", low=1
    )
    env: EnvSettings = EnvSettings()
    network: NetworkSettings = NetworkSettings()
    replay: ReplaySettings = ReplaySettings()
    exploration: ExplorationSettings = ExplorationSettings()
    learner: LearnerSettings = LearnerSettings()
    compute: ComputeSettings = ComputeSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()


def _iterate_fields(record: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for member in fields(record):
        if is_dataclass(member.type):
            yield from _iterate_fields(member.type, f"{member.name}.")
        else:
            yield prefix + member.name, member


FIELDS = dict(_iterate_fields(Settings))  # by dotted key


def parse_setting(key: str, value: object, name: str | None = None) -> Any:
    """Converts `value` for the setting `key`. An `InputError` names `name`, or else `key`."""
    if key not in FIELDS:
        suffix_matches = [known for known in FIELDS if known.endswith(f".{key}")]
        hint = f" Did you mean {' or '.join(suffix_matches)}?" if suffix_matches else ""
        hint = hint or suggest_names(key, FIELDS) or " docs/settings.md lists every setting."
        raise InputError(f"There is no setting {key!r}.{hint}")
    return FIELDS[key].metadata["constraint"].parse(name or key, value)


def build_settings(values: Mapping[str, object]) -> Settings:
    """Returns settings from values by dotted key, with defaults for the missing keys."""
    tables: dict[str, dict[str, Any]] = {"": {}}
    for key, value in values.items():
        table, _, name = key.rpartition(".")
        tables.setdefault(table, {})[name] = parse_setting(key, value)
    top_level = tables.pop("")
    return Settings(
        **top_level,
        **{name: type(getattr(Settings, name))(**table) for name, table in tables.items()},
    )
