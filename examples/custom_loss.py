"""Trains CartPole with Expected SARSA: the target averages Q over a softmax policy."""

import dqn_tf
from dqn_tf import LossOutput, compute_huber_loss, select_action_values

# isort: split
import tensorflow as tf

TEMPERATURE = 0.1


def compute_expected_sarsa_loss(online_network, target_network, batch):
    next_q_values = target_network(batch.next_observation)["q_values"]
    probabilities = tf.nn.softmax(next_q_values / TEMPERATURE)
    targets = batch.reward + batch.discount * tf.reduce_sum(probabilities * next_q_values, axis=1)
    q_values = online_network(batch.observation, training=True)["q_values"]
    errors = tf.stop_gradient(targets) - select_action_values(q_values, batch.action)
    return LossOutput(compute_huber_loss(errors), tf.abs(errors), {"mean_target": targets})


run = dqn_tf.train("CartPole-v1", loss=compute_expected_sarsa_loss, steps="20k")
print(f"best mean return {run.best_score:.1f}")
