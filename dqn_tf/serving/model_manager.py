"""Keeps a model's newest valid versions and its labelled versions loaded, for any transport."""

import gc
import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..policies.backends.savedmodel import list_versions, read_metadata
from ..policies.metadata import is_same_environment
from .servable import Servable
from .status import RequestError, Status

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1.0


class ModelSpec(NamedTuple):
    """What a request asks for. Without a version or a label, that is the newest version."""

    name: str
    version: int | None = None
    label: str | None = None


class VersionStatus(NamedTuple):
    """The state of a version that is loaded, was unloaded, or failed with `error_message`."""

    version: int
    is_available: bool
    error_message: str = ""


class ModelManager:
    """Loads new versions, and unloads old ones only afterwards.

    A request calls `get_servable` once, so it finishes on the version that it started with.

    Args:
        model_base: The directory of the numbered versions. Its name is the model's name.
        version_count: How many of the newest valid versions to keep loaded.
        labels: The version of each label. These stay loaded too.

    Raises:
        InputError: No version is valid, or a labelled one is not.
    """

    def __init__(
        self, model_base: Path, version_count: int = 1, labels: Mapping[str, int] = {}
    ) -> None:
        self.model_name = model_base.name
        self._model_base, self._version_count, self._labels = model_base, version_count, labels
        # Other threads read these two, so each is replaced and never modified.
        self.servables: Mapping[int, Servable] = {}
        self._ended_versions: Mapping[int, str] = {}  # the error message, or "" if unloaded
        self._failed_file_states: dict[int, object] = {}
        self.update_versions()
        for label, version in labels.items():
            if version not in self.servables:
                cause = self._ended_versions.get(version, f"{model_base} has no such version.")
                raise InputError(f"Cannot serve `labels={label}={version}`: {cause}")
        if not self.servables:
            cause = next(iter(self._ended_versions.values()), "It is empty.")
            raise InputError(f"{model_base} has no valid version. {cause}")

    def get_servable(self, model_spec: ModelSpec) -> Servable:
        """Raises `RequestError` for an unknown name or version, and `InputError` for a label."""
        servables, version = self.servables, self._resolve_version(model_spec)
        if version is None:
            return servables[max(servables)]
        if version not in servables:
            raise RequestError(
                Status.NOT_FOUND,
                f"Servable not found: {self.model_name} has the versions {sorted(servables)},"
                f" received {version}.",
            )
        return servables[version]

    def get_statuses(self, model_spec: ModelSpec) -> list[VersionStatus]:
        """Returns the status of the requested version, or else of all, newest first."""
        statuses = {n: VersionStatus(n, False, text) for n, text in self._ended_versions.items()}
        statuses |= {n: VersionStatus(n, True) for n in self.servables}
        if (version := self._resolve_version(model_spec)) is None:
            return sorted(statuses.values(), reverse=True)
        if version not in statuses:
            message = f"Could not find version {version} of model {self.model_name}."
            raise RequestError(Status.NOT_FOUND, message)
        return [statuses[version]]

    def update_versions(self) -> None:
        """Loads the versions that should be served. Logs each invalid one, and skips it."""
        servables: dict[int, Servable] = {}
        for version, directory in reversed(list_versions(self._model_base).items()):
            if len(servables) < self._version_count or version in self._labels.values():
                reference = next(iter({**servables, **self.servables}.values()), None)
                if servable := self.servables.get(version) or self._load(directory, reference):
                    servables[version] = servable
        if not servables:  # A model base that is being replaced must not stop the service.
            return
        servables |= {n: x for n, x in self.servables.items() if n in self._labels.values()}
        if servables.keys() == self.servables.keys():
            return
        unloaded_versions = self.servables.keys() - servables.keys()
        self._ended_versions = {**self._ended_versions, **dict.fromkeys(unloaded_versions, "")}
        if self.servables:
            logger.info("Now serving version %d.", max(servables))
        self.servables = servables

    def poll_versions(self, stop_event: threading.Event) -> None:
        """Calls `update_versions` periodically until `stop_event` is set."""
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            loaded_versions = set(self.servables)
            try:
                self.update_versions()
            except Exception:  # Otherwise no later version would be loaded.
                logger.exception("Checking %s for new versions failed.", self._model_base)
            if loaded_versions - self.servables.keys():
                gc.collect()  # A graph has reference cycles, which hold its weights.

    def _resolve_version(self, model_spec: ModelSpec) -> int | None:
        if model_spec.name != self.model_name:
            raise RequestError(
                Status.NOT_FOUND,
                f"Servable not found: this server has the model {self.model_name}, received"
                f" {model_spec.name!r:.100}.",
            )
        if model_spec.label is None:
            return model_spec.version
        if model_spec.label not in self._labels:
            raise InputError(
                f"Unrecognized servable version label: {model_spec.label!r:.100}. Expected one of"
                f" {sorted(self._labels)}."
            )
        return self._labels[model_spec.label]

    def _load(self, directory: Path, reference: Servable | None) -> Servable | None:
        """Returns None if the version is invalid, or has another environment than `reference`."""
        version, file_state = int(directory.name), _read_file_state(directory)
        # A copy in progress is retried when its files change.
        if self._failed_file_states.get(version) == file_state:
            return None
        try:
            spec = read_metadata(directory).spec
            served_spec = reference.model.metadata.spec if reference else spec
            if not is_same_environment(spec, served_spec):
                raise InputError(
                    f"{directory} is a model of {spec.identity}, whose environment or"
                    f" preprocessing differs from the served model's ({served_spec.identity})."
                )
            return Servable(directory)
        except InputError as error:
            if str(error) != self._ended_versions.get(version):
                logger.warning("Skipping version %d: %s", version, error)
            self._ended_versions = {**self._ended_versions, version: str(error)}
            self._failed_file_states[version] = file_state
            return None


def _read_file_state(directory: Path) -> object:
    """Returns a value that changes when a file in `directory` does."""
    try:
        stats = {path: path.stat() for path in directory.rglob("*")}
    except OSError:  # A file was removed meanwhile.
        return object()
    return {path: (x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in stats.items()}
