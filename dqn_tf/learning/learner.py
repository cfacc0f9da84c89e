"""The train step, and the copies of the Q-network that it maintains.

network          float32; the optimiser updates it
online_network   `network` in the compute precision
target_network   `online_network` at the latest target update
actor_network    `online_network` at the start of the iteration, so acting can overlap with updates
ema_network      float32; the exponential moving average of `network`, for evaluation and export
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..networks.inference import ArrayFunction, make_feature_function, make_q_function
from ..networks.noisy import get_noisy_layers
from ..networks.normalization import ValueScaling
from ..networks.weights import (
    clone_network,
    copy_weights,
    get_named_weights,
    get_values,
    set_values,
    update_moving_average,
)
from ..replay.transitions import Batch
from ..runtime.backend import keras, tf
from ..types import Arrays, QFunction
from .base import UpdateResult
from .losses import LossFunction, LossOutput, TDLoss
from .optimizer_step import Gradients, apply_with_overlap, is_separable
from .update_loop import UpdateLoop, make_function


class Learner:
    """Trains a Q-network by gradient descent, with a `tf.function` train step.

    Args:
        network: A model from `build_q_network`, or any Functional Keras model that returns a
            dict with `q_values`. It is trained in place.
        optimizer: Any Keras optimiser. Its gradient clipping and weight decay apply.
        loss_fn: A function `(online_network, target_network, batch) -> LossOutput`. The default
            is `TDLoss()`.
        target_update_period: The number of updates between copies to the target network.
        use_target_network: If false, `loss_fn` receives the online network as its target.
        target_tau: If not 0, each update moves the target network by this fraction towards the
            online network, and `target_update_period` is ignored.
        augment_fn: A function `(batch, update_number) -> Batch` that is applied before the loss,
            such as `RandomShift`. The number is an int64 tensor, which starts at 1.
        average_loss: Whether the weighted losses of a batch are averaged or summed.
        ema_horizon: The time constant of the EMA weights, in updates. With 0, they equal the
            online weights.
        precision: `float32` or `bfloat16`, for the torso's arithmetic.
        compile_train_step: Whether XLA compiles the whole train step. On a CPU, this is faster
            for dense networks and slower for convolutions.
        compile_optimizer: Whether XLA fuses the optimiser's passes over the weights.

    Raises:
        InputError: `network` has no `q_values` output, or `target_update_period` is below 1.
    """

    def __init__(
        self,
        network: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        loss_fn: LossFunction | None = None,
        *,
        target_update_period: int = 2500,
        use_target_network: bool = True,
        target_tau: float = 0.0,
        augment_fn: Callable[[Batch, tf.Tensor], Batch] | None = None,
        average_loss: bool = True,
        ema_horizon: int = 0,
        precision: str = "float32",
        compile_train_step: bool = False,
        compile_optimizer: bool = True,
    ) -> None:
        if not isinstance(network.output, dict) or "q_values" not in network.output:
            raise InputError(
                f"`network` must return a dict with the key q_values, received {network.output}."
            )
        if target_update_period < 1:
            raise InputError(
                f"`target_update_period` must be at least 1, received {target_update_period}."
            )
        self.update_count = 0
        self.network, self.optimizer, self._loss_fn = network, optimizer, loss_fn or TDLoss()
        is_float32 = precision == "float32"
        self.online_network = network if is_float32 else clone_network(network, precision)
        # bfloat16 would round a soft update to nothing.
        self.target_network = clone_network(network, "float32" if target_tau else precision)
        self.actor_network = clone_network(network, precision)
        self.ema_network = clone_network(network, "float32")
        sampling_networks = self.online_network, self.target_network, self.actor_network
        for stream_index, sampling_network in enumerate(sampling_networks):
            for layer in get_noisy_layers(sampling_network):
                layer.enable_noise(stream_index)
        self._target_tau, self._augment_fn = target_tau, augment_fn
        optimizer.build(network.trainable_variables)
        self._target_update_period, self._ema_horizon = target_update_period, ema_horizon
        self._use_target_network, self._average_loss = use_target_network, average_loss

        self._overlaps_optimizer = is_separable(optimizer) and not compile_train_step
        compile_optimizer = compile_optimizer and tf.test.is_built_with_xla()
        self._apply_gradients_fn = make_function(self._apply_gradients, compile_optimizer)
        self._update_fn = make_function(self._update, compile_train_step)
        self._update_loop = UpdateLoop(self._update_fn, compile_train_step)
        self._sync_actor_and_ema_fn = make_function(self._sync_actor_and_ema)
        self._actor_q_function = make_q_function(self.actor_network)

    def train_step(self, batch: Batch) -> LossOutput:
        """Applies one gradient update, and updates the target network when that is due.

        Args:
            batch: NumPy arrays or tensors.

        Returns:
            The loss function's output for the weights before the update.
        """
        output = self._update_fn(batch, tf.constant(self.update_count + 1, tf.int64))
        self.update_count += 1
        return output

    def train_steps(self, batches: tf.data.Iterator, update_count: int) -> UpdateResult:
        """Like repeated `train_step`, but the loop runs in the graph and releases the GIL.

        Args:
            batches: An iterator over a dataset of `Batch`, such as `ReplayBuffer.as_dataset`.
            update_count: The number of batches to consume. It must be at least 1.

        Returns:
            `priorities` [update_count, batch_size], and `metric_sums`: the sum over the updates
            of the mean `loss` and of each of the loss function's metrics.
        """
        output = self._update_loop.run(batches, self.update_count + 1, update_count)
        self.update_count += update_count
        metrics = {**output.metrics, "loss": output.per_example_loss.mean(axis=1)}
        return UpdateResult(output.priorities, {k: float(v.sum()) for k, v in metrics.items()})

    def compute_gradients(self, batch: Batch) -> tuple[LossOutput, list[tf.Tensor]]:
        """Computes the loss and its gradients, without applying them.

        Args:
            batch: Tensors.

        Returns:
            The loss function's output, and one gradient for each trainable variable.

        Raises:
            InputError: The loss function's output has the wrong type or shape.
        """
        online_network = self.online_network
        target_network = self.target_network if self._use_target_network else online_network
        variables = [variable.value for variable in online_network.trainable_variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            output = _validate_loss_output(
                self._loss_fn(online_network, target_network, batch), batch
            )
            reduce = tf.reduce_mean if self._average_loss else tf.reduce_sum
            loss = reduce(batch.weight * output.per_example_loss)
            loss = tf.add_n([loss, *online_network.losses])  # with the layers' regularisers
        return output, tape.gradient(loss, variables)

    def adapt(self, observations: NDArray[Any]) -> None:
        """Fits the built-in preprocessing layers. Call it once, before the first update.

        Args:
            observations: A sample from the warm-up, [count, *spec.observation_shape].
        """
        for layer in self.network.layers:
            if hasattr(layer, "adapt"):
                inputs = keras.Model(self.network.input, layer.input)(observations).numpy()
                for copy in self._get_layer_copies(layer):
                    copy.adapt(inputs)

    def adapt_to_rewards(self, rewards: NDArray[np.float32]) -> None:
        """With `scale_returns`, fits the value scale to the first non-zero rewards.

        Args:
            rewards: The rewards of the batches that are about to be used, in any shape.
        """
        for layer in self._value_scaling_layers:
            layer.adapt_to_rewards(rewards)

    def sync_actor_and_ema(self, update_count: int) -> None:
        """Copies the online weights to the actor network, and updates the EMA weights.

        Args:
            update_count: The number of gradient updates since the previous call.
        """
        decay = math.exp(-update_count / self._ema_horizon) if self._ema_horizon else 0.0
        self._sync_actor_and_ema_fn(tf.constant(decay))

    def compute_actor_q_values(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        """Runs the actor network. This is safe while another thread calls `train_steps`.

        Args:
            observations: Shape [batch_size, *spec.observation_shape].

        Returns:
            Shape [batch_size, action_count], for the weights at the latest `sync_actor_and_ema`.
        """
        return self._actor_q_function(observations)

    def compute_actor_features(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        """Like `compute_actor_q_values`, but returns the head's input [batch_size, width]."""
        return self._actor_feature_function(observations)

    def compute_ema_q_values(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        """Like `compute_actor_q_values`, but with the EMA weights."""
        return self._ema_q_function(observations)

    def set_weights(self, weights: Arrays) -> None:
        """Assigns the same weights to every network, and leaves the optimiser unchanged.

        Args:
            weights: One array for each weight, by the names under `online/` in `get_state`.

        Raises:
            ValueError: A name or shape does not match.
        """
        set_values(get_named_weights(self.network), weights)
        for copy in self.online_network, self.target_network, self.actor_network, self.ema_network:
            copy_weights(self.network, copy)

    def get_state(self) -> Arrays:
        """Returns arrays under `online/`, `target/`, `ema/`, `optimizer/` and `rng/`."""
        return get_values(self._get_state_variables())

    def set_state(self, state: Arrays) -> None:
        """Restores the output of `get_state`.

        Args:
            state: The state of a learner with the same architecture and optimiser class.

        Raises:
            ValueError: A name or shape does not match.
        """
        # Format version 1 may lack the generators, which then keep their initial state.
        rng_state = get_values(self._get_rng_variables())
        set_values(self._get_state_variables(), rng_state | state)
        self.update_count = int(self.optimizer.iterations.numpy())
        copy_weights(self.network, self.online_network)
        copy_weights(self.network, self.actor_network)

    @cached_property
    def _ema_q_function(self) -> QFunction:
        return make_q_function(self.ema_network)

    @cached_property
    def _actor_feature_function(self) -> ArrayFunction:
        return make_feature_function(self.actor_network)

    @cached_property
    def _value_scaling_layers(self) -> list[ValueScaling]:
        layers = (layer for layer in self.network.layers if isinstance(layer, ValueScaling))
        return [copy for layer in layers for copy in self._get_layer_copies(layer)]

    def _get_layer_copies(self, layer: keras.Layer) -> list[keras.Layer]:
        """The actor network may be in use, so it follows at the next `sync_actor_and_ema`."""
        networks = {self.network, self.online_network, self.target_network, self.ema_network}
        return [network.get_layer(layer.name) for network in networks]

    def _get_state_variables(self) -> dict[str, keras.Variable]:
        networks = {"online": self.network, "target": self.target_network, "ema": self.ema_network}
        variables = {
            f"{role}/{name}": weight
            for role, network in networks.items()
            for name, weight in get_named_weights(network).items()
        }
        # The learning rate is a setting, so a resumed run may change it.
        slots = (v for v in self.optimizer.variables if v.name != "learning_rate")
        variables |= {f"optimizer/{index}": slot for index, slot in enumerate(slots)}
        return variables | self._get_rng_variables()

    def _get_rng_variables(self) -> dict[str, keras.Variable]:
        """Returns the states of the layers' random generators, such as dropout's."""
        weight_ids = set(map(id, self.online_network.weights))
        states = (v for v in self.online_network.variables if id(v) not in weight_ids)
        return {f"rng/{index}": state for index, state in enumerate(states)} | {
            f"rng/{role}/{layer.name}": layer.seed_generator.state
            for role, network in (("target", self.target_network), ("actor", self.actor_network))
            for layer in get_noisy_layers(network)
        }

    def _update(self, batch: Batch, update_number: tf.Tensor) -> LossOutput:
        if self._augment_fn:
            batch = self._augment_fn(batch, update_number)
        output, all_gradients = self.compute_gradients(batch)
        gradients = {
            index: tf.convert_to_tensor(gradient)
            for index, gradient in enumerate(all_gradients)
            if gradient is not None
        }
        if not gradients:
            raise InputError("`loss` must depend on the weights of the online network.")
        if self._overlaps_optimizer:
            apply_with_overlap(self._apply_gradients_fn, gradients, self.optimizer)
        else:
            self._apply_gradients_fn(gradients)
        if self.online_network is not self.network:
            # The forward pass updates the non-trainable weights, such as running means.
            sources = self.online_network.non_trainable_weights
            for source, weight in zip(sources, self.network.non_trainable_weights, strict=True):
                weight.assign(tf.cast(source.value, weight.dtype))
        if self._target_tau:
            update_moving_average(self.network, self.target_network, 1 - self._target_tau)
        else:
            is_copy_due = update_number % self._target_update_period == 0
            tf.cond(is_copy_due, self._sync_target, lambda: None)
        return output

    def _apply_gradients(self, gradients: Gradients) -> None:
        variables = [self.network.trainable_variables[index] for index in gradients]
        self.optimizer.apply([tf.cast(g, tf.float32) for g in gradients.values()], variables)
        if self.online_network is not self.network:
            for index, variable in zip(gradients, variables, strict=True):
                online = self.online_network.trainable_variables[index]
                online.assign(tf.cast(variable.value, online.dtype))

    def _sync_target(self) -> None:
        copy_weights(self.online_network, self.target_network)

    def _sync_actor_and_ema(self, decay: tf.Tensor) -> None:
        update_moving_average(self.network, self.ema_network, decay)
        copy_weights(self.online_network, self.actor_network)


def _validate_loss_output(output: object, batch: Batch) -> LossOutput:
    """A wrong shape would broadcast against the weights without an error."""
    if not isinstance(output, LossOutput):
        raise InputError(f"`loss` must return a LossOutput, received {type(output).__name__}.")
    for name in ("per_example_loss", "priorities"):
        if not (shape := getattr(output, name).shape).is_compatible_with(batch.action.shape):
            raise InputError(
                f"Shape mismatch for LossOutput.{name}: expected {batch.action.shape},"
                f" received {shape}."
            )
    metrics = {name: tf.reduce_mean(tf.cast(v, tf.float32)) for name, v in output.metrics.items()}
    return output._replace(metrics=metrics)
