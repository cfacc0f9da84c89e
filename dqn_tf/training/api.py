"""`dqn_tf.train` and `dqn_tf.resume`.

TensorFlow takes seconds to import, so it is imported only after the arguments are validated.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..runtime.console import log_to_stderr
from ..storage.lock import acquire_writer_lock
from ..storage.run_directory import RunDirectory, RunInfo, create_run_path
from ..types import EnvFactory
from .callbacks import Callback
from .custom_components import CustomComponents
from .run_config import make_resume_config, make_run_config
from .session import Session


@dataclass(frozen=True)
class ResumedRunInfo(RunInfo):
    """The `RunInfo` that `resume` returns.

    Attributes:
        resumed_from_steps: The step count of the checkpoint that was restored.
    """

    resumed_from_steps: int


def train(
    game: str | EnvFactory,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | str | None = None,
    out: str | Path | None = None,
    steps: int | str | None = None,
    frames: int | str | None = None,
    minutes: float | None = None,
    stop_at_score: float | None = None,
    init_from: str | Path | None = None,
    network: Callable[[tuple[int, ...], int], Any] | None = None,
    loss: Callable[..., Any] | None = None,
    optimizer: Any = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> RunInfo:
    """Trains an agent in a new run directory.

    Args:
        game: An Atari game, a Gymnasium id, or a function that returns a new environment.
        preset: The base settings. The default depends on the observations.
        config: A TOML file that overrides the preset.
        settings: Overrides of both, as dotted keys or nested tables.
        seed: The seed of every random stream. The default is 0.
        out: The run directory, which must be absent or empty. The default is `runs/GAME-N`.
        steps: The length of the run in agent decisions, such as 500000 or "500k".
        frames: The length in emulator frames, instead of `steps`.
        minutes: A limit on training time. Given alone, it replaces the preset's length.
        stop_at_score: Stops once a full evaluation confirms this mean return.
        init_from: A run whose best weights the new run starts from. It supplies the defaults of
            the preset and the network settings, and exploration starts at epsilon 0.1.
        network: A function from the observation shape and the action count to a Keras model
            that returns Q-values [batch_size, action_count].
        loss: A function `(online_network, target_network, batch) -> LossOutput`. It replaces
            `learner.loss` and `learner.double_q`.
        optimizer: A Keras optimiser, which is copied. It replaces `learner.optimizer` and the
            learning-rate settings.
        callbacks: Hooks into the training loop.
        progress: Whether to print progress on stderr.

    Returns:
        The final state of the run.

    Raises:
        InputError: An argument is invalid. Nothing has been written.
        RunError: Training failed. The last checkpoint is intact.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.
    """
    start_time = time.monotonic()
    run_config = make_run_config(
        game,
        preset=preset,
        config=config,
        settings={**(settings or {}), **({"network.kind": "custom"} if network else {})},
        seed=seed,
        out=out,
        steps=steps,
        frames=frames,
        minutes=minutes,
        stop_at_score=stop_at_score,
        init_from=init_from,
    )
    custom = CustomComponents(network, loss, optimizer)
    components, architecture = custom.build_for_new_run(run_config)

    with log_to_stderr(progress), ExitStack() as stack:

        def create_run() -> RunDirectory:
            path = create_run_path(run_config.output_directory, run_config.spec.name)
            stack.enter_context(acquire_writer_lock(path))
            return RunDirectory(
                path,
                run_config.spec,
                run_config.preset,
                run_config.settings,
                run_config.stop_criteria,
                architecture,
                custom.get_names(),
            )

        session = Session(run_config, components, callbacks, progress, start_time)
        return session.run(create_run).read_info()


def resume(
    run: str | Path,
    *,
    steps: int | str | None = None,
    frames: int | str | None = None,
    minutes: float | None = None,
    stop_at_score: float | None = None,
    allow_import: Collection[str] = (),
    env: EnvFactory | None = None,
    network: Callable[[tuple[int, ...], int], Any] | None = None,
    loss: Callable[..., Any] | None = None,
    optimizer: Any = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> ResumedRunInfo:
    """Continues a run from its newest readable checkpoint, as if it had never stopped.

    Args:
        run: The run directory.
        steps: The run's new total length in agent decisions.
        frames: The new total in emulator frames, instead of `steps`.
        minutes: A limit on the training time of this call.
        stop_at_score: Stops once a full evaluation confirms this mean return.
        allow_import: The modules that may be imported for the run's environment or layers.
        env: The environment factory, if the run was trained with one.
        network: The network builder. It is optional, since the run stores its architecture.
        loss: The loss function, if the run was trained with one.
        optimizer: The Keras optimiser, if the run was trained with one.
        callbacks: Hooks into the training loop.
        progress: Whether to print progress on stderr.

    Returns:
        The final state of the run.

    Raises:
        InputError: An argument or an edit of config.toml is invalid. Nothing has been written.
        RunError: Training failed. The last checkpoint is intact.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.
    """
    start_time = time.monotonic()
    directory = RunDirectory.open(run)
    with log_to_stderr(progress), acquire_writer_lock(directory.path):
        saved = directory.checkpoints.read_newest_readable()
        checkpoint = saved[1] if saved else None
        run_config = make_resume_config(
            directory,
            checkpoint,
            steps=steps,
            frames=frames,
            minutes=minutes,
            stop_at_score=stop_at_score,
            allow_import=allow_import,
            env_factory=env,
        )
        components = CustomComponents(network, loss, optimizer).build_for_stored_run(directory)

        updated = replace(
            directory, settings=run_config.settings, stop_criteria=run_config.stop_criteria
        )
        Session(run_config, components, callbacks, progress, start_time).run(lambda: updated, saved)
        start_step = checkpoint.progress.step_count if checkpoint else 0
        return ResumedRunInfo(**vars(updated.read_info()), resumed_from_steps=start_step)
