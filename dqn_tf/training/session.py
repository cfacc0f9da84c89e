"""One invocation of `train` or `resume`: builds the components, restores them, and trains."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..config.loading import flatten_keys
from ..errors import RunError
from ..runtime.hardware import get_machine_fingerprint
from ..runtime.signals import defer_signals
from ..storage.metrics_log import MetricsWriter
from ..storage.records import Checkpoint, EvaluationHistory
from ..storage.run_directory import RunDirectory
from . import builders
from .baseline import BaselineRecorder
from .callbacks import Callback
from .checkpointing import CheckpointManager
from .episode_video import EpisodeRecorder
from .learner_cache import get_learner_cache
from .metrics import MetricsRecorder
from .progress import ProgressCallback
from .restoring import restore_checkpoint
from .run_config import RunConfig
from .trainer import Trainer


@dataclass(frozen=True)
class Session:
    """The arguments of one invocation, once they have been validated."""

    config: RunConfig
    components: dict[str, Any]  # the keyword arguments of `build_agent`
    callbacks: Sequence[Callback]
    show_progress: bool
    start_time: float

    def run(
        self, open_run: Callable[[], RunDirectory], saved: tuple[Path, Checkpoint] | None = None
    ) -> RunDirectory:
        """Trains from the step file `saved`, or from step 0.

        `open_run` returns the locked run directory. It is called once the agent is built, and
        nothing is written until the checkpoint is restored, so invalid input changes no file.
        """
        config, settings, callbacks = self.config, self.config.settings, list(self.callbacks)
        checkpoint = saved[1] if saved else None
        hardware = builders.configure_hardware(settings)
        machine = get_machine_fingerprint(hardware)
        with ExitStack() as stack:
            pending_count = checkpoint.replay.latest_add_count if checkpoint else 0
            cache = get_learner_cache()
            # Without a checkpoint to restore, a cached learner would keep its trained weights.
            learner = cache.get_learner(settings) if saved else None
            agent = stack.enter_context(
                builders.build_agent(
                    config, pending_count, cached_learner=learner, **self.components
                )
            )
            cache.store_learner(settings, agent.learner)
            evaluations = builders.build_evaluation_scheduler(config, hardware, agent.collector)
            stack.callback(evaluations.close)
            run = open_run()
            manager = CheckpointManager(run, agent.replay_buffer)
            if saved:
                evaluations.history = restore_checkpoint(*saved, agent, manager, machine)
            if not manager.restore_best():
                evaluations.history = EvaluationHistory()

            if self.show_progress:
                progress = ProgressCallback(config, hardware, self.start_time)
                callbacks.insert(0, stack.enter_context(closing(progress)))
            metrics_state = checkpoint.metrics if checkpoint else None
            log_bytes = metrics_state.log_bytes if metrics_state else 0
            try:
                with defer_signals() as signals, ExitStack() as logs:
                    run.write()
                    for callback in callbacks:
                        callback.on_train_begin(str(run.path), run.spec.name)
                    manager.move_corrupt_files()
                    listeners = [callback.on_metrics for callback in callbacks]
                    writer = MetricsWriter(
                        run.path, run.spec.frames_per_step, agent.step_count, log_bytes, listeners
                    )
                    logs.callback(writer.close)
                    names = {"game": run.spec.name, "preset": run.preset}
                    hparams = names | flatten_keys(asdict(settings))
                    writer.tensorboard.write_settings(agent.step_count, hparams)
                    recorder = EpisodeRecorder(config, agent.collector.suspend)
                    metrics_period = settings.metrics.every_steps
                    Trainer(
                        agent=agent,
                        metrics=MetricsRecorder(agent, writer, metrics_period, metrics_state),
                        evaluations=evaluations,
                        baseline=BaselineRecorder(run.spec, evaluations.evaluator, settings.seed),
                        recorder=recorder if settings.metrics.video_steps else None,
                        checkpoints=manager,
                        callbacks=callbacks,
                        machine=machine,
                        max_steps=config.max_steps,
                        max_seconds=config.max_seconds,
                        checkpoint_period_steps=settings.checkpoint.every_steps,
                        checkpoint_period_seconds=settings.checkpoint.every_seconds,
                        start_time=self.start_time,
                        previous_seconds=checkpoint.progress.seconds if checkpoint else 0.0,
                    ).train(signals)
            except OSError as error:  # such as a full disk, or a dead worker process
                raise RunError(
                    f"Training stopped: {error}. The last checkpoint of {run.path} is intact."
                ) from error
        return run
