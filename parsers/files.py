"""Reading and writing whole files."""

from __future__ import annotations

import io
import os
import uuid
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from ffengine.parsers.errors import FFEngineError

MAX_FILE_BYTES = 32 * 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # in order of preference


def read_text(path: str | PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of a file, without byte-order mark and with every line ending as ``\\n``."""
    try:
        with Path(path).open("rb") as stream:
            data = stream.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise FFEngineError(f"cannot read {path}: {_reason(error)}. Check the path.") from error
    if len(data) > max_bytes:
        raise FFEngineError(f"{path} is over the limit of {max_bytes / 2**20:g} MiB. Check that it is the right file.")
    return decode(data, path)


def decode(data: bytes, path: str | PathLike[str]) -> str:
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    decoded = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if decoded is None:
        raise FFEngineError(f"{path} is not a text file. Unpack it if it is compressed, or save it as UTF-8.")
    return io.StringIO(str(decoded), newline=None).read()


def write_atomically(path: str | PathLike[str], data: str | bytes) -> None:
    """Write a file completely or leave it untouched. Text is UTF-8; missing folders are created."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise FFEngineError(f"cannot write {path}: it is not a regular file. Give a file name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as stream:
                stream.write(data.encode() if isinstance(data, str) else data)
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FFEngineError(f"cannot write {path}: {_reason(error)}. Choose another place.") from error


def _reason(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()
