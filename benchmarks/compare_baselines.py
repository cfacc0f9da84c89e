"""Compares training speed with other libraries: python benchmarks/compare_baselines.py

The baselines are Stable-Baselines3 and TF-Agents for `nature-2015`, and Dopamine for `atari-100k`.
Each is installed from PyPI into a virtual environment under benchmarks/.venvs, and a short trial
selects its fastest configuration. The cases are then measured in rotation, and their medians are
compared. In the last case of `nature-2015`, the replay buffer is filled to a million transitions
with copies of the warm-up.
"""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from statistics import median
from typing import Any

import click

BENCHMARKS_DIRECTORY = Path(__file__).parent.absolute()
_TRIAL_SECONDS = 6
_SB3 = "stable-baselines3==2.9.2 torch==2.16.0"

# The arguments of each `pip install`. Dopamine and TF-Agents get only the dependencies they use.
REQUIREMENTS = {
    "dopamine": [
        "tensorflow tensorboard tf-keras numpy<2.6 ale-py gymnasium opencv-python-headless tqdm",
        "jax flax optax orbax-checkpoint gin-config gym==0.23.0 python-snappy tf-slim",
        "--no-deps dopamine-rl==4.1.2",
    ],
    "sb3": [f"{_SB3} ale-py opencv-python-headless"],
    "sb3_control": [f"{_SB3} gymnasium[box2d]"],
    "tf_agents": [
        "tensorflow tensorboard tf-keras numpy<2.6 ale-py gymnasium",
        "tensorflow-probability~=0.23.0 gin-config gym==0.23.0",
        "--no-deps tf-agents==0.19.0",
    ],
}
BASELINES_BY_PRESET = {"nature-2015": ["sb3", "tf_agents"], "atari-100k": ["dopamine"]}
CANDIDATE_OPTIONS: dict[str, list[dict[str, Any]]] = {
    "dopamine": [{}],
    "sb3": [
        {"env_count": 4, "channels_last": True},
        {"env_count": 16, "channels_last": False},
        {"env_count": 16, "channels_last": True},
    ],
    "tf_agents": [
        {"env_count": 16, "threads_per_op": 0, "xla": False},
        {"env_count": 16, "threads_per_op": 1, "xla": False},
        {"env_count": 16, "threads_per_op": 0, "xla": True},
    ],
}


def ensure_virtualenv(package: str) -> Path:
    """Installs a baseline if necessary, and returns the interpreter that can import `package`."""
    if package not in REQUIREMENTS:
        return Path(sys.executable)
    directory = BENCHMARKS_DIRECTORY / ".venvs" / package
    python = directory / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (directory / "installed").exists():
        venv.create(directory, clear=True, with_pip=True)
        for arguments in REQUIREMENTS[package]:
            click.echo(f"Installing {arguments}", err=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *arguments.split()], check=True)
        (directory / "installed").touch()
    return python


def measure_steps_per_second(
    package: str, options: dict[str, Any], game: str, seconds: float
) -> float:
    script = BENCHMARKS_DIRECTORY / "baselines" / f"train_{package}.py"
    argument = json.dumps({**options, "game": game, "seconds": seconds})
    result = subprocess.run(
        [ensure_virtualenv(package), script, argument], capture_output=True, text=True
    )
    if result.returncode:
        raise click.ClickException(f"{script.name} failed:\n{result.stderr}")
    speed = float(result.stdout.split()[-1])
    click.echo(f"{speed:7.0f} steps/s  {package} {options}", err=True)
    return speed


def print_comparison(speeds: dict[str, list[float]], reference: str) -> None:
    for name, samples in speeds.items():
        click.echo(
            f"{name:<21} {median(samples):5.0f} steps/s ({min(samples):.0f} to {max(samples):.0f})"
            f"  {median(samples) / median(speeds[reference]):.2f} x {reference}"
        )


@click.command(help=__doc__)
@click.option("--game", default="pong", show_default=True, help="An ale-py ROM.")
@click.option("--preset", type=click.Choice(BASELINES_BY_PRESET), default="nature-2015")
@click.option("--seconds", default=15.0, show_default=True, help="Duration of one measurement.")
@click.option("--repeats", default=3, show_default=True, help="Measurements of each case.")
def main(game: str, preset: str, seconds: float, repeats: int) -> None:
    from dqn_tf.runtime.hardware import has_fast_bfloat16

    cases, baselines = {}, BASELINES_BY_PRESET[preset]
    for baseline in baselines:
        candidates = CANDIDATE_OPTIONS[baseline]
        best_options = candidates[0]
        if len(candidates) > 1:
            best_options = max(
                candidates,
                key=lambda x: measure_steps_per_second(baseline, x, game, _TRIAL_SECONDS),
            )
        cases[baseline] = baseline, best_options
    for precision in ["float32"] + ["bfloat16"] * has_fast_bfloat16():
        options = {"preset": preset, "settings": {"compute.precision": precision}}
        cases[f"dqn-tf {precision}"] = "dqn_tf", options
    if preset == "nature-2015":
        full_replay_options = {"settings": {"replay.capacity": 1_000_000}, "fill_replay": True}
        cases["dqn-tf, full replay"] = "dqn_tf", full_replay_options

    speeds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(repeats):
        for name, (package, options) in cases.items():
            speeds[name].append(measure_steps_per_second(package, options, game, seconds))
    print_comparison(speeds, max(baselines, key=lambda baseline: median(speeds[baseline])))


if __name__ == "__main__":
    main()
