"""Measures memory, checkpoint time and resume time: python benchmarks/full_replay.py

The replay buffer is filled with a random policy, which is fast. The run is then resumed, and trains
past its next checkpoint.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median_high
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import psutil

import dqn_tf

_TRAINING_STEPS = 51_000  # more than the checkpoint interval


class CheckpointSample(NamedTuple):
    steps: int
    seconds: float
    resident_bytes: int


class TimingCallback(dqn_tf.Callback):
    """Times a checkpoint as the duration of its iteration, minus the recent median duration."""

    def __init__(self) -> None:
        self._iteration_start_time = time.monotonic()
        self.iteration_seconds: list[float] = []  # The first includes start-up.
        self.checkpoints: list[CheckpointSample] = []

    def should_stop(self, steps: int) -> bool:
        now = time.monotonic()
        self.iteration_seconds.append(now - self._iteration_start_time)
        self._iteration_start_time = now
        return False

    def on_checkpoint(self, steps: int) -> None:
        median_seconds = median_high(self.iteration_seconds[-9:] or [0.0])
        seconds = time.monotonic() - self._iteration_start_time - median_seconds
        resident_bytes = psutil.Process().memory_info().rss
        self.checkpoints.append(CheckpointSample(steps, seconds, resident_bytes))


def fill_replay_buffer(game: str, capacity: int, steps: int, run: str) -> list[CheckpointSample]:
    timing = TimingCallback()
    settings = {
        "replay.capacity": capacity,
        "replay.warmup_steps": steps,
        "evaluation.every_steps": 0,
    }
    dqn_tf.train(
        game, preset="nature-2015", steps=steps, settings=settings, out=run, callbacks=[timing]
    )
    return timing.checkpoints


@click.command(help=__doc__)
@click.option("--game", default="ms_pacman", show_default=True)
@click.option("--capacity", default=1_000_000, show_default=True)
def main(game: str, capacity: int) -> None:
    fill_steps = capacity * 5 // 4
    with TemporaryDirectory() as run:
        # In a subprocess, so that its memory and imports do not affect the resume.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            samples = executor.submit(fill_replay_buffer, game, capacity, fill_steps, run).result()
        timing = TimingCallback()
        dqn_tf.resume(run, steps=fill_steps + _TRAINING_STEPS, callbacks=[timing], progress=False)

    full_samples = [sample for sample in samples if sample.steps >= capacity]
    growth_bytes = full_samples[0].resident_bytes - samples[1].resident_bytes
    click.echo(f"{growth_bytes / (capacity - samples[1].steps):,.0f} bytes per transition")
    gigabytes = " ".join(f"{sample.resident_bytes / 1e9:.2f}" for sample in full_samples)
    click.echo(f"GB with a full buffer: {gigabytes}")
    click.echo(f"resume: {timing.iteration_seconds[0]:.1f} s to the first iteration")
    checkpoint, training_seconds = timing.checkpoints[0], sum(timing.iteration_seconds[1:])
    speed = _TRAINING_STEPS / training_seconds
    click.echo(f"training: {speed:.0f} steps/s in {checkpoint.resident_bytes / 1e9:.2f} GB")
    overhead = checkpoint.seconds * speed / (checkpoint.steps - fill_steps)
    click.echo(f"checkpoint: {checkpoint.seconds:.2f} s, {overhead:.1%} of the preceding training")


if __name__ == "__main__":
    main()
