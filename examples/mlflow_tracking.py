"""Logs a run to MLflow. It needs `pip install mlflow`.

View it with `mlflow ui --backend-store-uri sqlite:///mlflow.db`.
"""

import sys
from pathlib import Path

import mlflow

import dqn_tf


class MlflowCallback(dqn_tf.Callback):
    def on_metrics(self, record):
        if (kind := record["kind"]) != "episode":  # One request for each episode would be slow.
            metrics = {f"{kind}/{k}": v for k, v in record.items() if type(v) in (int, float)}
            mlflow.log_metrics(metrics, step=record["steps"])


game = sys.argv[1] if sys.argv[1:] else "CartPole-v1"
mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run(run_name=game):
    run = dqn_tf.train(game, steps=20_000, callbacks=[MlflowCallback()])
    mlflow.log_params({"game": run.game, "preset": run.preset})
    mlflow.log_artifact(Path(run.run, "config.toml"))
