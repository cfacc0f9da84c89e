"""TD losses as pure functions. The suffix `_tm1` marks a transition's start, and `_t` its end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..networks.layers import make_support
from ..replay.transitions import Batch
from ..runtime.backend import keras, tf
from .munchausen import Outputs, compute_log_policy_term, compute_soft_values


class LossOutput(NamedTuple):
    """The result of a loss function `loss_fn(online_network, target_network, batch)`.

    Attributes:
        per_example_loss: float32 [batch_size], before importance weights and reduction.
        priorities: float32 [batch_size], non-negative, for prioritised replay.
        metrics: Named scalar tensors. Their means are added to the `training` records.
    """

    per_example_loss: tf.Tensor
    priorities: tf.Tensor
    metrics: Mapping[str, tf.Tensor] = {}


type LossFunction = Callable[[keras.Model, keras.Model, Batch], LossOutput]


def select_action_values(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Selects one action's entry from each row.

    Args:
        values: Shape [batch_size, action_count, ...].
        actions: Integer indices [batch_size].

    Returns:
        Shape [batch_size, ...].

    Raises:
        ValueError: `actions` does not have rank 1.
    """
    actions.shape.assert_has_rank(1)
    mask = tf.one_hot(actions, values.shape[1], dtype=values.dtype)
    trailing_axes = (None,) * (values.shape.rank - 2)
    return tf.reduce_sum(values * mask[..., *trailing_axes], axis=1)


def compute_td_errors(
    q_tm1: tf.Tensor,
    a_tm1: tf.Tensor,
    r_t: tf.Tensor,
    discount_t: tf.Tensor,
    q_t_value: tf.Tensor,
    q_t_selector: tf.Tensor,
) -> tf.Tensor:
    """Computes `r_t + discount_t * q_t_value[argmax(q_t_selector)] - q_tm1[a_tm1]`.

    Args:
        q_tm1: The online network's Q-values, [batch_size, action_count].
        a_tm1: The actions taken, int32 [batch_size].
        r_t: The rewards, [batch_size].
        discount_t: The discounts, [batch_size]. They are 0 where the episode terminated.
        q_t_value: The target network's Q-values of the next observations, like `q_tm1`.
        q_t_selector: `q_t_value` for DQN, or the online network's Q-values for double DQN.

    Returns:
        The TD errors, [batch_size]. Gradients flow only into `q_tm1`.
    """
    greedy_actions = tf.argmax(q_t_selector, axis=1, output_type=tf.int32)
    targets = r_t + discount_t * select_action_values(q_t_value, greedy_actions)
    return tf.stop_gradient(targets) - select_action_values(q_tm1, a_tm1)


def compute_huber_loss(errors: tf.Tensor) -> tf.Tensor:
    """Computes the Huber loss, whose gradient is the error clipped to [-1, 1].

    Args:
        errors: TD errors of any shape.

    Returns:
        The loss of each error.
    """
    magnitudes = tf.abs(errors)
    quadratic_part = tf.minimum(magnitudes, 1.0)
    return 0.5 * tf.square(quadratic_part) + (magnitudes - quadratic_part)


def compute_squared_loss(errors: tf.Tensor) -> tf.Tensor:
    """Computes half the squared error.

    Args:
        errors: TD errors of any shape.

    Returns:
        The loss of each error.
    """
    return 0.5 * tf.square(errors)


@dataclass(frozen=True)
class TDLoss:
    """The DQN loss function. Its priorities are the absolute TD errors.

    Attributes:
        error_loss: Maps TD errors to losses, such as `compute_squared_loss`.
        double_q: Whether the online network selects the action that the target network values.
        munchausen_alpha: If not 0, the weight of the log-policy in a Munchausen target.
    """

    error_loss: Callable[[tf.Tensor], tf.Tensor] = compute_huber_loss
    double_q: bool = False
    munchausen_alpha: float = 0.0

    def __call__(
        self, online_network: keras.Model, target_network: keras.Model, batch: Batch
    ) -> LossOutput:
        terms = _compute_terms(self, online_network, target_network, batch)
        errors = compute_td_errors(
            terms.outputs_tm1["q_values"],
            batch.action,
            terms.r_t,
            batch.discount,
            terms.outputs_t["q_values"],
            terms.q_t_selector,
        )
        return LossOutput(self.error_loss(errors / terms.value_scale), tf.abs(errors))


