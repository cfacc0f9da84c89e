from dataclasses import asdict
from typing import Any

import click

import dqn_tf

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
@click.option("--video", metavar="FILE", help="Record to a new .mp4 or .gif file, with no window.")
@click.option(
    "--episodes", type=Count(), default=1, show_default=True, help="The number of episodes."
)
@episode_seed_option
@checkpoint_option
@allow_import_option
@print_output
@verbose_option
def play(policy: str, video: str | None, **options: Any) -> Output:
    """Render a policy's episodes, with its Q-values beside each frame."""
    result = dqn_tf.play(policy, video=video, **options)
    if result is None:
        return Output({"video": None, "scores": []}, "The window was closed before the end.")
    text = f"{result.game}: {result}" + (f"\nWrote {video}" if video else "")
    return Output({"video": video, **asdict(result)}, text)
