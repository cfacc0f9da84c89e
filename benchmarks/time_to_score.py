"""Measures the wall-clock time to a confirmed score: python benchmarks/time_to_score.py pong 18

Each seed is one `dqn-tf train --stop-at-score` command, timed from launch to exit.
"""

import json
import subprocess
import time
from statistics import median

import click
from processes import DQN_TF_COMMAND


@click.command(help=__doc__)
@click.argument("game")
@click.argument("score", type=float)
@click.option("--seed", "seeds", multiple=True, default=("1", "2", "3"), show_default=True)
def main(game: str, score: float, seeds: tuple[str, ...]) -> None:
    durations = []
    for seed in seeds:
        arguments = ["train", game, f"--stop-at-score={score}", "--seed", seed, "--json"]
        start_time = time.monotonic()
        run = json.loads(subprocess.check_output([*DQN_TF_COMMAND, *arguments]))
        seconds = time.monotonic() - start_time
        is_reached = run["best_score"] is not None and run["best_score"] >= score
        durations.append(seconds if is_reached else float("inf"))
        click.echo(
            f"seed {seed}: {run['best_score']} after {run['steps']:,} steps"
            f" and {seconds:.0f} s, in {run['run']}"
        )
    click.echo(f"median: {median(durations):.0f} s")


if __name__ == "__main__":
    main()
