"""`dqn_tf.export`: writes a model under a temporary name, verifies it, and then publishes it."""

import itertools
import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..config.parsing import ValueConstraint
from ..envs.factory import import_allowed_modules
from ..envs.spec import EnvironmentSpec
from ..errors import InputError
from ..filesystem import (
    check_writable,
    make_temporary_path,
    slugify,
    validate_output_path,
    write_atomically,
)
from ..policies.backends.savedmodel import GRAPH_FILE, list_versions, read_metadata
from ..policies.loading import load_policy
from ..policies.metadata import is_same_environment, is_unidentified
from ..runtime.notebook import HtmlSummary
from ..storage.run_directory import RunDirectory
from .formats import EXPORT_FORMATS
from .verification import verify_keras_file, verify_savedmodel
from .write_errors import wrap_write_errors

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export(HtmlSummary):
    """The result of `export`.

    Attributes:
        path: The new SavedModel version directory, or the new `.keras` file.
        version: The SavedModel's version number. None for a `.keras` file.
    """

    path: str
    version: int | None


def export(
    run: str | Path,
    *,
    out: str | Path | None = None,
    format: str = "savedmodel",
    checkpoint: str | int | None = None,
    distribution: bool = False,
    allow_import: Collection[str] = (),
) -> Export:
    """Writes a run's policy as a SavedModel for TF Serving, or as a `.keras` file.

    The output is loaded again, and is published only if its Q-values match the checkpoint's.
    Nothing is ever overwritten.

    Args:
        run: The run directory.
        out: For a SavedModel, the model base directory, which receives the next numbered version.
            The default is `savedmodels/NAME`, where NAME is the environment's name and, if it
            came from a factory, its fingerprint. For Keras, a new `.keras` file. The default is
            `NAME-N.keras` in the working directory, with the first unused N.
        format: `"savedmodel"`, or `"keras"` for a file that `keras.saving.load_model` opens
            without this package. Both map a batch of raw observations, with one named input for
            each of `spec.parts` and for the action mask, to float32 `q_values` `[batch, actions]`.
        checkpoint: `"best"`, `"last"` or a checkpoint's step number. The default is the best
            checkpoint, or the last if none was evaluated.
        distribution: Whether to add the outputs `returns` and `probabilities`, both float32
            `[batch, actions, atoms]`. It needs a categorical or quantile head.
        allow_import: Modules to import first, so that they register the network's custom layers.

    Returns:
        The path that was written, and its version number.

    Raises:
        InputError: An argument is invalid, the run is corrupt, a layer cannot be deployed, or
            `out` is an existing `.keras` file or holds a model of another environment.
        RunError: Writing or verification failed. Nothing was written.
    """
    format = ValueConstraint(str, choices=EXPORT_FORMATS).parse("`format`", format)
    run_directory = RunDirectory.open(run)
    import_allowed_modules(allow_import)
    if distribution and run_directory.settings.network.head == "scalar":
        raise InputError(
            f"`distribution` needs network.head=categorical or quantile, but {run_directory.path}"
            " has a scalar head."
        )
    export_run = _export_keras_file if format == "keras" else _export_savedmodel
    return export_run(run_directory, checkpoint, out, distribution)


def _export_keras_file(
    run: RunDirectory, checkpoint: str | int | None, out: str | Path | None, distribution: bool
) -> Export:
    if out is None:
        paths = (Path(f"{slugify(run.spec.identity)}-{n}.keras") for n in itertools.count(1))
        out = next(path for path in paths if not path.exists(follow_symlinks=False))
    path = validate_output_path(out, (".keras",))
    if path.suffix != ".keras":  # Keras's loader is case-sensitive.
        raise InputError(f"`out` must end in .keras, in lower case, received {path}.")
    policy = load_policy(run.path, checkpoint=checkpoint)
    from .keras_model import build_keras_export

    with wrap_write_errors(path), write_atomically(path) as temporary_path:
        build_keras_export(policy.model, policy.spec, distribution).save(temporary_path)
        verify_keras_file(temporary_path, policy.model, policy.spec)
    return Export(str(path), None)


def _export_savedmodel(
    run: RunDirectory, checkpoint: str | int | None, out: str | Path | None, distribution: bool
) -> Export:
    model_base = _get_default_model_base(run) if out is None else Path(out).expanduser()
    _validate_model_base(model_base, run.spec)
    policy = load_policy(run.path, checkpoint=checkpoint)
    from .graph import write_savedmodel

    # TF Serving ignores the temporary directory, because its name is not a number.
    with wrap_write_errors(model_base), make_temporary_path(model_base / "version") as directory:
        write_savedmodel(policy.model, policy.metadata, directory, distribution)
        verify_savedmodel(directory, policy.model, policy.spec)
        return _publish_version(directory, model_base, run.spec)


def _get_default_model_base(run: RunDirectory) -> Path:
    if is_unidentified(run.spec):
        raise InputError(
            f"{run.path} does not record which factory made its environment, so it has no default"
            " model directory. Pass `out`, with a directory for this environment only."
        )
    return Path("savedmodels", slugify(run.spec.identity))


def _validate_model_base(model_base: Path, spec: EnvironmentSpec) -> None:
    if model_base.suffix.lower() == ".keras":
        raise InputError(
            f"`out` must be a directory for a SavedModel, received {model_base}. For a .keras"
            " file, add `format=keras`."
        )
    check_writable(model_base)
    if (model_base / GRAPH_FILE).exists():
        raise InputError(
            f"`out` must be a model base directory, but {model_base} is one version of a model."
            " Pass its parent directory."
        )
    _check_same_environment(model_base, spec)


def _check_same_environment(model_base: Path, spec: EnvironmentSpec) -> bool:
    """Raises `InputError` if `model_base` is for another environment than `spec`.

    A server would switch its clients to the new version without notice.

    Returns:
        False if a missing fingerprint makes the comparison inconclusive.
    """
    versions = list_versions(model_base)
    for version_directory in reversed(versions.values()):
        stored_spec = read_metadata(version_directory).spec
        if not is_same_environment(stored_spec, spec):
            raise InputError(
                f"{model_base} holds a model of {stored_spec.identity}, whose environment or"
                f" preprocessing differs from this run's ({spec.identity}). Choose another `out`."
            )
        if not (is_unidentified(stored_spec) or is_unidentified(spec)):
            return True
    return not versions


def _publish_version(directory: Path, model_base: Path, spec: EnvironmentSpec) -> Export:
    """Renames `directory` to the next version number in `model_base`."""
    while True:
        version = max(list_versions(model_base), default=0) + 1
        # Checked again, because a concurrent export may have added a version.
        is_verified = _check_same_environment(model_base, spec)
        path = model_base / str(version)
        try:
            directory.rename(path)
        except OSError:
            if path.exists():  # A concurrent export has taken this number.
                continue
            raise
        if not is_verified:
            logger.warning(
                "Cannot verify that the earlier versions in %s are for this run's environment: the"
                " run or those versions have no fingerprint.",
                model_base,
            )
        return Export(str(path), version)
