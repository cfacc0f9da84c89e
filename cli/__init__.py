"""The `dqn-tf` command. Numerical libraries are imported only when a command runs."""

import sys

import click

import dqn_tf
from dqn_tf.runtime.command_line import configure_command_line_process

from .convert import convert
from .evaluate import evaluate
from .export import export
from .games import games
from .group import CommandGroup
from .info import info
from .play import play
from .presets import presets
from .report import report
from .resume import resume
from .serve import serve
from .study import study
from .train import train
from .tune import tune


@click.group(
    cls=CommandGroup,
    commands=[
        train,
        resume,
        evaluate,
        play,
        export,
        convert,
        serve,
        report,
        study,
        tune,
        info,
        games,
        presets,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(dqn_tf.__version__, prog_name="dqn-tf")
def main() -> None:
    """Deep Q-learning from pixels. Start with: dqn-tf train pong --stop-at-score 18"""
    # Lets `my_module:MyEnv-v0` import from the working directory. Appended, so it shadows nothing.
    sys.path.append("")


def run_process() -> None:
    """The entry point of a process that runs only this command."""
    configure_command_line_process()
    main(prog_name="dqn-tf")
