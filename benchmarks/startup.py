"""Measures the start-up time of `dqn-tf train`: python benchmarks/startup.py

The run has one iteration. It is timed from launch until its first metrics record is written.
"""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import click
from processes import DQN_TF_COMMAND


def measure_startup_seconds(game: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        metrics_path = Path(directory, "run", "metrics.jsonl")
        flags = ["--steps=1", "--set=evaluation.every_steps=0", "--out=run"]
        start_time = time.monotonic()
        with subprocess.Popen(
            [*DQN_TF_COMMAND, "train", game, *flags],
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as child:
            while not (metrics_path.exists() and metrics_path.stat().st_size):
                if (status := child.poll()) is not None:
                    raise click.ClickException(f"`dqn-tf train {game}` exited with {status}.")
                time.sleep(0.01)
            return time.monotonic() - start_time


@click.command(help=__doc__)
@click.option("--game", default="pong", show_default=True)
@click.option("--repeats", default=5, show_default=True)
def main(game: str, repeats: int) -> None:
    durations = [measure_startup_seconds(game) for _ in range(repeats)]
    click.echo(f"{median(durations):.1f} s ({min(durations):.1f} to {max(durations):.1f})")


if __name__ == "__main__":
    main()
