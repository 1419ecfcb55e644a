"""Reading and writing whole files."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import uuid
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from ffengine.parsers.errors import FFEngineError

MAX_FILE_BYTES = 32 * 2**20
MAX_COMPRESSION = 100  # of a file that unpacks to more than that; coordinates reach about 10
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # in order of preference
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TYPOGRAPHY = {"\u2212": "-", "\u00a0": " ", "\u201c": '"', "\u201d": '"'}


def format_suffix(path: str | PathLike[str]) -> str:
    """The suffix in lower case, less that of any compression."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _UNPACKERS else name.suffix


def read_text(path: str | PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of a file, unpacked if its suffix says so, without byte-order mark and with ``\\n`` for line ends."""
    data = bytearray()
    try:
        size = Path(path).stat().st_size
        with _UNPACKERS.get(Path(path).suffix.lower(), open)(path, "rb") as stream:
            most = min(max_bytes, max(MAX_FILE_BYTES, MAX_COMPRESSION * size) if size else max_bytes)
            while max(size, len(data)) <= most and (piece := stream.read(2**20)):  # read(n) would reserve all of n
                data += piece
    except (OSError, ValueError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise FFEngineError(f"cannot read {path}: {_reason(error)}. Check the path and the file.") from error
    if max(size, len(data)) > max_bytes:
        raise FFEngineError(f"{path} is over the limit of {max_bytes >> 20:,} MiB. Split it, if it is the right file.")
    if len(data) > most:
        raise FFEngineError(f"{path} unpacks to over {MAX_COMPRESSION} times its size. If so, unpack it first.")
    return decode(data, path)


def decode(data: bytes | bytearray, path: str | PathLike[str]) -> str:
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    decoded = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if decoded is None:
        raise FFEngineError(f"{path} is not a text file. Unpack it if it is compressed, or save it as UTF-8.")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(str(decoded), final=True)


def plain(text: str) -> str:
    """With the minus signs, spaces and quotes of a word processor as ASCII. Columns keep their places."""
    for typeset, typed in _TYPOGRAPHY.items():
        text = text.replace(typeset, typed)
    return text


def write_atomically(path: str | PathLike[str], data: str | bytes) -> None:
    """Write a file completely or leave it untouched. Text is UTF-8; missing folders are created."""
    write_together({path: data})


def write_together(files: Mapping[Any, str | bytes]) -> None:
    """Write files that belong together: none is replaced until all are on the disk."""
    drafts: dict[Any, Path] = {}
    try:
        with ExitStack() as cleanup:
            for path, data in files.items():
                drafts[path] = _write_draft(path, data, cleanup)
            for path, draft in drafts.items():
                draft.replace(os.path.realpath(path))
    except OSError as error:
        raise FFEngineError(f"cannot write {path}: {_reason(error)}. Choose another place.") from error


def _write_draft(path: str | PathLike[str], data: str | bytes, cleanup: ExitStack) -> Path:
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise FFEngineError(f"cannot write {path}: it is not a regular file. Give a file name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    with draft.open("xb") as stream:
        cleanup.callback(draft.unlink, missing_ok=True)
        stream.write(data.encode() if isinstance(data, str) else data)
        stream.flush()
        os.fsync(stream.fileno())
    if target.exists():
        draft.chmod(target.stat().st_mode)
    return draft


def _reason(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()
