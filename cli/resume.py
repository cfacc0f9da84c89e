from functools import partial
from typing import Any

import click

import dqn_tf

from .options import add_stop_criteria_options, allow_import_option, verbose_option
from .output import Output, print_output


@click.command()
@click.argument("run")
@add_stop_criteria_options
@allow_import_option
@print_output
@verbose_option
def resume(run: str, **options: Any) -> Output:
    """Continue a run as if it had never stopped, or extend a finished one."""
    from .training import run_training

    return run_training(partial(dqn_tf.resume, run, **options), options["allow_import"])
