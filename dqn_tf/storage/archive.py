"""Arrays and one JSON record in an uncompressed .npz file, where each member has a CRC."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import wrap_read_errors
from ..filesystem import write_atomically
from ..types import Arrays
from .schema import Record, parse_record

_RECORD_MEMBER = "record.json"
# `zipfile` raises RuntimeError for an invalid version or flag, and KeyError for a missing member.
ZIP_ERRORS = (zipfile.BadZipFile, EOFError, KeyError, RuntimeError)


def open_archive(file: Path | IO[bytes]) -> zipfile.ZipFile:
    """Opens a zip file. Compression is rejected, so that the file's size bounds memory use."""
    archive = zipfile.ZipFile(file)
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        archive.close()
        raise ValueError("the archive is compressed")
    return archive


def write_archive(path: Path, record: Mapping[str, Any], arrays: Arrays) -> None:
    """Writes or replaces `path` atomically."""
    with (
        write_atomically(path, overwrite=True) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        archive.writestr(_RECORD_MEMBER, json.dumps({**record, "array_count": len(arrays)}))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: Path, prefix: str | None = "") -> tuple[Record, Arrays]:
    """Returns the record, and the arrays whose names start with `prefix` (none for None).

    Raises:
        CorruptFileError: `path` is missing, or fails a checksum.
    """
    with wrap_read_errors(path, *ZIP_ERRORS, MemoryError), open_archive(path) as archive:
        record, arrays = parse_record(archive.read(_RECORD_MEMBER)), {}
        names = [name for name in archive.namelist() if name != _RECORD_MEMBER]
        # The zip directory has no checksum, so its length and names are verified separately.
        if len(names) != record.get("array_count", len(names)):
            raise ValueError(f"expected {record['array_count']} arrays, found {len(names)}")
        for name in names:
            with archive.open(name) as member:
                if prefix is None:
                    continue
                # Reading to the end verifies the CRC before NumPy parses anything. Every member is
                # verified, so that all readers agree on whether the file is corrupt.
                data = io.BytesIO(member.read())
                if name.startswith(prefix):
                    arrays[name.removesuffix(".npy")] = np.load(data, allow_pickle=False)
        return record, arrays


def add_key_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def select_by_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Returns the arrays whose names start with `prefix`, with the prefix removed."""
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
