import shlex
import sys
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import psutil
import pytest

import dqn_tf

pytestmark = pytest.mark.slow

TFLITE_MODEL = Path(__file__).parent.parent / "stored" / "1" / "cartpole.tflite"
each_format = pytest.mark.parametrize("suffix", [".mp4", ".gif"])


@each_format
def test_video_has_one_frame_per_step(suffix):
    path = Path("videos", f"episode{suffix}")
    result = dqn_tf.play(TFLITE_MODEL, video=path)
    assert list(path.parent.iterdir()) == [path]
    assert imageio_ffmpeg.count_frames_and_secs(path)[0] == result.mean  # 1 reward per step


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@each_format
@pytest.mark.parametrize(
    "script",
    [
        'set -- "${@:1:$#-1}"; touch "$output"; exec "$ffmpeg" "$@" -f "${output##*.}" /dev/full',
        'ulimit -f 1; trap "" XFSZ; exec "$ffmpeg" "$@"',
        '"$ffmpeg" "$@"; exit 3',
        "exit 3",
    ],
    ids=["disk-full", "file-size-limit", "fails-at-end", "fails-at-start"],
)
def test_encoder_failure_exits_1_and_leaves_no_file(
    run_cli, monkeypatch, tmp_path_factory, script, suffix
):
    wrapper = tmp_path_factory.mktemp("bin") / "ffmpeg"
    wrapper.write_text(
        f'#!/bin/bash\nffmpeg={shlex.quote(imageio_ffmpeg.get_ffmpeg_exe())} output="${{!#}}"\n'
        f'[[ $output == *{suffix} ]] || exec "$ffmpeg" "$@"\n{script}\n'
    )
    wrapper.chmod(0o700)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(wrapper))
    result = run_cli("play", TFLITE_MODEL, "--video", f"videos/episode{suffix}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert not list(Path().iterdir())
    assert f"Cannot write videos/episode{suffix} (ffmpeg exited" in result.stderr
    assert ("No space left on device" in result.stderr) == ("/dev/full" in script)


def test_missing_encoder_raises_run_error(monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(Path("absent").absolute()))
    with pytest.raises(dqn_tf.RunError, match="ffmpeg did not start"):
        dqn_tf.play(TFLITE_MODEL, video="episode.mp4")


@pytest.mark.parametrize("error_type", [SystemExit, KeyboardInterrupt])
def test_interrupt_leaves_no_encoder_process_or_file(error_type):
    encoders = []

    class InterruptedEnv(gymnasium.Wrapper):
        def step(self, action):
            encoders.extend(p for p in psutil.Process().children() if "ffmpeg" in p.name())
            raise error_type

    with pytest.raises(error_type):
        dqn_tf.play(
            TFLITE_MODEL,
            video="videos/episode.mp4",
            env=lambda: InterruptedEnv(gymnasium.make("CartPole-v1", render_mode="rgb_array")),
        )
    assert [encoder.is_running() for encoder in encoders] == [False]
    assert not list(Path().iterdir())
