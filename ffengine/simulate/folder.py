"""The folder of a run: files that only grow, and a checkpoint that says how much of each counts.

Whatever stops a run, the checkpoint is whole, and so is every file up to the length that it states.
"""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically

FORMAT_VERSION = 1
CHECKPOINT, LOG, SPECIES, FINAL, PLOT = "restart.npz", "log.csv", "species.csv", "final.extxyz", "plot.png"
GROWING = (LOG, SPECIES, "trajectory.extxyz", "trajectory.dcd")
FILES = (*GROWING, FINAL, PLOT, CHECKPOINT)
REMEDY = "Choose another folder, or start afresh with --overwrite (overwrite=True)."


class Folder:
    def __init__(self, path: Path):
        self.path = path
        self._marks: dict[str, list[int]] = {}  # of each growing file: its length and its CRC-32

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and turn the system's refusals into messages."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / ".lock", timeout=0):
                yield
        except Timeout:
            raise FFEngineError(
                f"another run is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise FFEngineError(
                f"cannot write to {self.path}: {(error.strerror or str(error)).lower()}. Mend that and run the same "
                "command again; it resumes from the last checkpoint."
            ) from error

    def read_checkpoint(self) -> dict[str, Any] | None:
        """None for a folder that holds no run."""
        path = self.path / CHECKPOINT
        if not path.exists():
            for name in (name for name in FILES if (self.path / name).exists()):
                raise FFEngineError(f"{self.path / name} already exists, with no {CHECKPOINT} to resume. {REMEDY}")
            return None
        try:
            with np.load(path, allow_pickle=False) as stored:
                arrays = dict(stored)
            state = json.loads(arrays.pop("header").item())
            newer = state["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise FFEngineError(f"{path} is damaged or not a checkpoint. {REMEDY}") from error
        if newer:
            raise FFEngineError(f"{path} has format version {state['format_version']}. Upgrade ffengine to resume it.")
        return state | arrays

    def rewind(self, state: dict[str, Any]) -> None:
        """Drop what was written after the checkpoint, once every file is seen to be the one that it describes."""
        self._marks = state["files"]
        for name, (length, checksum) in self._marks.items():
            if length and _checksum(self.path / name, length) != checksum:
                raise FFEngineError(f"{self.path / name} is missing or was changed after the run wrote it. {REMEDY}")
        for name, (length, _) in self._marks.items():
            if (self.path / name).exists() and (self.path / name).stat().st_size > length:
                os.truncate(self.path / name, length)

    def begin(self, state: dict[str, Any], names: list[str]) -> None:
        """Replace any earlier run. Its files go before its checkpoint does, so none is taken for this run's."""
        self._marks = {name: [0, 0] for name in names}
        for name in FILES:
            (self.path / name).unlink(missing_ok=True)
        self.commit(state)

    def append(self, name: str, data: str | bytes) -> None:
        """Add a record whole or not at all."""
        data = data.encode() if isinstance(data, str) else data
        length, checksum = self._marks[name]
        try:
            with (self.path / name).open("ab") as stream:
                stream.write(data)
        except BaseException:
            if (self.path / name).exists():
                os.truncate(self.path / name, length)
            raise
        self._marks[name] = [length + len(data), zlib.crc32(data, checksum)]

    def is_empty(self, name: str) -> bool:
        return not self._marks[name][0]

    def commit(self, state: dict[str, Any]) -> None:
        for name in (name for name in self._marks if not self.is_empty(name)):
            with (self.path / name).open("ab") as stream:
                os.fsync(stream.fileno())
        arrays: dict[str, Any] = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
        header = {name: value for name, value in state.items() if name not in arrays}
        header |= {"format_version": FORMAT_VERSION, "files": self._marks}
        np.savez(buffer := io.BytesIO(), header=json.dumps(header), **arrays)
        write_atomically(self.path / CHECKPOINT, buffer.getvalue())


def _checksum(path: Path, length: int) -> int | None:
    if not path.is_file() or path.stat().st_size < length:
        return None
    checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(min(2**24, length - stream.tell())):
            checksum = zlib.crc32(block, checksum)
    return checksum
