"""Compares the time to solve control tasks with SB3's: python benchmarks/compare_control.py

dqn-tf has its default settings, and Stable-Baselines3 has RL Zoo's values for each task. Each run
is timed from launch to exit. If Stable-Baselines3 ends without the score, its time still counts,
so a ratio can be too low. LunarLander needs Box2D: see docs/environments.md.
"""

import json
import subprocess
import tempfile
import time
from statistics import geometric_mean, median

import click
from compare_baselines import BENCHMARKS_DIRECTORY, ensure_virtualenv
from processes import DQN_TF_COMMAND

TARGET_SCORES = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "MountainCar-v0": -110,
    "LunarLander-v3": 200,
}
PACKAGES = ("dqn-tf", "sb3")


def measure_seconds(package: str, task: str, seed: int) -> float:
    score = TARGET_SCORES[task]
    with tempfile.TemporaryDirectory() as output_directory:
        if package == "sb3":
            script = BENCHMARKS_DIRECTORY / "baselines" / "solve_sb3.py"
            command = [
                str(ensure_virtualenv("sb3_control")),
                str(script),
                task,
                str(score),
                str(seed),
            ]
        else:
            options = [f"--stop-at-score={score}", f"--seed={seed}", f"--out={output_directory}"]
            command = [*DQN_TF_COMMAND, "train", task, *options, "--json"]
        start_time = time.monotonic()
        process = subprocess.run(command, capture_output=True, text=True)
        seconds = time.monotonic() - start_time
    if process.returncode:
        raise click.ClickException(f"{package} failed on {task}:\n{process.stderr}")
    result = json.loads(process.stdout)
    is_solved = result["is_solved"] if package == "sb3" else result["best_score"] >= score
    outcome = "solved" if is_solved else "not solved"
    click.echo(
        f"{task} {package} seed {seed}: {outcome}, {result['steps']:,} steps, {seconds:.1f} s"
    )
    return seconds if is_solved or package == "sb3" else float("inf")


@click.command(help=__doc__)
@click.option("--task", "tasks", type=click.Choice(TARGET_SCORES), multiple=True)
@click.option("--package", "packages", type=click.Choice(PACKAGES), multiple=True)
@click.option("--seed", "seeds", type=int, multiple=True, default=range(1, 6), show_default=True)
def main(tasks: tuple[str, ...], packages: tuple[str, ...], seeds: tuple[int, ...]) -> None:
    ratios = []
    for task in tasks or TARGET_SCORES:
        medians = {
            package: median(measure_seconds(package, task, seed) for seed in seeds)
            for package in packages or PACKAGES
        }
        click.echo(f"{task} medians: " + ", ".join(f"{k} {v:.1f} s" for k, v in medians.items()))
        if len(medians) == len(PACKAGES):
            ratios.append(medians["sb3"] / medians["dqn-tf"])
            click.echo(f"{task} ratio: {ratios[-1]:.1f}")
    if ratios and all(ratios):
        click.echo(f"Geometric mean of the ratios: {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
