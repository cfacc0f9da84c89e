import sys

import numpy as np
import pygame
import pytest

import dqn_tf
from dqn_tf.evaluation.rendering import draw_q_value_panel


def test_bars_scale_with_q_values_and_highlight_selected_action():
    frame = np.full((210, 160, 3), 99, np.uint8)
    image = draw_q_value_panel(frame, np.float32([0.2, 1.0, -1.0]), 0, ["A", "B", "C"])
    np.testing.assert_array_equal(image[:, :160], frame)
    bar_rows = image[[5, 40, 75], 164:]  # above the labels
    bar_widths = bar_rows.any(axis=2).sum(axis=1)
    assert bar_widths[1] > bar_widths[0] > bar_widths[2] > 0
    assert tuple(bar_rows[0, 0]) != tuple(bar_rows[1, 0]) == tuple(bar_rows[2, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_play_without_display_suggests_video(run_cli, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    pygame.display.quit()
    result = run_cli("play", "pong")
    assert result.exit_code == 2
    assert "--video" in result.stderr


@pytest.mark.slow
def test_window_displays_frames_until_closed(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    frames = []

    def capture_frame():
        frames.append(pygame.surfarray.array3d(pygame.display.get_surface()))
        if len(frames) == 20:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", capture_frame)
    assert dqn_tf.play("pong") is None
    assert np.shape(frames) == (20, 640, 420, 3)
    assert not np.array_equal(frames[1][:320], frames[-1][:320])
