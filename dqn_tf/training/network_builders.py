"""Building the components that need TensorFlow from `Settings`."""

from dataclasses import asdict

from ..config.settings import LearnerSettings, Settings
from ..envs.spec import EnvironmentSpec
from ..learning import losses
from ..learning.augmentation import RandomShift
from ..learning.learner import Learner
from ..learning.optimizers import make_optimizer
from ..networks.q_network import build_from_architecture
from ..runtime.backend import keras
from ..runtime.hardware import Hardware
from .derived import RngStream, make_rng

_ERROR_LOSSES = {"huber": losses.compute_huber_loss, "squared": losses.compute_squared_loss}


def build_learner(
    spec: EnvironmentSpec,
    settings: Settings,
    hardware: Hardware,
    network: keras.Model | None = None,
    loss_fn: losses.LossFunction | None = None,
    optimizer: keras.optimizers.Optimizer | None = None,
) -> Learner:
    if network is None:
        rng = make_rng(settings.seed, RngStream.WEIGHTS)
        network = build_from_architecture(spec, asdict(settings.network), rng)
    learner, xla = settings.learner, settings.compute.xla
    # On a CPU, XLA's convolutions are slower than oneDNN's.
    has_convolutions = any(part.kind in ("grid", "image") for part in spec.parts)
    is_xla_faster = bool(hardware.gpu) or (
        settings.network.kind == "dense" and not has_convolutions
    )
    # XLA cannot compile every layer: it has no deterministic gradient for max pooling.
    uses_xla_by_default = is_xla_faster and settings.network.kind != "custom"
    shift_pixels = learner.random_shift_pixels
    return Learner(
        network,
        build_optimizer(learner) if optimizer is None else optimizer,
        loss_fn or build_loss(settings),
        target_update_period=learner.target_copy_updates,
        use_target_network=learner.target_network,
        target_tau=learner.target_tau,
        augment_fn=RandomShift(spec, shift_pixels, settings.seed) if shift_pixels else None,
        average_loss=learner.loss_reduction == "mean",
        ema_horizon=learner.averaging_updates,
        precision=hardware.precision,
        compile_train_step=uses_xla_by_default if xla == "auto" else xla == "always",
        compile_optimizer=xla != "never",
    )


def build_loss(settings: Settings) -> losses.LossFunction:
    learner, head = settings.learner, settings.network.head
    options = learner.double_q, learner.munchausen_alpha
    if head == "categorical":
        return losses.CategoricalLoss(settings.network.max_value, *options)
    if head == "quantile":
        return losses.QuantileLoss(*options)
    return losses.TDLoss(_ERROR_LOSSES[learner.loss], *options)


def build_optimizer(settings: LearnerSettings) -> keras.optimizers.Optimizer:
    return make_optimizer(
        settings.optimizer,
        settings.learning_rate,
        epsilon=settings.optimizer_epsilon,
        rmsprop_decay=settings.rmsprop_decay,
        final_rate_fraction=settings.final_rate_share,
        rate_decay_updates=settings.rate_decay_updates,
        max_gradient_norm=settings.max_gradient_norm,
        weight_decay=settings.weight_decay,
    )
