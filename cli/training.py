"""What `train` and `resume` have in common. Importing this module imports NumPy."""

from collections.abc import Callable, Collection
from dataclasses import asdict

import click

from dqn_tf import Callback, RunError, RunInfo

from .output import Output, format_run_info
from .suggestions import format_next_commands, format_resume_command

_LONG_RUN_STEPS = 500_000  # On Breakout, `fast` levels off from here.


class _ResumeHintCallback(Callback):
    """Builds the line that says how to resume, once the run directory is known."""

    def __init__(self, allow_import: Collection[str]) -> None:
        self._allow_import = allow_import
        self.hint: str | None = None

    def on_train_begin(self, run: str, game: str) -> None:
        self.hint = f"To continue: {format_resume_command(run, game, self._allow_import)}"


def run_training(train: Callable[..., RunInfo], allow_import: Collection[str] = ()) -> Output:
    """Calls `train(callbacks=...)`, and suggests the next commands however training ends."""
    callback = _ResumeHintCallback(allow_import)
    try:
        run = train(callbacks=[callback])
    except KeyboardInterrupt, SystemExit:
        if callback.hint:
            click.echo(callback.hint, err=True)
        raise
    except RunError as error:
        # After a full disk or a dead worker, resuming can succeed. Divergence would recur.
        if callback.hint and isinstance(error.__cause__, OSError):
            raise RunError(f"{error}\n{callback.hint}") from error
        raise
    commands = format_next_commands(run.run, allow_import)
    paragraphs = [format_run_info(run), "\n  ".join(["Next:", *commands])]
    if run.preset == "fast" and run.steps >= _LONG_RUN_STEPS:
        paragraphs.insert(1, "For a run of this length, `train --preset long` may score higher.")
    return Output(asdict(run), "\n\n".join(paragraphs))
