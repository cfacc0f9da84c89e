"""How episodes start and end, the result of a step, and the interface that runs them."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Protocol, Self

from numpy.typing import NDArray

from ..config.protocols import PROTOCOLS
from ..config.settings import parse_setting
from ..errors import InputError
from .spec import Frame
from .validation import check_integer


@dataclass(frozen=True)
class EpisodeConfig:
    """How episodes start and end. Training and each evaluation protocol have their own.

    Attributes:
        max_game_frames: The time limit, in emulator frames on Atari. For other environments it
            is in steps, and applies only if the environment has no `max_episode_steps`.
        noop_max_frames: An Atari episode starts with 1 to this many no-op frames. 0 disables it.
        sticky_action_probability: The probability that an Atari frame repeats the action of the
            previous frame.

    Raises:
        InputError: A field has an invalid type or value.
    """

    max_game_frames: int
    noop_max_frames: int = 0
    sticky_action_probability: float = 0.0

    def __post_init__(self) -> None:
        check_integer("max_game_frames", self.max_game_frames, 1)
        check_integer("noop_max_frames", self.noop_max_frames, 0)
        probability: Any = self.sticky_action_probability
        if not (isinstance(probability, Real) and 0 <= float(probability) <= 1):
            raise InputError(
                "`sticky_action_probability` must be a number from 0 to 1,"
                f" received {probability!r}."
            )

    @classmethod
    def from_protocol(cls, name: str) -> Self:
        """Creates the configuration that an evaluation protocol uses.

        Args:
            name: "nature", "noop" or "sticky" for Atari, and "greedy" for other environments.

        Returns:
            The protocol's time limit, no-op starts and sticky actions.

        Raises:
            InputError: `name` is not a protocol.
        """
        protocol = PROTOCOLS[parse_setting("evaluation.protocol", name, name="`name`")]
        return cls(
            protocol.max_game_frames, protocol.noop_max_frames, protocol.sticky_action_probability
        )


class StepResult(NamedTuple):
    """The result of one action in one environment.

    Attributes:
        frame: The next frame, unstacked, with shape `spec.frame_shape`. On the last step of an
            episode, it is that episode's final frame.
        reward: The reward, unclipped.
        life_lost: Whether the step lost a life. This alone does not end the episode.
        terminated: Whether the episode reached a terminal state, which has no future return.
        truncated: Whether the episode reached a time limit. It is false if `terminated` is true.
        info_metrics: On an episode's last step, the last value of each number in the
            environment's `info`, and its mean over the episode as `KEY/mean`. Otherwise empty.
    """

    frame: Frame
    reward: float
    life_lost: bool
    terminated: bool
    truncated: bool
    info_metrics: Mapping[str, float] = {}

    @property
    def is_done(self) -> bool:
        """Whether the episode terminated or was truncated."""
        return self.terminated or self.truncated


class Env(Protocol):
    """The interface through which `VectorEnv` drives one environment."""

    def reset(self, seed: int, emulator_state: bytes = b"") -> Frame:
        """Starts an episode that depends only on the arguments, and returns its first frame."""

    def get_emulator_state(self) -> bytes:
        """Returns the serialised ALE state, or no bytes for other environments."""

    def step(self, action: int) -> StepResult:
        """Applies the action with index `action`."""

    def render(self) -> NDArray[Any]:
        """Returns the current image, uint8 RGB [height, width, 3]."""

    def close(self) -> None:
        """Releases the environment's resources."""
