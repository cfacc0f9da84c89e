"""Converts images to observations: resizes each one, then stacks the most recent."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .spec import SIDE_PIXELS, EnvironmentSpec, Frame
from .validation import check_type

_NIPS_RESIZED_HEIGHT, _NIPS_CROP_TOP = 110, 18
_MAX_RESIZE_CHANNELS = 4  # OpenCV's limit for area averaging
_LUMINANCE_WEIGHTS = np.array([0.2989, 0.5870, 0.1140])  # as in ALE's greyscale palette


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Returns whether `shape` is [channels, height, width]."""
    return len(shape) == 3 and shape[0] < min(shape[1:])


def move_channels_last(image: NDArray[Any]) -> NDArray[Any]:
    """Returns a channels-first image as [height, width, channels], and any other unchanged."""
    return np.moveaxis(image, 0, -1) if is_channels_first(image.shape) else image


def resize_image(image: NDArray[Any]) -> Frame:
    """Resizes a uint8 image to [84, 84, channels] by area averaging."""
    if image.ndim == 3 and image.shape[2] > _MAX_RESIZE_CHANNELS:
        groups = np.array_split(image, math.ceil(image.shape[2] / _MAX_RESIZE_CHANNELS), axis=2)
        return np.concatenate(list(map(resize_image, groups)), axis=2)
    resized = cv2.resize(image, (SIDE_PIXELS, SIDE_PIXELS), interpolation=cv2.INTER_AREA)
    return resized.reshape(SIDE_PIXELS, SIDE_PIXELS, -1)


def preprocess_atari_frame(previous: NDArray[Any], last: NDArray[Any], screen: str) -> Frame:
    """Converts a step's last two greyscale emulator frames to uint8 [84, 84, 1]."""
    if screen == "nips":
        size = SIDE_PIXELS, _NIPS_RESIZED_HEIGHT
        resized = cv2.resize(last, size, interpolation=cv2.INTER_AREA)
        return resized[_NIPS_CROP_TOP : _NIPS_CROP_TOP + SIDE_PIXELS, :, None]
    # Some sprites are drawn only on every other frame.
    return resize_image(np.maximum(previous, last))


def stack_frames(frames: Sequence[Frame], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Concatenates frames, or batches of frames, along the last axis."""
    *leading_shape, channel_count = frames[0].shape
    if channel_count > 1:
        return np.concatenate(frames, axis=-1, out=out)
    # OpenCV interleaves single channels many times faster than NumPy does.
    flat_out = None if out is None else out.reshape(1, -1, len(frames))
    merged = cv2.merge([frame.reshape(1, -1) for frame in frames], flat_out)
    return merged.reshape(*leading_shape, len(frames))


class FrameStack:
    """The most recent frames of an episode, padded with zeros before its first frame."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._padding = [np.zeros(spec.frame_shape, spec.observation_dtype)] * spec.stacked_frames
        self._frames = deque(self._padding, int(spec.stacked_frames))

    def clear(self) -> None:
        self._frames.extend(self._padding)

    def add(self, frame: Frame) -> NDArray[Any]:
        """Appends `frame`, and returns the observation that ends with it."""
        if len(self._padding) == 1:
            return frame
        self._frames.append(frame)
        return stack_frames(self._frames)


class Preprocessor:
    """Converts one environment's observations to a policy's, without TensorFlow.

    It resizes camera images and stacks frames, and returns any other observation unchanged.

    Args:
        spec: The policy's `spec`.

    Raises:
        InputError: `spec` is not an `EnvironmentSpec`.
    """

    def __init__(self, spec: EnvironmentSpec) -> None:
        check_type("spec", spec, EnvironmentSpec)
        self._spec, self._frame_stack = spec, FrameStack(spec)

    def reset(self) -> None:
        """Clears the frame stack. Call it at the start of each episode."""
        self._frame_stack.clear()

    def observe(self, *screens: Any) -> Any:
        """Adds one step's observation to the frame stack.

        Args:
            *screens: The environment's observation. A camera image is uint8, with its channels
                first or last. On Atari, pass the step's RGB images, oldest first: at least the
                last two, so that flickering sprites are included.

        Returns:
            One observation for `Policy.act`. For images it is uint8, with shape
            `spec.observation_shape`.

        Raises:
            InputError: There is no observation, or it has the wrong dtype or shape.
        """
        spec = self._spec
        if spec.has_pixels:
            return self._observe_images(screens)
        if len(screens) != 1:
            raise InputError(f"`screens` must be one observation, received {len(screens)}.")
        if spec.stacked_frames == 1:
            return screens[0]
        return self._frame_stack.add(
            replace(spec, stacked_frames=1).pack_observations(screens)[0].copy()
        )

    def _observe_images(self, screens: Sequence[Any]) -> NDArray[np.uint8]:
        spec = self._spec
        images = [np.atleast_3d(screen) for screen in screens[-2:]]
        if spec.kind == "image":
            images = [
                np.atleast_3d(move_channels_last(np.asarray(screen))) for screen in screens[-1:]
            ]
        channels = 3 if spec.kind == "atari" else spec.frame_shape[-1]
        if not images or any(i.dtype != np.uint8 or i.shape[2:] != (channels,) for i in images):
            received = " and ".join(f"{image.dtype} {image.shape}" for image in images) or "none"
            raise InputError(
                f"`screens` must be uint8 images of shape (height, width, {channels}),"
                f" received {received}."
            )
        if spec.kind != "atari":
            return self._frame_stack.add(resize_image(images[-1]))
        frames = [(image @ _LUMINANCE_WEIGHTS + 0.5).astype(np.uint8) for image in images]
        return self._frame_stack.add(preprocess_atari_frame(frames[0], frames[-1], spec.screen))
