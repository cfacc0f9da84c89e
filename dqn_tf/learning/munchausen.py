"""Munchausen targets (Vieillard et al. 2020), as a change of the reward that suits every head."""

from collections.abc import Mapping

from ..runtime.backend import tf

# The paper's values, in units of the value scale.
TEMPERATURE = 0.03
MIN_LOG_POLICY_TERM = -1.0
_MASKED_LOGIT = -1e9

type Outputs = Mapping[str, tf.Tensor]


def compute_log_policy_term(
    outputs_tm1: Outputs, a_tm1: tf.Tensor, value_scale: tf.Tensor
) -> tf.Tensor:
    """Returns the clipped `TEMPERATURE * log(policy(a_tm1))`, in the environment's units."""
    log_policy = tf.gather(_compute_log_policy(outputs_tm1, value_scale), a_tm1, batch_dims=1)
    return value_scale * tf.maximum(TEMPERATURE * log_policy, MIN_LOG_POLICY_TERM)


def compute_soft_values(
    q_t_value: tf.Tensor, selector_outputs: Outputs, value_scale: tf.Tensor
) -> tf.Tensor:
    """Returns the entropy-regularised value of `q_t_value` under the selector's softmax policy."""
    log_policy = _compute_log_policy(selector_outputs, value_scale)
    entropy_terms = -TEMPERATURE * tf.reshape(value_scale, (-1, 1)) * log_policy
    return tf.reduce_sum(tf.exp(log_policy) * (q_t_value + entropy_terms), axis=1)


def _compute_log_policy(outputs: Outputs, value_scale: tf.Tensor) -> tf.Tensor:
    logits = outputs["q_values"] / (TEMPERATURE * tf.reshape(value_scale, (-1, 1)))
    if "action_mask" in outputs:
        logits = tf.where(outputs["action_mask"] > 0.5, logits, _MASKED_LOGIT)
    return tf.nn.log_softmax(logits)
