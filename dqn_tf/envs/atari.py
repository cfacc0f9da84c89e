"""An Atari game as a Gymnasium environment, with the DQN papers' preprocessing."""

from typing import Any

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms
from gymnasium import spaces
from numpy.typing import NDArray

from ..errors import InputError
from ..runtime.verbosity import is_verbose
from .episode import EpisodeConfig, StepResult
from .preprocessing import preprocess_atari_frame
from .registry import resolve_env_id
from .spec import SCREEN_MODES, SIDE_PIXELS, Frame
from .validation import check_integer, check_type

ATARI_FRAME_SHAPE = (SIDE_PIXELS, SIDE_PIXELS, 1)
EMULATOR_FRAMES_PER_SECOND = 60


def load_rom(name: str, mode: int = -1, difficulty: int = -1) -> Any:
    """Returns an emulator without frame skipping or sticky actions, which `AtariEnv` adds."""
    ALEInterface.setLoggerMode(LoggerMode.Info if is_verbose() else LoggerMode.Error)
    ale = ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(roms.get_rom_path(name))
    for option, value, valid_values, set_option in (
        ("mode", mode, ale.getAvailableModes(), ale.setMode),
        ("difficulty", difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
    ):
        if value not in (-1, *valid_values):
            raise InputError(
                f"{name}'s {option} must be one of {valid_values}, received {value!r}."
            )
        if value != -1:
            set_option(value)
            ale.reset_game()
    return ale


def correct_score_rollover(reward: int, score: int) -> int:
    """Corrects an overflow of the ROM's score counter, which ALE reports as a negative reward."""
    if reward <= -90_000 and score >= -reward:
        modulus = 10 ** len(str(-reward))
        if reward <= -0.9 * modulus:
            return reward + modulus
    return reward


class AtariEnv(gymnasium.Env[NDArray[np.uint8], Any]):
    """An Atari game with action repeat, no-op starts and the DQN papers' frame preprocessing.

    An observation is one greyscale frame, uint8 [84, 84, 1]. An episode spans all lives, and
    rewards are not clipped.

    Args:
        game: The game in any spelling that `dqn_tf.train` accepts, such as "pong",
            "Ms. Pac-Man" or "ALE/Pong-v5".
        episode_config: The time limit, no-op starts and sticky actions. The default is that of
            the "noop" protocol, or of the "sticky" protocol if `game` implies sticky actions.
        frames_per_step: The number of emulator frames for which each action is repeated.
        screen: "nature" resizes the maximum of a step's last two frames. "nips" resizes and
            crops the last frame.
        mode: The game mode. -1 is the game's default.
        difficulty: The difficulty. -1 is the game's default.
        full_action_space: Whether to use all 18 actions, instead of the game's minimal set.
        render_mode: "rgb_array" or None. Frames are rendered only on request, in either case.

    Attributes:
        action_meanings: The name of each action, by action index.

    Raises:
        InputError: `game` is not a single-player Atari game, or another argument is invalid.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        episode_config: EpisodeConfig | None = None,
        *,
        frames_per_step: int = 4,
        screen: str = "nature",
        mode: int = -1,
        difficulty: int = -1,
        full_action_space: bool = False,
        render_mode: str | None = "rgb_array",
    ) -> None:
        check_type("game", game, str)
        env_id = resolve_env_id(game)
        if not env_id.is_atari:
            raise InputError(
                f"`game` must be an Atari game from `dqn_tf.games`, received {game!r}."
            )
        if episode_config is None:
            episode_config = EpisodeConfig.from_protocol("sticky" if env_id.sticky else "noop")
        check_type("episode_config", episode_config, EpisodeConfig)
        check_integer("frames_per_step", frames_per_step, 1)
        if screen not in SCREEN_MODES:
            raise InputError(f"`screen` must be one of {SCREEN_MODES}, received {screen!r}.")
        if render_mode not in ("rgb_array", None):
            raise InputError(
                f"`render_mode` must be 'rgb_array' or None, received {render_mode!r}."
            )

        self._rom, self._config = env_id.name, episode_config
        self._frames_per_step, self._screen = frames_per_step, screen
        self._ale = load_rom(self._rom, mode, difficulty)
        if (mode, difficulty) != (-1, -1):  # The fingerprint of a factory reads the attributes.
            self._variant = mode, difficulty
        self._initial_state = self._ale.cloneState(include_rng=True)
        self._actions = (
            self._ale.getLegalActionSet() if full_action_space else self._ale.getMinimalActionSet()
        )
        self._last_two_frames = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self._previous_action = Action.NOOP
        self._score = 0
        self._has_reset = False

        self.action_meanings: tuple[str, ...] = tuple(action.name for action in self._actions)
        self.action_space = spaces.Discrete(len(self._actions))
        self.observation_space = spaces.Box(0, 255, ATARI_FRAME_SHAPE, np.uint8)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": EMULATOR_FRAMES_PER_SECOND / frames_per_step}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        """Starts an episode.

        Args:
            seed: Seeds the no-op starts and sticky actions, and restores the emulator's power-on
                state, so that the episode is reproducible. With None, the random number generator
                and the emulator continue from the previous episode.
            options: The key "emulator_state" may hold a result of `get_emulator_state`, which is
                restored before the game is reset.

        Returns:
            The first frame, uint8 [84, 84, 1], and an info dict as in `step`.

        Raises:
            InputError: The emulator state is not one of this game.
        """
        super().reset(seed=seed)
        ale = self._ale
        if emulator_state := (options or {}).get("emulator_state"):
            self._set_emulator_state(emulator_state)
        elif seed is not None:
            ale.restoreState(self._initial_state)
        ale.reset_game()
        self._previous_action, self._score, self._has_reset = Action.NOOP, 0, True
        if self._config.noop_max_frames:
            for _ in range(self.np_random.integers(1, self._config.noop_max_frames, endpoint=True)):
                ale.act(Action.NOOP)
                if ale.game_over():
                    ale.reset_game()
        frame = ale.getScreenGrayscale()
        info = {"life_lost": False, "lives": ale.lives()}
        return preprocess_atari_frame(frame, frame, self._screen), info

    def step(self, action: int) -> tuple[NDArray[np.uint8], float, bool, bool, dict[str, Any]]:
        """Repeats an action for `frames_per_step` emulator frames, or until the episode ends.

        Args:
            action: An index into `action_meanings`.

        Returns:
            The next frame, uint8 [84, 84, 1]; the sum of the rewards; whether the game is over;
            whether the time limit was reached; and an info dict. In it, "life_lost" is whether
            this step lost a life, and "lives" is the number that remain.

        Raises:
            InputError: `action` is out of range.
            gymnasium.error.ResetNeeded: `reset` has not been called.
        """
        if not self._has_reset:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        if isinstance(action, np.ndarray) and action.ndim == 0:  # also a member of `Discrete`
            action = action.item()
        check_integer("action", action, 0, len(self._actions) - 1)
        ale, frames = self._ale, self._last_two_frames
        previous_lives = ale.lives()
        remaining_frames = self._config.max_game_frames - ale.getEpisodeFrameNumber()
        frame_count = max(1, min(self._frames_per_step, remaining_frames))
        sticky_probability = self._config.sticky_action_probability
        reward = 0
        for frame_index in range(frame_count):
            if frame_index == frame_count - 1:
                ale.getScreenGrayscale(frames[0])
            if not (sticky_probability and self.np_random.random() < sticky_probability):
                self._previous_action = self._actions[action]
            reward += ale.act(self._previous_action)
            if terminated := ale.game_over():
                break
        ale.getScreenGrayscale(frames[1])
        reward = correct_score_rollover(reward, self._score)
        self._score += reward
        frame = preprocess_atari_frame(frames[0], frames[1], self._screen)
        truncated = frame_count >= remaining_frames and not terminated
        lives = ale.lives()
        info = {"life_lost": lives < previous_lives, "lives": lives}
        return frame, float(reward), terminated, truncated, info

    def get_emulator_state(self) -> bytes:
        """Serialises the emulator. Some ROMs seed their RNG from the previous episode's state.

        Returns:
            The value for `reset(options={"emulator_state": ...})`.
        """
        return self._ale.cloneState(include_rng=True).serialize()

    def render(self) -> Any:
        """Renders the current emulator frame.

        Returns:
            The image before preprocessing, uint8 RGB [height, 160, 3]. Most games have 210 rows.
        """
        return self._ale.getScreenRGB()

    def _set_emulator_state(self, emulator_state: bytes) -> None:
        check_type("emulator_state", emulator_state, bytes)
        try:
            self._ale.restoreState(ALEState(emulator_state))
        except (RuntimeError, ValueError, SystemError, MemoryError) as error:
            raise InputError(
                f"`emulator_state` must be a result of get_emulator_state() for {self._rom},"
                f" received {len(emulator_state):,} bytes that ALE cannot restore."
            ) from error


class AtariAdapter:
    """Implements `Env` for an `AtariEnv`, whose frames need no further preprocessing."""

    def __init__(self, env: AtariEnv) -> None:
        self._env = env

    def reset(self, seed: int, emulator_state: bytes = b"") -> Frame:
        return self._env.reset(seed=seed, options={"emulator_state": emulator_state})[0]

    def step(self, action: int) -> StepResult:
        frame, reward, terminated, truncated, info = self._env.step(action)
        return StepResult(frame, reward, info["life_lost"], terminated, truncated)

    def get_emulator_state(self) -> bytes:
        return self._env.get_emulator_state()

    def render(self) -> NDArray[Any]:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
