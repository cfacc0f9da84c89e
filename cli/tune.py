from collections import Counter
from dataclasses import asdict
from typing import Any

import click

import dqn_tf

from .options import allow_import_option, ray_address_option, study_directory_option
from .output import Output, format_table, print_output


@click.command()
@click.argument("file")
@study_directory_option
@ray_address_option
@allow_import_option
@print_output
def tune(file: str, **options: Any) -> Output:
    """Search for the best settings with Ray Tune and Optuna. Run it again to resume."""
    result = dqn_tf.tune(file, **options)
    status_counts = Counter(trial.status for trial in result.trials)
    scores = ", ".join(f"{score:.4g}" for score in result.confirmed_scores.values())
    rows = {
        "trials": ", ".join(f"{count} {status}" for status, count in status_counts.items()),
        "best": f"{result.best.run}, with a score of {result.best.scores[-1]:.4g}",
        **{key: str(value) for key, value in result.best.settings.items()},
        "fresh seeds": f"{scores} (mean {result.confirmed_mean:.4g})",
        "config": result.config,
    }
    return Output(asdict(result), format_table(rows))
