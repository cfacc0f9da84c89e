"""Displays frames in a desktop window."""

import os
from typing import Any

from numpy.typing import NDArray

from ..errors import InputError
from .video import compute_scale_factor

# SDL falls back to these drivers when there is no display.
_HEADLESS_DRIVERS = {"offscreen", "dummy"}


class WindowClosed(Exception):
    """The user closed the window or pressed Escape."""


class Window:
    """Displays frames in real time."""

    def __init__(self, title: str, frame_rate: float) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        self._pygame, self._title, self._frame_rate = pygame, title, frame_rate
        try:
            pygame.display.init()
            driver = pygame.display.get_driver()
            if driver in _HEADLESS_DRIVERS and driver != os.environ.get("SDL_VIDEODRIVER"):
                raise pygame.error
        except pygame.error as error:
            pygame.display.quit()
            raise InputError(
                "There is no display for a window. Add `video=FILE.mp4` to record to a file."
            ) from error
        self._clock = pygame.time.Clock()

    def write_frame(self, frame: NDArray[Any]) -> None:
        """Displays a uint8 RGB frame [height, width, 3], or raises `WindowClosed`."""
        pygame = self._pygame
        height, width = frame.shape[:2]
        if (window := pygame.display.get_surface()) is None:
            scale = compute_scale_factor(height)
            window = pygame.display.set_mode((width * scale, height * scale))
            pygame.display.set_caption(self._title)
        surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        window.blit(pygame.transform.scale(surface, window.get_size()), (0, 0))
        pygame.display.flip()
        for event in pygame.event.get((pygame.QUIT, pygame.KEYDOWN)):
            if event.type == pygame.QUIT or event.key == pygame.K_ESCAPE:
                raise WindowClosed
        pygame.event.clear()
        self._clock.tick(self._frame_rate)

    def close(self) -> None:
        self._pygame.display.quit()
