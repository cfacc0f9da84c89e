from dataclasses import asdict
from typing import Any

import click

import dqn_tf
from dqn_tf.config.protocols import PROTOCOLS

from .options import (
    POLICY_HELP,
    Count,
    allow_import_option,
    checkpoint_option,
    episode_seed_option,
    verbose_option,
)
from .output import Output, print_output


@click.command(epilog=POLICY_HELP)
@click.argument("policy")
@click.option(
    "--protocol",
    type=click.Choice(list(PROTOCOLS), case_sensitive=False),
    help="The evaluation protocol. [default: the run's]",
)
@click.option("--episodes", type=Count(), help="The number of episodes. [default: 30]")
@click.option(
    "--epsilon",
    type=click.FloatRange(0, 1),
    metavar="E",
    help="The probability of a random action. [default: the protocol's]",
)
@episode_seed_option
@checkpoint_option
@allow_import_option
@print_output
@verbose_option
def evaluate(policy: str, **options: Any) -> Output:
    """Measure a policy's score: its mean return over complete episodes."""
    result = dqn_tf.evaluate(policy, **options)
    return Output(asdict(result), f"{result.game}: {result}")
