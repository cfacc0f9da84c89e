"""Times `study` and `tune` on CartPole: python benchmarks/ray_commands.py"""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from commands import time_command

_STUDY_TEMPLATE = """
games = ["CartPole-v1"]
seeds = {seeds}
steps = 3_000
"""
_SEARCH_TEMPLATE = """
games = ["CartPole-v1"]
seeds = [1, 2, 3]
steps = 27_000
trials = {trial_count}

[search]
learner.learning_rate = {{ min = 1e-5, max = 0.1, log = true }}
learner.discount = [0.5, 0.9, 0.99]
learner.target_copy_updates = {{ min = 10, max = 10_000, log = true }}
"""


@click.command(help=__doc__)
def main() -> None:
    with TemporaryDirectory() as directory, chdir(directory):
        for run_count in (2, 16):
            path = Path(f"{run_count}-runs.toml")
            path.write_text(_STUDY_TEMPLATE.format(seeds=list(range(run_count))))
            time_command(f"study {path}")
        for trial_count in (3, 24):
            path = Path(f"{trial_count}-trials.toml")
            path.write_text(_SEARCH_TEMPLATE.format(trial_count=trial_count))
            time_command(f"tune {path}")


if __name__ == "__main__":
    main()
