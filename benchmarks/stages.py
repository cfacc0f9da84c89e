"""Measures the CPU time of each training stage on one core: python benchmarks/stages.py

Each stage runs in isolation, except "forward and backward", which is the remainder of a full
update. The last column divides a stage's time by the environment steps per call.
"""

import time
from collections.abc import Callable
from statistics import median

import click
import numpy as np

from dqn_tf.learning.learner import Learner
from dqn_tf.runtime.backend import tf
from dqn_tf.training.agent import Agent
from dqn_tf.training.builders import build_agent, configure_hardware
from dqn_tf.training.run_config import RunConfig, make_run_config

_BATCH_COUNT = 16


def measure_cpu_ms(function: Callable[[], object], repeat_count: int = 25) -> float:
    """Returns the median CPU time of `function`, in milliseconds."""
    function()  # Tracing and compilation are not timed.
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return 1000 * median(durations)


def measure_stages(agent: Agent, config: RunConfig) -> dict[str, tuple[float, int]]:
    """Returns each stage's milliseconds per call, and its environment steps per call."""
    learner, buffer, spec, settings = (
        agent.learner,
        agent.replay_buffer,
        config.spec,
        config.settings,
    )
    assert isinstance(learner, Learner)
    for _ in range(4):
        agent.run_iteration()
    rng, env_count = np.random.default_rng(0), settings.env.count
    rows = rng.choice(buffer.rows[: len(buffer)], (_BATCH_COUNT, settings.learner.batch_size))
    weights = np.ones(rows.shape, np.float32)

    def step_envs() -> None:
        agent.collector.collect_rollout(
            lambda observations: rng.random((len(observations), spec.action_count), np.float32),
            env_count,
        )

    def consume_batches() -> None:
        batches = agent.load_batches(rows, weights)
        for _ in rows:
            next(batches)

    def run_updates() -> None:
        learner.train_steps(agent.load_batches(rows, weights), len(rows))

    batch = next(agent.load_batches(rows[:1], weights[:1]))
    observations = buffer.sample(env_count).observation
    run_target_network = tf.function(lambda inputs: learner.target_network(inputs)["q_values"])
    _, gradients = tf.function(learner.compute_gradients, autograph=False)(batch)
    pipeline_ms = measure_cpu_ms(consume_batches) / _BATCH_COUNT
    target_ms = measure_cpu_ms(lambda: run_target_network(batch.next_observation))
    optimizer_ms = measure_cpu_ms(lambda: learner._apply_gradients_fn(dict(enumerate(gradients))))
    update_ms = measure_cpu_ms(run_updates, 5) / _BATCH_COUNT
    actor_ms = measure_cpu_ms(lambda: learner.compute_actor_q_values(observations))
    sync_ms = measure_cpu_ms(lambda: learner.sync_actor_and_ema(1))
    steps_per_update = agent.schedule.steps_per_update
    return {
        "envs and compression": (measure_cpu_ms(step_envs, 100), env_count),
        "actor network": (actor_ms, env_count),
        "input pipeline": (pipeline_ms, steps_per_update),
        "target network": (target_ms, steps_per_update),
        "optimiser": (optimizer_ms, steps_per_update),
        "forward and backward": (
            update_ms - pipeline_ms - target_ms - optimizer_ms,
            steps_per_update,
        ),
        "actor and EMA sync": (sync_ms, agent.schedule.rollout_steps),
    }


@click.command(help=__doc__)
@click.option("--game", default="pong", show_default=True)
@click.option("--preset", default="fast", show_default=True)
def main(game: str, preset: str) -> None:
    overrides = {"compute.cores": 1, "replay.capacity": 2_000}
    config = make_run_config(game, preset=preset, settings=overrides)
    precision = configure_hardware(config.settings).precision
    with build_agent(config) as agent:
        stages = measure_stages(agent, config)
    click.echo(f"{preset} on {game}: {precision}, batch size {config.settings.learner.batch_size}")
    click.echo(f"{'':<22}{'ms/call':>10}{'steps':>7}{'ms/step':>11}")
    for name, (call_ms, step_count) in stages.items():
        click.echo(f"{name:<22}{call_ms:10.2f}{step_count:7}{call_ms / step_count:11.3f}")
    total_ms = sum(call_ms / step_count for call_ms, step_count in stages.values())
    click.echo(f"{'total':<39}{total_ms:11.3f}")


if __name__ == "__main__":
    main()
