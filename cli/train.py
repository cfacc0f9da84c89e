import ast
import tomllib
from contextlib import suppress
from dataclasses import asdict
from datetime import date, time
from functools import partial
from typing import Any

import click

import dqn_tf

from .options import add_stop_criteria_options, verbose_option
from .output import Output, print_output


def _parse_literal(text: str) -> Any:
    """Returns the TOML value or Python literal that `text` spells, and otherwise `text`."""
    with suppress(ValueError, RecursionError):
        value = tomllib.loads(f"value = {text}")["value"]
        if not isinstance(value, date | time):
            return value
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        return ast.literal_eval(text)
    return text


def _parse_settings(
    _context: click.Context, _option: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, Any]:
    from dqn_tf.config.loading import is_kwarg_key

    settings = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise click.BadParameter(
                f"expected KEY=VALUE, such as env.count=8, received {assignment!r}."
            )
        settings[key] = _parse_literal(value) if is_kwarg_key(key) else value
    return settings


@click.command()
@click.argument("game")
@click.option("--preset", metavar="NAME", help="[default: fast, control or tabular]")
@click.option("--config", metavar="FILE.toml", help="Settings that override the preset's.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    callback=_parse_settings,
    metavar="KEY=VALUE",
    help="Override one setting.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    metavar="N",
    help="The same seed gives the same weights. [default: 0]",
)
@click.option("--out", metavar="RUN", help="A new run directory. [default: runs/GAME-N]")
@click.option("--init-from", metavar="RUN", help="Start from the best weights of another run.")
@add_stop_criteria_options
@click.option("--dry-run", is_flag=True, help="Print the settings, memory and disk, then stop.")
@print_output
@verbose_option
def train(game: str, dry_run: bool, **options: Any) -> Output:
    """Train an agent on an Atari game or a Gymnasium environment.

    GAME is a name such as pong, "Space Invaders", ALE/Breakout-v5 or CartPole-v1.
    """
    if dry_run:
        return _describe_run_config(game, **options)
    from .training import run_training

    return run_training(partial(dqn_tf.train, game, **options))


def _describe_run_config(game: str, **options: Any) -> Output:
    from dqn_tf.config.loading import format_config
    from dqn_tf.training.run_config import make_run_config

    config = make_run_config(game, **options)
    fields = {
        "game": config.spec.name,
        "preset": config.preset,
        "memory_bytes": config.resources.memory_bytes,
        "disk_bytes": config.resources.disk_bytes,
        "settings": asdict(config.settings),
    }
    header = (
        f"# {config.spec.name} needs about {config.resources.memory_bytes / 1e9:.1f} GB of memory"
        f" and {config.resources.disk_bytes / 1e6:,.0f} MB of disk."
    )
    return Output(fields, f"{header}\n{format_config(config.preset, config.settings)}".rstrip())
