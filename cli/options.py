"""Parameter types and options that several commands use."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from dqn_tf.config.parsing import MAX_COUNT, parse_count
from dqn_tf.runtime.verbosity import VERBOSE_VARIABLE

POLICY_HELP = """POLICY is a run directory, a SavedModel, a .tflite file, a served model
(http://HOST:PORT/v1/models/NAME or grpc://HOST:PORT/NAME), or a pretrained policy such as pong."""


class Count(click.ParamType[int | str]):
    """An integer, written as 500000, 500_000, 500k, 1.5M or 1e6, or else one of `keywords`."""

    name = "n"

    def __init__(self, minimum: int = 1, keywords: tuple[str, ...] = ()) -> None:
        self._minimum, self._keywords = minimum, keywords

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> int | str:
        if (keyword := str(value).strip().lower()) in self._keywords:
            return keyword
        with suppress(ValueError):
            if self._minimum <= (count := parse_count(value)) <= MAX_COUNT:
                return count
        expected = f"an integer from {self._minimum} to {MAX_COUNT:,}, such as 30, 500k or 1.5M"
        if self._keywords:
            expected = f"{', '.join(self._keywords)} or {expected}"
        self.fail(f"expected {expected}, received {value!r}.", param, ctx)


def _set_verbose(_context: click.Context, _option: click.Parameter, verbose: bool) -> None:
    if verbose:
        os.environ[VERBOSE_VARIABLE] = "1"


verbose_option = click.option(
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_set_verbose,
    help="Show TensorFlow's and ALE's start-up messages.",
)
episode_seed_option = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="The seed of the episodes.",
)
checkpoint_option = click.option(
    "--checkpoint",
    type=Count(minimum=0, keywords=("best", "last")),
    metavar="best|last|STEP",
    help="Which of a run's weights to use. [default: best, if there is one]",
)
study_directory_option = click.option(
    "--out", metavar="STUDY", help="The study directory. [default: runs/FILE's name]"
)
ray_address_option = click.option(
    "--ray-address", metavar="ADDRESS", help="A cluster. [default: this machine only]"
)
allow_import_option = click.option(
    "--allow-import",
    multiple=True,
    metavar="MODULE",
    help="Import a module that defines an environment or a layer.",
)
_STOP_CRITERIA_OPTIONS = [
    click.option(
        "--steps",
        type=Count(),
        help="The run's total length in environment steps, such as 500k or 1.5M.",
    ),
    click.option("--frames", type=Count(), help="The run's total length in emulator frames."),
    click.option(
        "--minutes",
        type=click.FloatRange(min=0, min_open=True),
        metavar="M",
        help="A time limit for this command. Given alone, it replaces the preset's length.",
    ),
    click.option(
        "--stop-at-score",
        type=float,
        metavar="S",
        help="Stop once a full evaluation confirms this mean episode return.",
    ),
]


def add_stop_criteria_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --steps, --frames, --minutes and --stop-at-score."""
    for add_option in reversed(_STOP_CRITERIA_OPTIONS):
        command = add_option(command)
    return command
