"""`dqn_tf.play`: renders a policy's episodes, with a bar chart of its Q-values."""

import math
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..envs.atari import EMULATOR_FRAMES_PER_SECOND
from ..filesystem import validate_output_path
from ..policies.loading import load_validated_policy
from ..policies.policy import Policy
from ..runtime.notebook import display_video, is_notebook
from ..types import EnvFactory
from .api import evaluate_policy
from .evaluator import Evaluation
from .video import record_video
from .window import Window, WindowClosed

_DEFAULT_FRAME_RATE = 30
_PANEL_WIDTH_PIXELS, _MIN_HEIGHT_PIXELS, _MARGIN_PIXELS = 160, 210, 4
_MAX_ROW_HEIGHT_PIXELS = 35
_SELECTED_COLOR, _UNSELECTED_COLOR, _TEXT_COLOR = (0, 146, 85), (73, 73, 85), (255, 255, 255)


def draw_q_value_panel(
    frame: NDArray[Any], q_values: NDArray[Any], action: int, action_meanings: Sequence[str]
) -> NDArray[np.uint8]:
    """Returns `frame` with one bar per action on its right, scaled to the range of `q_values`."""
    if (scale := math.ceil(_MIN_HEIGHT_PIXELS / len(frame))) > 1:
        frame = frame.repeat(scale, axis=0).repeat(scale, axis=1)
    image = np.pad(frame, [(0, 0), (0, _PANEL_WIDTH_PIXELS), (0, 0)])
    left = frame.shape[1] + _MARGIN_PIXELS
    row_height = min(len(frame) / len(action_meanings), _MAX_ROW_HEIGHT_PIXELS)
    max_bar_width = _PANEL_WIDTH_PIXELS - 2 * _MARGIN_PIXELS
    fractions = (q_values - q_values.min()) / (np.ptp(q_values) or 1)
    rows = zip(action_meanings, q_values, fractions, strict=True)
    for index, (name, value, fraction) in enumerate(rows):
        top, bottom = round((index + 0.1) * row_height), round((index + 0.9) * row_height)
        right = left + round(max_bar_width * (0.05 + 0.95 * fraction))
        image[top:bottom, left:right] = _SELECTED_COLOR if index == action else _UNSELECTED_COLOR
        baseline = (top + bottom) // 2 + 4
        for text, x in ((name, left + 2), (f"{value:.2f}", left + max_bar_width - 42)):
            cv2.putText(image, text, (x, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.36, _TEXT_COLOR)
    return image


def play(
    policy: Policy | str | Path,
    *,
    video: str | Path | None = None,
    episodes: int | str = 1,
    seed: int | str = 0,
    checkpoint: str | None = None,
    allow_import: Collection[str] = (),
    env: EnvFactory | None = None,
) -> Evaluation | None:
    """Renders a policy's episodes in a window, or records them to a video file.

    In a notebook, no window opens, and the video is embedded in the cell's output.

    Args:
        policy: A `Policy`, or anything that `load_policy` accepts.
        video: The path of a new .mp4 or .gif file. With None, a window opens.
        episodes: The number of episodes.
        seed: The seed of the episodes and of the random actions.
        checkpoint: For a run directory, the weights to use, as in `load_policy`.
        allow_import: The modules that may be imported to create the environment.
        env: The environment factory, if the policy was trained with one. Its environments need
            `render_mode="rgb_array"`.

    Returns:
        The episodes' returns under the policy's protocol, or None if the window was closed first.

    Raises:
        InputError: An argument is invalid, `video` exists, the environment cannot be rendered, or
            there is no display for the window.
        RunError: The video could not be encoded or written. No file is left.
    """
    path = None if video is None else validate_output_path(video, (".mp4", ".gif"))
    policy = load_validated_policy(policy, checkpoint, allow_import, env)
    if not is_notebook():
        return _render_episodes(policy, path, episodes, seed, env)
    with TemporaryDirectory() as directory:
        path = path or Path(directory, "episodes.mp4")
        result = _render_episodes(policy, path, episodes, seed, env)
        display_video(path)
    return result


def _render_episodes(
    policy: Policy, path: Path | None, episodes: int | str, seed: int | str, env: EnvFactory | None
) -> Evaluation | None:
    spec = policy.spec
    frame_rate: float = _DEFAULT_FRAME_RATE
    if spec.kind == "atari":
        frame_rate = EMULATOR_FRAMES_PER_SECOND / spec.frames_per_step
    output_context = (
        record_video(path, frame_rate)
        if path
        else closing(Window(f"dqn-tf: {spec.name}", frame_rate))
    )
    with suppress(WindowClosed), output_context as output:

        def write_frame(frame: NDArray[Any], q_values: NDArray[Any], action: int) -> None:
            output.write_frame(draw_q_value_panel(frame, q_values, action, spec.action_meanings))

        return evaluate_policy(
            policy, episodes=episodes, seed=seed, env_factory=env, on_render=write_frame
        )
    return None
