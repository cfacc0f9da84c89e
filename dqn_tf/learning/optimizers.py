"""The optimisers that the setting `learner.optimizer` names."""

from ..runtime.backend import keras


def make_optimizer(
    name: str,
    learning_rate: float,
    *,
    epsilon: float,
    rmsprop_decay: float,
    final_rate_fraction: float,
    rate_decay_updates: int,
    max_gradient_norm: float = 0.0,
    weight_decay: float = 0.0,
) -> keras.optimizers.Optimizer:
    """Returns `adam`, `rmsprop` or `centered_rmsprop`, with a linearly decaying learning rate."""
    if final_rate_fraction < 1:
        learning_rate = keras.optimizers.schedules.PolynomialDecay(
            learning_rate, rate_decay_updates, final_rate_fraction * learning_rate
        )
    options = {
        "epsilon": epsilon,
        "global_clipnorm": max_gradient_norm or None,
        "weight_decay": weight_decay or None,
    }
    if name == "adam":
        return keras.optimizers.Adam(learning_rate, **options)
    return keras.optimizers.RMSprop(
        learning_rate, rho=rmsprop_decay, centered=name == "centered_rmsprop", **options
    )
