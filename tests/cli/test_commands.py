"""Each command's output, and its handling of invalid input."""

import json
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import pytest


def run_python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, check=True)


@pytest.mark.slow
def test_help_imports_no_numerical_library():
    code = """
import sys
from dqn_tf.cli import main
for command in [[], *([name] for name in main.commands)]:
    main([*command, "--help"], standalone_mode=False)
print({"numpy", "tensorflow", "gymnasium"} & set(sys.modules))
"""
    assert run_python("-c", code).stdout.splitlines()[-1] == "set()"


@pytest.mark.slow
def test_train_prints_only_json_on_stdout_and_no_native_logs():
    options = ["--frames", "1k", "--set", "evaluation.every_steps=0", "--json"]
    process = run_python("-m", "dqn_tf.cli", "train", "ALE/Pong-v5", *options)
    result = json.loads(process.stdout)
    assert (result["game"], result["preset"], result["frames"]) == ("pong", "fast", 1024)
    # On a slow machine, progress lines follow the header.
    header = [line for line in process.stderr.splitlines() if " steps, score " not in line]
    labels = [line.split()[0] for line in header]
    assert labels == ["env", "preset", "precision", "memory", "until", "run"]
    assert "sticky actions 0.25" in process.stderr


@pytest.mark.slow
def test_user_module_output_goes_to_stderr(run_cli, cartpole_run):
    Path("printing_module.py").write_text("print('hello')")
    result = run_cli("export", cartpole_run, "--allow-import", "printing_module", "--json")
    assert json.loads(result.stdout)["version"] == 1
    assert "hello" in result.stderr


def test_dry_run_prints_reusable_config_and_writes_nothing(run_cli):
    result = run_cli("train", "pong", "--dry-run", "--set", "Replay.Capacity = 50k")
    assert "GB of memory" in result.stdout
    assert not list(Path().iterdir())
    Path("config.toml").write_text(result.stdout)
    result = run_cli("train", "pong", "--dry-run", "--json", "--config", "config.toml")
    assert json.loads(result.stdout)["settings"]["replay"]["capacity"] == 50_000


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train pnog", "Did you mean pong"),
        ("train pong --steps lots", "'--steps': expected an integer from 1"),
        ("train pong --steps 1k --frames 1k", "not both"),
        ("train pong --minutes -1", "'--minutes': -1.0 is not in the range"),
        ("train pong --stop-at-score nan", "--stop-at-score must be"),
        ("train pong --stop-at-score 1 --set evaluation.every_steps=0", "every_steps above 0"),
        ("train pong --set env.count", "KEY=VALUE"),
        ("train pong --config absent.toml", "Cannot read absent.toml"),
        ("train pong --preset control", "Use --preset fast"),
        ("train cartpole --preset fast", "Use --preset control"),
        ("train cartpole --set env.sticky_action_probability=0.2", "only to Atari"),
        ("train pong --steps 1e11 --set replay.capacity=1e11", "would fit with replay.capacity="),
        ("train pong --set replay.capacity=8", "at least learner.batch_size"),
        ("train pong --set replay.enabled=false --set env.count=4", "env.count must be 1"),
        ("train pong --preset nips-2013 --set learner.double_q=true", "requires learner.target"),
        (
            "train taxi --set replay.enabled=false --set replay.sampling=prioritized",
            "requires replay.enabled=true",
        ),
        ("train pong --set network.kind=custom", "requires `network`"),
        ("report absent", "does not exist"),
        ("study absent.toml", "Cannot read"),
        ("tune absent.toml", "Cannot read"),
        ("resume absent", "does not exist"),
        ("export .", "no run.json"),
        ("export . --format onnx", "'onnx' is not one of 'savedmodel', 'keras'"),
        ("serve .", "nor a model"),
        ("serve . --port 65536", "'--port': 65536 is not in the range"),
        ("convert pong --out a.zip", "must end in .tflite"),
        ("convert pong --out a.tflite --quantize int4", "'--quantize': 'int4' is not one of"),
        ("convert pong --out a.tflite --quantize INT8", "MODEL must be a run directory or a Saved"),
        ("evaluate pong --epsilon nan", "--epsilon must be"),
        ("evaluate pong --checkpoint last", "--checkpoint applies only to a run"),
        ("evaluate pong --checkpoint newest", "expected best, last or an integer"),
        ("evaluate absent", "does not exist"),
        ("info .", "no run.json"),
        ("presets slow", "There is no preset"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(run_cli, command, message):
    result = run_cli(*command.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert not list(Path().iterdir())


def test_existing_output_is_never_overwritten(run_cli):
    Path("existing").mkdir()
    Path("existing/a.mp4").write_text("user data")
    assert run_cli("train", "cartpole", "--out", "existing").exit_code == 2
    assert run_cli("train", "cartpole", "--out", "existing/a.mp4").exit_code == 2
    assert run_cli("play", "pong", "--video", "existing/a.mp4").exit_code == 2
    assert [path.read_text() for path in Path("existing").iterdir()] == ["user data"]


@pytest.mark.slow
def test_evaluate_uses_run_protocol(run_cli, pong_run):
    result = json.loads(run_cli("evaluate", pong_run, "--episodes", 2, "--json").stdout)
    assert (result["game"], result["protocol"], result["epsilon"]) == ("pong", "noop", 0.001)
    assert len(result["scores"]) == 2
    assert -21 <= result["mean"] < -15
    assert "does not apply" in run_cli("evaluate", pong_run, "--protocol", "Greedy").stderr


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["-an episode.mp4", "a.GIF"])
def test_play_records_one_frame_per_step(run_cli, cartpole_run, file_name):
    result = json.loads(run_cli("play", cartpole_run, f"--video={file_name}", "--json").stdout)
    frame_count, _ = imageio_ffmpeg.count_frames_and_secs(Path(file_name).absolute())
    assert [frame_count] == result["scores"]
    assert [path.name for path in Path().iterdir()] == [file_name]


def test_games_and_presets_output(run_cli):
    assert "ms_pacman" in run_cli("games").stdout.split()
    presets = json.loads(run_cli("presets", "--json").stdout)["presets"]
    assert {"fast", "nature-2015", "control"} <= set(presets)
    assert "capacity = 1000000" in run_cli("presets", "nature-2015").stdout
