"""Restoring the agent and the evaluation history from a checkpoint. Nothing here writes."""

import logging
from dataclasses import asdict
from pathlib import Path

from ..config.loading import flatten_keys
from ..errors import wrap_read_errors
from ..storage.records import Checkpoint, EvaluationHistory
from .agent import Agent
from .checkpointing import CheckpointManager

logger = logging.getLogger(__name__)

_STOP_CRITERIA_KEYS = ("steps", "evaluation.convergence_steps")


def restore_checkpoint(
    path: Path,
    checkpoint: Checkpoint,
    agent: Agent,
    manager: CheckpointManager,
    machine: dict[str, object],
) -> EvaluationHistory:
    """Restores `agent`, and warns of whatever makes it differ from an uninterrupted run."""
    run, saved_settings = manager.run, checkpoint.provenance.settings
    run.check_provenance(checkpoint.provenance, path)
    with wrap_read_errors(path, KeyError):
        agent.set_state(checkpoint.agent)
    manager.restore_replay(path, checkpoint)
    # Outside `wrap_read_errors`, so that an environment's own exception propagates.
    restarted_count = agent.collector.restore_episodes(checkpoint.agent.episodes)
    logger.info("Resuming from step %s.", f"{agent.step_count:,}")

    saved = flatten_keys(asdict(saved_settings)) | checkpoint.machine
    current = flatten_keys(asdict(run.settings)) | machine
    differences = [
        f"{key} was {value} and is {current[key]}"
        for key, value in saved.items()
        if key not in _STOP_CRITERIA_KEYS and value != current.get(key, value)
    ]
    if restarted_count:
        differences.append(f"{restarted_count} episodes did not replay as recorded, and restart")
    if differences:
        logger.warning("It may differ from an uninterrupted run: %s.", "; ".join(differences))

    is_same_protocol = saved_settings.evaluation.protocol == run.settings.evaluation.protocol
    return checkpoint.evaluations if is_same_protocol else EvaluationHistory()
