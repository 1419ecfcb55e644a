"""The state of a running fit on disk: plain arrays, so that loading one runs no code."""

from __future__ import annotations

import hashlib
import io
from pathlib import Path

import numpy as np
import torch

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.npz"


def digest_of(text: str, model: torch.nn.Module) -> str:
    digest = hashlib.sha256(text.encode())
    for values in model.parameters():
        digest.update(values.numpy(force=True).tobytes())
    return digest.hexdigest()


def save(folder: Path, fingerprint: str, history: list[tuple[float, ...]], state: dict[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    arrays = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "history": np.array(history), **state}
    np.savez(buffer, n_states=len(state), **arrays)  # type: ignore[arg-type]
    write_atomically(folder / FILE_NAME, buffer.getvalue())


def load(folder: Path, fingerprint: str) -> tuple[list[tuple[float, ...]], dict[str, np.ndarray]]:
    """The history and optimiser state of the fit with this fingerprint."""
    path, remedy = folder / FILE_NAME, "Choose another folder, or start afresh with --overwrite (overwrite=True)."
    try:
        with np.load(path, allow_pickle=False) as stored:
            state = dict(stored)
        version, found, history = (state.pop(name) for name in ("format_version", "fingerprint", "history"))
        if state.pop("n_states", None) not in (None, len(state)):  # damage to a zip file's index can hide arrays
            raise KeyError("an array is missing")
        newer, rows = int(version) > FORMAT_VERSION, [tuple(row) for row in history.tolist()]
    except Exception as error:  # zipfile, zlib and NumPy each have several
        raise FFEngineError(f"{path} is damaged or not a checkpoint. {remedy}") from error
    if newer:
        raise FFEngineError(f"{path} has format version {version}, from a newer ffengine. Upgrade to resume it.")
    if str(found) != fingerprint:
        raise FFEngineError(f"{folder} holds a fit of another model, data or settings. {remedy}")
    return rows, state
