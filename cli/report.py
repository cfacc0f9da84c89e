from dataclasses import asdict
from typing import Any

import click

import dqn_tf

from .options import allow_import_option, verbose_option
from .output import Output, print_output


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...|STUDY")
@click.option("--out", metavar="FILE.html", help="A new file. [default: report-N.html]")
@click.option(
    "--no-embeddings",
    "embeddings",
    flag_value=False,
    default=True,
    help="Omit the t-SNE and value plots, which run each policy.",
)
@allow_import_option
@print_output
@verbose_option
def report(runs: tuple[str, ...], **options: Any) -> Output:
    """Plot the papers' figures for your runs, beside the published scores."""
    result = dqn_tf.report(*runs, **options)
    return Output(
        asdict(result), f"Wrote {result.path}, and its figures and data in {result.files}"
    )