def project_distribution(
    returns: tf.Tensor, probabilities: tf.Tensor, support: tf.Tensor
) -> tf.Tensor:
    """Projects discrete distributions onto `support`, by linear interpolation.

    Args:
        returns: The value of each source atom, [batch_size, source_atom_count].
        probabilities: The probability of each, like `returns`.
        support: Evenly spaced, increasing values [atom_count]. `returns` are clipped to them.

    Returns:
        Probabilities [batch_size, atom_count].
    """
    clipped = tf.clip_by_value(returns, support[0], support[-1])
    distances = tf.abs(clipped[:, :, None] - support) / (support[1] - support[0])
    return tf.reduce_sum(probabilities[:, :, None] * tf.nn.relu(1 - distances), axis=1)


@dataclass(frozen=True)
class CategoricalLoss:
    """The C51 cross-entropy, for a `CategoricalHead`. Its priorities are absolute TD errors.

    Attributes:
        max_value: The head's `max_value`.
        double_q: Whether the online network selects the action that the target network values.
        munchausen_alpha: If not 0, the weight of the log-policy in a Munchausen target.
    """

    max_value: float = 10.0
    double_q: bool = False
    munchausen_alpha: float = 0.0

    def __call__(
        self, online_network: keras.Model, target_network: keras.Model, batch: Batch
    ) -> LossOutput:
        terms = _compute_terms(self, online_network, target_network, batch)
        logits_t = terms.select_greedy("logits")
        support = tf.constant(make_support(logits_t.shape[-1], self.max_value))
        returns = (terms.r_t / terms.value_scale)[:, None] + batch.discount[:, None] * support
        targets = tf.stop_gradient(project_distribution(returns, tf.nn.softmax(logits_t), support))
        logits_tm1 = select_action_values(terms.outputs_tm1["logits"], batch.action)
        cross_entropy = -tf.reduce_sum(targets * tf.nn.log_softmax(logits_tm1), axis=1)
        errors = tf.reduce_sum((targets - tf.nn.softmax(logits_tm1)) * support, axis=1)
        return LossOutput(cross_entropy, terms.value_scale * tf.abs(errors))


@dataclass(frozen=True)
class QuantileLoss:
    """The quantile Huber loss, for a `QuantileHead`. Its priorities are absolute TD errors.

    Attributes:
        double_q: Whether the online network selects the action that the target network values.
        munchausen_alpha: If not 0, the weight of the log-policy in a Munchausen target.
    """

    double_q: bool = False
    munchausen_alpha: float = 0.0

    def __call__(
        self, online_network: keras.Model, target_network: keras.Model, batch: Batch
    ) -> LossOutput:
        terms = _compute_terms(self, online_network, target_network, batch)
        discounted = batch.discount[:, None] * terms.select_greedy("quantiles")
        targets = tf.stop_gradient((terms.r_t / terms.value_scale)[:, None] + discounted)
        quantiles = select_action_values(terms.outputs_tm1["quantiles"], batch.action)
        errors = targets[:, None, :] - quantiles[:, :, None]
        count = quantiles.shape[1]
        levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
        pair_losses = tf.where(errors < 0, 1 - levels, levels) * compute_huber_loss(errors)
        losses = tf.reduce_sum(tf.reduce_mean(pair_losses, axis=2), axis=1)
        return LossOutput(losses, terms.value_scale * tf.abs(tf.reduce_mean(errors, axis=(1, 2))))


class _Terms(NamedTuple):
    """The inputs of every head's loss."""

    outputs_tm1: Outputs  # of the online network
    outputs_t: Outputs  # of the target network
    q_t_selector: tf.Tensor
    r_t: tf.Tensor
    value_scale: tf.Tensor

    def select_greedy(self, output_name: str) -> tf.Tensor:
        greedy_actions = tf.argmax(self.q_t_selector, axis=1)
        return select_action_values(self.outputs_t[output_name], greedy_actions)


def _compute_terms(
    loss: TDLoss | CategoricalLoss | QuantileLoss,
    online_network: keras.Model,
    target_network: keras.Model,
    batch: Batch,
) -> _Terms:
    outputs_t = target_network(batch.next_observation)
    selector_outputs = online_network(batch.next_observation) if loss.double_q else outputs_t
    outputs_tm1 = online_network(batch.observation, training=True)
    value_scale = tf.stop_gradient(outputs_tm1.get("value_scale", 1.0))
    terms = _Terms(outputs_tm1, outputs_t, selector_outputs["q_values"], batch.reward, value_scale)
    if not loss.munchausen_alpha:
        return terms
    bonus = compute_log_policy_term(target_network(batch.observation), batch.action, value_scale)
    soft_values = compute_soft_values(outputs_t["q_values"], selector_outputs, value_scale)
    # Each loss bootstraps from the greedy action, so the reward carries the difference.
    correction = batch.discount * (soft_values - terms.select_greedy("q_values"))
    return terms._replace(r_t=batch.reward + loss.munchausen_alpha * bonus + correction)
