"""A run directory: creating it, and reading it with checks that its files agree."""

import hashlib
import itertools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from ..config.loading import flatten_keys, format_config, parse_preset_name, read_config
from ..config.settings import Settings, build_settings
from ..envs.spec import EnvironmentSpec
from ..errors import CorruptFileError, InputError, wrap_read_errors
from ..filesystem import (
    MAX_TEXT_BYTES,
    check_writable,
    read_bytes_limited,
    slugify,
    write_atomically,
)
from ..runtime.notebook import HtmlSummary
from ..types import Arrays
from . import checkpoint_schema, schema
from .archive import read_archive, select_by_prefix
from .checkpoint_files import CheckpointFiles
from .checkpoint_schema import EMA_PREFIX, ONLINE_PREFIX
from .metrics_log import read_metrics
from .records import Provenance, StopCriteria, TrainingProgress
from .superseded import make_superseded_path

_RUN_FILE, _CONFIG_FILE, _NETWORK_FILE = "run.json", "config.toml", "network.json"
# Tables and keys that the saved state depends on, so they cannot change within a run.
FIXED_SETTINGS = (
    "seed",
    "env.",
    "network.",
    "learner.optimizer",
    "replay.enabled",
    "replay.retention",
)


@dataclass(frozen=True)
class RunInfo(HtmlSummary):
    """The state of a run at its newest checkpoint.

    Attributes:
        run: The run directory.
        game: The ROM or Gymnasium id, or `custom` for an environment factory.
        preset: The preset that the settings started from.
        seed: The run's seed.
        steps: Environment steps, which are agent decisions.
        frames: Emulator frames: `steps` times the frames in a step.
        updates: Gradient updates.
        seconds: Wall-clock training time, over all invocations.
        precision: `float32` or `bfloat16`.
        weights_sha256: The hash of the online weights.
        protocol: The evaluation protocol of `best_score`.
        best_score: The highest mean return of an evaluation, or None if there was none.
        best_steps: The step count at that evaluation.
    """

    run: str
    game: str
    preset: str
    seed: int
    steps: int
    frames: int
    updates: int
    seconds: float
    precision: str
    weights_sha256: str
    protocol: str
    best_score: float | None
    best_steps: int | None


@dataclass(frozen=True)
class SavedWeights:
    """One set of weights, with the evaluation protocol that was in effect when it was saved."""

    path: Path
    weights: Arrays
    progress: TrainingProgress
    protocol: str


def is_run_directory(path: Path) -> bool:
    """A run whose run.json is missing still counts, so that errors can name that file."""
    return (path / _RUN_FILE).exists() or (
        (path / _CONFIG_FILE).exists() and (path / "checkpoints").is_dir()
    )


def check_unused(path: Path) -> None:
    """Raises `InputError` unless `path` is a writable location that is absent or empty."""
    check_writable(path.parent if path.is_file() else path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        hint = ", or continue it with `dqn_tf.resume`" if is_run_directory(path) else ""
        raise InputError(
            f"{path} already exists, and is never overwritten. Choose another `out`{hint}."
        )


def create_run_path(path: Path | None, env_name: str) -> Path:
    """Creates `path`, or the first unused `runs/ENV-N`. Of two racing processes, one succeeds."""
    try:
        if path is None:
            Path("runs").mkdir(exist_ok=True)
            for number in itertools.count(1):
                try:
                    (path := Path("runs", f"{slugify(env_name)}-{number}")).mkdir()
                    break
                except FileExistsError:
                    continue
        assert path is not None
        (path / "checkpoints").mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the run directory {error.filename}: {error.strerror}."
        ) from error
    return path


