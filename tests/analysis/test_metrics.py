from pathlib import Path

import pytest

import dqn_tf


def test_metrics_load_as_columns(read_metrics):
    settings = {"evaluation.every_steps": 0}
    run = dqn_tf.train("FrozenLake-v1", steps=300, settings=settings, progress=False).run
    with Path(run, "metrics.jsonl").open("a") as file:
        file.write('{"kind": "episode", "steps": 999, "frames": 999, "seconds": 9, "score": 7}\n')
    metrics, episodes = dqn_tf.load_metrics(run), read_metrics(run, "episode")
    assert len(episodes) > 2
    assert metrics["episode"]["score"] == [record["score"] for record in episodes]
    assert metrics["episode"]["game_steps"] == [r["game_steps"] for r in episodes[:-1]] + [None]
    assert metrics["training"]["steps"] == [r["steps"] for r in read_metrics(run, "training")]
    assert metrics["evaluation"] == {"steps": [], "frames": [], "seconds": []}


def test_path_that_is_not_a_run_is_rejected():
    with pytest.raises(dqn_tf.InputError, match="missing-run"):
        dqn_tf.load_metrics("missing-run")
