"""The state of a running fit on disk: plain arrays, so that loading one runs no code."""

from __future__ import annotations

import hashlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically

FORMAT_VERSION = 2
FILE_NAME = "checkpoint.npz"
_REMEDY = "Choose another folder, or start afresh with --overwrite (overwrite=True)."

State = dict[str, np.ndarray]


class Checkpoint(NamedTuple):
    folder: Path
    version: int
    fingerprint: str  # of the model, data and settings
    history: list[tuple[float, ...]]
    state: State

    def require(self, *fingerprints: str) -> None:
        """Refuse to continue another fit."""
        if self.fingerprint not in fingerprints:
            raise FFEngineError(f"{self.folder} holds a fit of another model, data or settings. {_REMEDY}")

    def section(self, prefix: str) -> State:
        """The arrays named "prefix:...", or for "" those without a prefix."""
        named = ((*name.rpartition(":")[::2], value) for name, value in self.state.items())
        return {name: value for own, name, value in named if own == prefix}


def digest_of(text: str, model: torch.nn.Module) -> str:
    digest = hashlib.sha256(text.encode())
    for values in model.parameters():
        digest.update(values.numpy(force=True).tobytes())
    return digest.hexdigest()


def save(folder: Path, fingerprint: str, history: list[tuple[float, ...]], state: State) -> None:
    buffer = io.BytesIO()
    arrays = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "history": np.array(history), **state}
    np.savez(buffer, n_states=len(state), **arrays)  # type: ignore[arg-type]
    write_atomically(folder / FILE_NAME, buffer.getvalue())


def load(folder: Path) -> Checkpoint:
    path = folder / FILE_NAME
    try:
        with np.load(path, allow_pickle=False) as stored:
            state = dict(stored)
        version, fingerprint, history = (state.pop(name) for name in ("format_version", "fingerprint", "history"))
        if state.pop("n_states", None) not in (None, len(state)):  # damage to a zip file's index can hide arrays
            raise KeyError("an array is missing")
        found = Checkpoint(folder, int(version), str(fingerprint), [tuple(row) for row in history.tolist()], state)
    except Exception as error:  # zipfile, zlib and NumPy each have several
        raise FFEngineError(f"{path} is damaged or not a checkpoint. {_REMEDY}") from error
    if found.version > FORMAT_VERSION:
        raise FFEngineError(f"{path} has format version {version}, from a newer ffengine. Upgrade to resume it.")
    return found
