"""Scheduling the optimiser's step so that it overlaps with the end of the backward pass."""

from collections.abc import Callable

from ..runtime.backend import keras, tf

type Gradients = dict[int, tf.Tensor]  # by index in `trainable_variables`

_FIRST_LAYER_VARIABLE_COUNT = 2


def is_separable(optimizer: keras.optimizers.Optimizer) -> bool:
    """Returns whether `optimizer` is known to update each variable independently."""
    return type(optimizer) in (keras.optimizers.Adam, keras.optimizers.RMSprop) and not (
        optimizer.global_clipnorm or optimizer.gradient_accumulation_steps or optimizer.use_ema
    )


def apply_with_overlap(
    apply_gradients: Callable[[Gradients], None],
    gradients: Gradients,
    optimizer: keras.optimizers.Optimizer,
) -> None:
    """Equivalent to `apply_gradients(gradients)` for a separable optimiser.

    The first layer's gradients come last, from one long operation. Meanwhile a second core
    updates the largest variable, which is most of a CNN's weights.
    """
    others = dict(gradients)
    largest = max(others, key=lambda index: others[index].shape.num_elements())
    with tf.control_dependencies(list(others.values())[_FIRST_LAYER_VARIABLE_COUNT:]):
        apply_gradients({largest: others.pop(largest)})
    if others:
        optimizer.iterations.assign_sub(1)  # Both calls belong to the same update.
        apply_gradients(others)