@dataclass(frozen=True)
class RunDirectory:
    """The configuration of a run, and access to its weights."""

    path: Path
    spec: EnvironmentSpec
    preset: str
    settings: Settings
    stop_criteria: StopCriteria
    custom_architecture: bytes | None = None  # the Keras JSON of a user's network
    # The name of the user's "loss" and "optimizer", which must be passed again to `resume`.
    custom_components: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Raises `InputError` if a file is invalid or disagrees with the newest checkpoint."""
        path = Path(path).expanduser()
        if not is_run_directory(path):
            cause = f"it has no {_RUN_FILE}" if path.exists() else "it does not exist"
            raise InputError(f"{path} is not a run directory: {cause}. `dqn_tf.train` creates one.")
        with wrap_read_errors(path / _RUN_FILE):
            record = schema.parse_record(read_bytes_limited(path / _RUN_FILE, MAX_TEXT_BYTES))
            schema.check_format_version(record, path / _RUN_FILE)
            spec = schema.decode_env_spec(schema.get_field(record, "game", dict))
            criteria = checkpoint_schema.STOP_CRITERIA.decode(
                schema.get_field(record, "goal", dict)
            )
            components = schema.get_field(record, "custom_components", dict, {})

        header = CheckpointFiles(path / "checkpoints").read_latest_header()
        provenance = header[0] if header else None
        preset, settings = _read_settings(path / _CONFIG_FILE, provenance)
        run = cls(path, spec, preset, settings, criteria, None, components)
        if (provenance.settings if provenance else settings).network.kind == "custom":
            run = replace(
                run, custom_architecture=read_bytes_limited(run.network_path, MAX_TEXT_BYTES)
            )
        if provenance:
            run.check_provenance(provenance, "its checkpoints")
        return run

    @property
    def checkpoints(self) -> CheckpointFiles:
        return CheckpointFiles(self.path / "checkpoints")

    @property
    def network_path(self) -> Path:
        return self.path / _NETWORK_FILE

    @property
    def provenance(self) -> Provenance:
        architecture = self.custom_architecture
        digest = hashlib.sha256(architecture).hexdigest() if architecture is not None else None
        return Provenance(self.settings, self.preset, self.spec, digest)

    def write(self) -> None:
        """Writes the configuration files. run.json is last, since it marks a complete run."""
        record: schema.Record = {
            "format_version": schema.get_format_version(self.spec),
            "game": schema.encode_env_spec(self.spec),
            "goal": checkpoint_schema.STOP_CRITERIA.encode(self.stop_criteria),
        }
        if self.custom_components:
            record["custom_components"] = dict(self.custom_components)
        if self.custom_architecture is not None and not self.network_path.exists():
            self._write_file(_NETWORK_FILE, self.custom_architecture)
        config_path = self.path / _CONFIG_FILE
        # An unchanged config.toml keeps the user's comments.
        if not config_path.exists() or read_config(config_path) != json.loads(
            json.dumps(_flatten(self.provenance))
        ):
            self._write_file(_CONFIG_FILE, format_config(self.preset, self.settings).encode())
        self._write_file(_RUN_FILE, json.dumps(record, indent=2).encode())

    def check_provenance(self, saved: Provenance, source: object) -> None:
        """Raises `InputError` if the weights in `source` have another meaning in this run."""
        current = self.provenance
        old, new = _flatten(replace(saved, preset=saved.preset or self.preset)), _flatten(current)
        for key in old:
            if old[key] != new[key] and (key == "preset" or is_fixed_setting(key)):
                raise InputError(
                    f"{key} cannot change within a run: it is {json.dumps(old[key])} in {source},"
                    f" and {json.dumps(new[key])} in {self.path / _CONFIG_FILE}. Set it back."
                )
        env = saved.settings.env
        expected_spec = saved.spec or replace(
            self.spec,
            stacked_frames=env.stacked_frames,
            frames_per_step=env.frames_per_step,
            screen=env.screen,
        )
        if self.spec != expected_spec:
            raise CorruptFileError(
                f"{self.path / _RUN_FILE} describes another environment than {source}."
            )
        if saved.network_sha256 not in (None, current.network_sha256):
            raise CorruptFileError(f"{self.network_path} describes another network than {source}.")

    def read_weights(self, checkpoint: str | int | None, prefix: str = EMA_PREFIX) -> SavedWeights:
        """Reads exactly the selected checkpoint, and never falls back to another one."""
        files = self.checkpoints
        while True:
            path = files.select_path(checkpoint)
            try:
                return self._read_weights_file(path, prefix)
            except CorruptFileError as error:
                # A concurrent trainer may have replaced the file by a newer one.
                if path.exists() or files.select_path(checkpoint) == path:
                    raise CorruptFileError(f"{error}{files.suggest_alternatives(path)}") from error

    def read_best(self) -> SavedWeights | None:
        """Returns None if the run has not been evaluated. Raises `CorruptFileError`."""
        if not self.checkpoints.expects_best():
            return None
        return self._read_weights_file(self.checkpoints.best_path, EMA_PREFIX)

    def read_info(self) -> RunInfo:
        """Raises `CorruptFileError` if the newest or the best checkpoint is unreadable."""
        last, best = self.read_weights("last", ONLINE_PREFIX), self.read_best()
        digest = hashlib.sha256(b"".join(array.tobytes() for array in last.weights.values()))
        return RunInfo(
            run=str(self.path),
            game=self.spec.name,
            preset=self.preset,
            seed=self.settings.seed,
            steps=last.progress.step_count,
            frames=last.progress.step_count * self.spec.frames_per_step,
            updates=last.progress.update_count,
            seconds=last.progress.seconds,
            precision=last.progress.precision,
            weights_sha256=digest.hexdigest(),
            protocol=(best or last).protocol,
            best_score=best.progress.score if best else None,
            best_steps=best.progress.step_count if best else None,
        )

    def move_to_superseded(self, path: Path) -> Path:
        """Moves a file that recovery displaces, and returns its new path."""
        return path.rename(make_superseded_path(self.path, path))

    def _read_weights_file(self, path: Path, prefix: str) -> SavedWeights:
        record, arrays = read_archive(path, prefix)
        with wrap_read_errors(path):
            progress = checkpoint_schema.decode_progress(record)
            if "settings" in record:
                provenance = checkpoint_schema.decode_provenance(record)
                self.check_provenance(provenance, path)
                protocol = provenance.settings.evaluation.protocol
            else:  # In format version 1, best.npz may leave the protocol to the metrics log.
                protocols = {r.steps: r.protocol for r in read_metrics(self.path) if r.protocol}
                protocol = protocols.get(progress.step_count) or self.settings.evaluation.protocol
        return SavedWeights(path, select_by_prefix(prefix, arrays), progress, protocol)

    def _write_file(self, name: str, data: bytes) -> None:
        with write_atomically(self.path / name, overwrite=True) as temporary_path:
            temporary_path.write_bytes(data)


def is_fixed_setting(key: str) -> bool:
    """Returns whether the setting `key` is the same throughout a run."""
    return key in FIXED_SETTINGS or f"{key.partition('.')[0]}." in FIXED_SETTINGS


def _flatten(provenance: Provenance) -> schema.Record:
    return {"preset": provenance.preset, **flatten_keys(asdict(provenance.settings))}


def _read_settings(path: Path, saved: Provenance | None) -> tuple[str, Settings]:
    """Returns the preset and the settings in `path`. Missing keys keep their `saved` values."""
    values = _flatten(saved) if saved else {}
    values |= read_config(path)
    try:
        return parse_preset_name(values.pop("preset", None)), build_settings(values)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error
