"""Fine-tuning: starting a new run from the weights of a trained one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ..config.loading import flatten_keys
from ..config.settings import Settings
from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..storage.run_directory import RunDirectory, is_run_directory
from ..types import Arrays

# The trained weights have no meaning under other values of these settings.
_INHERITED_PREFIXES = ("network.", "env.stacked_frames", "env.frames_per_step", "env.screen")
_SPEC_FIELDS = ("kind", "observation_shape", "state_count", "action_meanings", "parts")
_INITIAL_EPSILON = 0.1


@dataclass(frozen=True)
class InitialPolicy:
    """The run that `init_from` names, and its best EMA weights."""

    run: RunDirectory
    weights: Arrays

    @classmethod
    def load(cls, path: str | Path) -> Self:
        if not is_run_directory(Path(path).expanduser()):
            raise InputError(
                f"`init_from` must be a run directory, received {path}. An exported model has no"
                " trainable weights."
            )
        run = RunDirectory.open(path)
        return cls(run, run.read_weights(None).weights)

    def get_settings(self) -> dict[str, Any]:
        """Returns the new run's defaults: the same preset and network, and less exploration."""
        settings = self.run.settings
        start = max(_INITIAL_EPSILON, settings.exploration.end)
        return {
            "preset": self.run.preset,
            "exploration.start": start,
            **_select_inherited(settings),
        }

    def check_compatible(self, spec: EnvironmentSpec, settings: Settings) -> None:
        """Raises `InputError` unless the weights mean the same in the new run."""
        expected = _select_inherited(self.run.settings) | _select_layout(self.run.spec)
        received = _select_inherited(settings) | _select_layout(spec)
        for key, value in expected.items():
            if received[key] != value:
                raise InputError(
                    f"The new run does not match `init_from`: expected {key}={value!r},"
                    f" received {received[key]!r}."
                )


def _select_inherited(settings: Settings) -> dict[str, Any]:
    values = flatten_keys(asdict(settings))
    return {key: value for key, value in values.items() if key.startswith(_INHERITED_PREFIXES)}


def _select_layout(spec: EnvironmentSpec) -> dict[str, Any]:
    return {name: getattr(spec, name) for name in _SPEC_FIELDS}
