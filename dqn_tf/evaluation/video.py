"""Encodes frames to a video file with ffmpeg."""

import math
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import imageio_ffmpeg
from numpy.typing import NDArray

from ..errors import RunError
from ..filesystem import write_atomically

_MIN_HEIGHT_PIXELS = 400  # Video players and window managers blur a smaller image.


def compute_scale_factor(height: int) -> int:
    """Returns the integer factor by which to enlarge an image of `height` pixels for display."""
    return math.ceil(_MIN_HEIGHT_PIXELS / height)


def _get_output_options(suffix: str, height: int) -> list[str]:
    if suffix == ".gif":
        # A fixed palette lets a frame store only what changed, and needs no second pass.
        return ["-vcodec", "gif", "-pix_fmt", "rgb8", "-sws_dither", "none"]
    # ffmpeg's default codec for .mp4 is H.264, which needs an even width and height.
    scale = compute_scale_factor(height)
    filters = f"scale=iw*{scale}:ih*{scale}:flags=neighbor,pad=ceil(iw/2)*2:ceil(ih/2)*2"
    return ["-pix_fmt", "yuv420p", "-vf", filters]


class VideoEncoder:
    """Pipes frames to ffmpeg, which starts when the first frame determines their size.

    `imageio_ffmpeg.write_frames` is not used because it ignores ffmpeg's exit status.
    """

    def __init__(self, path: Path, temporary_path: Path, frame_rate: float) -> None:
        self._path, self._temporary_path, self._frame_rate = path, temporary_path, frame_rate
        self._process: subprocess.Popen[bytes] | None = None

    def write_frame(self, frame: NDArray[Any]) -> None:
        """Appends a uint8 RGB frame [height, width, 3]. Raises `RunError` if ffmpeg has exited."""
        if self._process is None:
            self._process = self._start_process(*frame.shape[:2])
        assert self._process.stdin
        try:
            self._process.stdin.write(frame.tobytes())
        except OSError as error:
            self.finish()  # Raises with ffmpeg's own message, if it reports a failure.
            raise self._make_error("ffmpeg exited before the last frame") from error

    def finish(self) -> None:
        """Waits for ffmpeg to complete the file. Raises `RunError` if it fails."""
        assert self._process
        _, stderr = self._process.communicate()
        if status := self._process.returncode:
            # The first line has the cause, after a prefix such as "[out#0/mp4 @ 0x55d0] ".
            first_line = stderr.decode(errors="replace").strip().partition("\n")[0]
            cause = re.sub(r"^\[.*?\] ", "", first_line).strip() or "no message"
            raise self._make_error(f"ffmpeg exited with status {status}: {cause}")

    def close(self) -> None:
        """Kills ffmpeg if it is still running."""
        if self._process:
            # Popen's context manager closes the pipes, and flushing stdin then fails.
            with suppress(OSError), self._process:
                self._process.kill()
            self._process.wait()

    def _start_process(self, height: int, width: int) -> subprocess.Popen[bytes]:
        arguments = [
            *("-v", "error", "-xerror"),  # Without -xerror, some write errors give status 0.
            *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}"),
            *("-r", str(Fraction(self._frame_rate).limit_denominator()), "-i", "-"),
            *_get_output_options(self._path.suffix.lower(), height),
            # An absolute path cannot be mistaken for an option or a URL.
            *("-y", str(self._temporary_path.absolute())),
        ]
        try:
            return subprocess.Popen(
                [imageio_ffmpeg.get_ffmpeg_exe(), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
        except (OSError, RuntimeError) as error:
            raise self._make_error(f"ffmpeg did not start: {error}") from error

    def _make_error(self, cause: str) -> RunError:
        return RunError(f"Cannot write {self._path} ({cause}).")


@contextmanager
def record_video(path: Path, frame_rate: float) -> Iterator[VideoEncoder]:
    """Yields an encoder. `path` is created only if both the block and the encoder succeed."""
    with (
        write_atomically(path) as temporary_path,
        closing(VideoEncoder(path, temporary_path, frame_rate)) as encoder,
    ):
        yield encoder
        encoder.finish()
