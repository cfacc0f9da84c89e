"""The evaluation protocols."""

from dataclasses import dataclass

from ..errors import InputError


@dataclass(frozen=True)
class EvaluationProtocol:
    """The exploration, episode configuration and reference scores of an evaluation."""

    epsilon: float
    max_game_frames: int
    noop_max_frames: int = 0
    sticky_action_probability: float = 0.0
    score_table: str | None = None  # the CSV file of random and human reference scores
    episodes: int = 30


PROTOCOLS = {
    "nature": EvaluationProtocol(0.05, 18_000, noop_max_frames=30, score_table="nature_scores"),
    "noop": EvaluationProtocol(
        0.001, 108_000, noop_max_frames=30, score_table="atari57_human_random"
    ),
    "sticky": EvaluationProtocol(
        0.001, 108_000, sticky_action_probability=0.25, score_table="atari57_human_random"
    ),
    # For environments other than Atari. An environment's own time limit takes precedence.
    "greedy": EvaluationProtocol(0.0, 10_000),
}


def check_protocol(name: str, game: str, is_atari: bool) -> None:
    """Raises `InputError` if the protocol `name` does not apply to the environment `game`."""
    if (name == "greedy") == is_atari:
        expected = "nature, noop or sticky" if is_atari else "greedy"
        raise InputError(f"The {name} protocol does not apply to {game}. Use {expected}.")
