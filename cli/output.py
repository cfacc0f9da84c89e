"""Prints a command's result on stdout, as text or JSON."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:
    from dqn_tf import RunInfo


class Output(NamedTuple):
    """A command's result: `fields` is printed with --json, and `text` without it."""

    fields: Mapping[str, Any]
    text: str
    exit_status: int = 0


def print_output(command: Callable[..., Output]) -> Callable[..., None]:
    """Decorates `command` to print the `Output` that it returns, and adds --json."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @wraps(command)
    def run_command(as_json: bool, **options: Any) -> None:
        with redirect_stdout(sys.stderr):  # A user's environment may print.
            output = command(**options)
        click.echo(json.dumps(output.fields) if as_json else output.text)
        if output.exit_status:
            sys.exit(output.exit_status)

    return run_command


def format_table(rows: Mapping[str, object]) -> str:
    """Returns `rows` as two aligned columns."""
    width = max(map(len, rows))
    return "\n".join(f"{label:<{width}}  {value}" for label, value in rows.items())


def format_run_info(run: RunInfo) -> str:
    best = "none evaluated"
    if run.best_score is not None:
        best = f"{run.best_score:.2f} at step {run.best_steps:,} ({run.protocol} protocol)"
    minutes, seconds = divmod(round(run.seconds), 60)
    rows = {
        "run": run.run,
        "game": f"{run.game}, preset {run.preset}, seed {run.seed}, {run.precision}",
        "trained": f"{run.steps:,} steps, {run.frames:,} frames and {run.updates:,} updates"
        f" in {minutes} min {seconds} s",
        "best": best,
        "weights": f"sha256 {run.weights_sha256}",
    }
    return format_table(rows)
