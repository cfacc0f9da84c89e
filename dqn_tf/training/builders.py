"""Building the agent's components from `Settings`. A Q-table needs no TensorFlow."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from ..config.protocols import PROTOCOLS
from ..config.settings import Settings
from ..envs.spec import EnvironmentSpec
from ..envs.vector_env import VectorEnv
from ..errors import InputError
from ..evaluation.evaluator import Evaluator
from ..learning.base import SupportsLearning
from ..learning.tabular import TabularLearner
from ..replay.buffer import ReplayBuffer, decode_rows
from ..replay.eviction import select_redundant_indices
from ..replay.samplers import PrioritizedSampler, Sampler, SequentialSampler, UniformSampler
from ..replay.transitions import NStepAccumulator
from ..runtime.hardware import Hardware, configure_tensorflow, select_hardware
from ..schedules import LinearSchedule
from .agent import Agent, UpdateSchedule
from .derived import RngStream, get_episode_config, get_replay_capacity, get_rollout_steps, make_rng
from .eval_schedule import EvaluationScheduler
from .rollout import RolloutCollector
from .run_config import RunConfig
from .worker_count import select_worker_count


def configure_hardware(settings: Settings) -> Hardware:
    """Selects the hardware and sizes the thread pools. Call it before building any network."""
    kind, compute = settings.network.kind, settings.compute
    if kind == "table":
        return Hardware(1, "float32", gpu=None, worker_count=0, uses_tensorflow=False)
    hardware = select_hardware(compute.cores, compute.precision, kind in ("nature", "nips"))
    configure_tensorflow(hardware)
    return hardware


@contextmanager
def build_agent(
    config: RunConfig,
    pending_transition_count: int = 0,
    *,
    network: Any = None,
    loss_fn: Any = None,
    optimizer: Any = None,
    cached_learner: SupportsLearning | None = None,
) -> Iterator[Agent]:
    """Yields a new agent. Each keyword replaces what the settings would build."""
    spec, settings, hardware = config.spec, config.settings, configure_hardware(config.settings)
    with ExitStack() as stack:
        envs = VectorEnv(
            spec,
            settings.env.count,
            get_episode_config(settings),
            env_factory=config.env_factory,
            worker_count=select_worker_count(config, hardware),
        )
        stack.callback(envs.close)
        learner: SupportsLearning
        load_batches: Any
        if settings.network.kind == "table":
            rates = settings.learner.learning_rate, settings.learner.table_rate_decay
            learner = TabularLearner(spec, *rates)
            load_batches = partial(decode_rows, spec=spec)
        else:
            from ..learning.input_pipeline import BatchPrefetcher
            from ..runtime.determinism import enable_op_determinism
            from .network_builders import build_learner

            determinism = settings.compute.determinism
            if determinism == "always" or (determinism == "auto" and hardware.gpu):
                stack.enter_context(enable_op_determinism())
            learner = cached_learner or build_learner(
                spec, settings, hardware, network, loss_fn, optimizer
            )
            prefetcher = BatchPrefetcher(spec, settings.learner.batch_size, hardware.gpu)
            load_batches = stack.enter_context(closing(prefetcher)).enqueue
        if config.initial_weights is not None:
            try:
                learner.set_weights(config.initial_weights)
            except ValueError as error:
                raise InputError(f"The network does not match `init_from`: {error}.") from error
        capacity = get_replay_capacity(settings)
        if not settings.replay.enabled:  # A restored rollout may be longer than the new ones.
            capacity = max(capacity, pending_transition_count + settings.learner.batch_size)
        replay_buffer = ReplayBuffer(spec, capacity)
        diversity_eviction = partial(select_redundant_indices, learner.compute_actor_features)
        yield Agent(
            learner=learner,
            collector=build_collector(spec, settings, envs),
            replay_buffer=replay_buffer,
            sampler=build_sampler(settings, replay_buffer),
            eviction_policy=diversity_eviction if settings.replay.retention == "diverse" else None,
            load_batches=load_batches,
            schedule=build_update_schedule(settings),
            replay_rng=make_rng(settings.seed, RngStream.REPLAY),
            executor=stack.enter_context(ThreadPoolExecutor(1, "learner")),
            is_concurrent=settings.network.kind != "table",
        )


def build_epsilon_schedule(settings: Settings) -> Callable[[int, int], float]:
    """Returns a function of the step count, and of the number of non-zero rewards."""
    exploration = settings.exploration
    start, end = exploration.start, exploration.end
    by_steps = LinearSchedule(start, end, exploration.decay_steps, settings.replay.warmup_steps)
    by_rewards = LinearSchedule(start, 0, exploration.decay_rewards)
    return lambda step_count, reward_count: max(by_steps(step_count), by_rewards(reward_count))


def build_collector(spec: EnvironmentSpec, settings: Settings, envs: VectorEnv) -> RolloutCollector:
    learner, replay = settings.learner, settings.replay
    accumulators = [
        NStepAccumulator(
            spec,
            learner.n_step,
            learner.discount,
            clip_rewards=learner.clip_rewards,
            life_loss_is_terminal=learner.life_loss_is_terminal,
        )
        for _ in range(envs.env_count)
    ]
    return RolloutCollector(
        envs,
        accumulators,
        build_epsilon_schedule(settings),
        LinearSchedule(learner.initial_discount, learner.discount, learner.discount_ramp_steps),
        make_rng(settings.seed, RngStream.EPISODE_SEEDS),
        make_rng(settings.seed, RngStream.EXPLORATION).spawn(envs.env_count),
        with_td_errors=(replay.sampling, replay.initial_priority) == ("prioritized", "td_error"),
        max_random_action_steps=settings.exploration.max_repeat_steps,
    )


def build_sampler(settings: Settings, buffer: ReplayBuffer) -> Sampler:
    replay, batch_size = settings.replay, settings.learner.batch_size
    if not replay.enabled:
        return SequentialSampler(buffer, batch_size, settings.learner.steps_per_update)
    if replay.sampling != "uniform":
        importance_exponent = LinearSchedule(replay.importance_start, 1, replay.importance_steps)
        return PrioritizedSampler(
            buffer,
            batch_size,
            replay.priority_exponent if replay.sampling == "prioritized" else 0,
            importance_exponent,
            replay.recency_exponent,
        )
    return UniformSampler(buffer, batch_size)


def build_update_schedule(settings: Settings) -> UpdateSchedule:
    warmup_steps = settings.replay.warmup_steps
    # Each environment's latest steps are still in its n-step accumulator.
    warmup_size = warmup_steps - settings.env.count * settings.learner.n_step
    return UpdateSchedule(
        get_rollout_steps(settings),
        settings.learner.steps_per_update,
        warmup_steps,
        min_replay_size=max(1, min(warmup_size, get_replay_capacity(settings))),
        update_multiplier=settings.learner.update_multiplier,
    )


def build_evaluation_scheduler(
    config: RunConfig, hardware: Hardware, collector: RolloutCollector
) -> EvaluationScheduler:
    settings = config.settings.evaluation
    evaluator = Evaluator(
        config.spec,
        settings.protocol,
        env_factory=config.env_factory,
        worker_count=select_worker_count(config, hardware, is_evaluation=True),
        close_other_envs=collector.suspend,
    )
    return EvaluationScheduler(
        evaluator,
        partial(make_rng, config.settings.seed, RngStream.EVALUATION),
        period_steps=settings.every_steps,
        episode_count=settings.episodes,
        confirmation_episode_count=max(settings.episodes, PROTOCOLS[settings.protocol].episodes),
        budget_steps=settings.budget_steps,
        target_score=config.stop_criteria.target_score,
        convergence_steps=settings.convergence_steps,
    )
