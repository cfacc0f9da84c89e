"""The checksums of a SavedModel version, in the format of `sha256sum`.

A graph with corrupt weights still parses and runs, so nothing else would detect it.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from ...errors import CorruptFileError, wrap_read_errors
from ...filesystem import MAX_MODEL_BYTES, MAX_TEXT_BYTES, read_bytes_limited

CHECKSUM_FILE = "assets.extra/SHA256SUMS"
_CHECKED_FILES = (
    "saved_model.pb",
    "assets.extra/description.json",
    "assets.extra/tf_serving_warmup_requests",
)


def write_checksums(version_directory: Path) -> None:
    lines = (
        f"{hashlib.sha256((version_directory / name).read_bytes()).hexdigest()}  {name}\n"
        for name in _CHECKED_FILES
    )
    (version_directory / CHECKSUM_FILE).write_bytes("".join(lines).encode())


def verify_checksums(version_directory: Path, contents: Mapping[str, bytes] = {}) -> None:
    """Raises `InputError` if a file differs from its checksum. Older exports have no checksums.

    Args:
        version_directory: One version of a model.
        contents: The files that the caller has already read, by relative path.
    """
    checksum_path = version_directory / CHECKSUM_FILE
    if not checksum_path.exists():
        return
    with wrap_read_errors(checksum_path):
        text = read_bytes_limited(checksum_path, MAX_TEXT_BYTES).decode()
        digests = {name: digest for digest, name in re.findall(r"(\w{64}) [ *](\S+)", text)}
        if missing_names := sorted(set(_CHECKED_FILES) - digests.keys()):
            raise ValueError(f"it has no checksum for {missing_names}")
    for name in _CHECKED_FILES:
        path = version_directory / name
        data = contents[name] if name in contents else read_bytes_limited(path, MAX_MODEL_BYTES)
        if (digest := hashlib.sha256(data).hexdigest()) != digests[name]:
            raise CorruptFileError(
                f"{path} is corrupt: its SHA-256 checksum is {digest[:16]}..., but {CHECKSUM_FILE}"
                f" expects {digests[name][:16]}.... Copy or export this version again."
            )
