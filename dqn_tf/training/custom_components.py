"""Validating and building the network, loss and optimiser that a user passes to the API."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..config.settings import Settings
from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..policies.backends.checkpoint import build_run_network
from ..storage.run_directory import RunDirectory
from .builders import configure_hardware
from .run_config import RunConfig


@dataclass(frozen=True)
class CustomComponents:
    """Each is None where the settings define the component."""

    network_builder: Callable[..., Any] | None
    loss_fn: Callable[..., Any] | None
    optimizer: Any

    def get_names(self) -> dict[str, str]:
        """Returns the names that a run stores in place of the loss's and the optimiser's code."""
        components = {"loss": self.loss_fn, "optimizer": self.optimizer}
        return {
            role: getattr(component, "__name__", type(component).__name__)
            for role, component in components.items()
            if component is not None
        }

    def build_for_new_run(self, config: RunConfig) -> tuple[dict[str, Any], bytes | None]:
        """Returns the keyword arguments of `build_agent`, and a custom network's JSON."""
        kind = config.settings.network.kind
        if kind == "custom" and not self.network_builder:
            raise InputError("network.kind=custom requires `network`, a Python API argument.")
        if kind == "table" and self.get_names():
            raise InputError("`loss` and `optimizer` require a network. Use `preset=control`.")
        components, model = self._build(config.spec, config.settings)
        if model is None:
            return components, None
        from ..networks.deployability import check_deployable
        from ..networks.serialization import serialize_architecture

        architecture = serialize_architecture(model)
        check_deployable(components["network"], config.spec)
        return components, architecture.encode()

    def build_for_stored_run(self, run: RunDirectory) -> dict[str, Any]:
        """Returns the keyword arguments of `build_agent`, which must match those of `run`."""
        if self.network_builder and run.custom_architecture is None:
            raise InputError(f"{run.path} was not trained with `network`, so it takes none.")
        names = self.get_names()
        for role in ("loss", "optimizer"):
            expected, received = run.custom_components.get(role), names.get(role)
            if expected != received:
                raise InputError(
                    f"`{role}` must be what {run.path} was trained with, through the Python API:"
                    f" expected {expected}, received {received}."
                )
        components, model = self._build(run.spec, run.settings)
        if model is None and run.custom_architecture is not None:
            configure_hardware(run.settings)
            components["network"] = build_run_network(run)
        return components

    def _build(self, spec: EnvironmentSpec, settings: Settings) -> tuple[dict[str, Any], Any]:
        if not (self.network_builder or self.get_names()):
            return {}, None
        if self.loss_fn is not None and not callable(self.loss_fn):
            raise InputError(f"`loss` must be a function, received {self.loss_fn!r}.")
        from ..networks.q_network import wrap_custom_model
        from ..networks.serialization import build_custom_model
        from ..runtime.backend import keras

        configure_hardware(settings)
        components: dict[str, Any] = {"loss_fn": self.loss_fn}
        if (optimizer := self.optimizer) is not None:
            if not isinstance(optimizer, keras.optimizers.Optimizer):
                raise InputError(f"`optimizer` must be a Keras optimiser, received {optimizer!r}.")
            # A copy has no state, so the user's object can serve several runs.
            components["optimizer"] = type(optimizer).from_config(optimizer.get_config())
        model = None
        if self.network_builder:
            model = build_custom_model(self.network_builder, spec, settings.seed)
            components["network"] = wrap_custom_model(model, spec, settings.network.scale_returns)
        return components, model
