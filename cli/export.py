from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import dqn_tf
from dqn_tf.deploy.formats import EXPORT_FORMATS

from .options import allow_import_option, checkpoint_option, verbose_option
from .output import Output, print_output
from .suggestions import format_command


@click.command()
@click.argument("run")
@click.option(
    "--out",
    metavar="MODEL_BASE|FILE.keras",
    help="The directory of a SavedModel's versions, or a new .keras file."
    " [default: savedmodels/GAME or GAME-N.keras]",
)
@click.option(
    "--format",
    type=click.Choice(EXPORT_FORMATS, case_sensitive=False),
    default="savedmodel",
    show_default=True,
)
@checkpoint_option
@click.option("--distribution", is_flag=True, help="Also output each action's return distribution.")
@allow_import_option
@print_output
@verbose_option
def export(run: str, **options: Any) -> Output:
    """Write a run's policy as a SavedModel for TF Serving, or as a .keras file."""
    result = dqn_tf.export(run, **options)
    text = f"Wrote {result.path}"
    if result.version is not None:
        text += f"\n\nNext:\n  {format_command('dqn-tf', 'serve', str(Path(result.path).parent))}"
    return Output(asdict(result), text)
