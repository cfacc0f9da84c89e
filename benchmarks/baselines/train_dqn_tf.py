"""dqn-tf's training iterations, as `dqn-tf train` runs them."""

from harness import EPSILON, OPTIONS, REPLAY_CAPACITY, WARMUP_STEPS, print_steps_per_second

from dqn_tf.replay.serialization import deserialize_rows, serialize_rows
from dqn_tf.replay.transitions import Transition
from dqn_tf.training.agent import Agent
from dqn_tf.training.builders import build_agent
from dqn_tf.training.run_config import make_run_config


def fill_replay_buffer(agent: Agent) -> None:
    """Fills the buffer with copies of the warm-up's transitions."""
    while not agent.is_warmup_complete:
        agent.run_iteration()
    buffer = agent.replay_buffer
    serialized_rows = serialize_rows(buffer.rows[: len(buffer)])
    while len(buffer) < buffer.capacity:
        # Each copy has its own frames, so memory locality is that of a long run.
        rows = deserialize_rows(serialized_rows).tolist()
        buffer.add(
            [
                Transition(tuple(frames), action, reward, discount, tuple(next_frames))
                for frames, action, reward, discount, next_frames in rows
            ]
        )


settings = {
    "exploration.start": EPSILON,
    "exploration.end": EPSILON,
    "replay.warmup_steps": WARMUP_STEPS,
    "replay.capacity": REPLAY_CAPACITY,
    **OPTIONS["settings"],
}
preset = OPTIONS.get("preset", "nature-2015")
with build_agent(make_run_config(OPTIONS["game"], preset=preset, settings=settings)) as agent:
    if OPTIONS.get("fill_replay"):
        fill_replay_buffer(agent)

    def run_iteration() -> int:
        agent.run_iteration()
        return agent.step_count

    print_steps_per_second(run_iteration)
