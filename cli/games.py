import click

import dqn_tf

from .output import Output, print_output


@click.command()
@print_output
def games() -> Output:
    """List the Atari games."""
    names = dqn_tf.games()
    return Output({"games": names}, "\n".join(names))
