"""Frames as the bytes of trajectory files."""

from __future__ import annotations

import io
import struct
from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.io.extxyz import write_xyz

_AKMA_FS = 48.88821  # CHARMM's unit of time


def extxyz(frames: Sequence[Atoms]) -> str:
    write_xyz(text := io.StringIO(), frames)
    return text.getvalue()


def dcd_header(atoms: Atoms, interval: int, timestep: float) -> bytes:
    """CHARMM's header. The count of frames is left at zero, as readers take it from the size of the file."""
    control = struct.pack("<9if10i", 0, 0, interval, *[0] * 6, timestep / _AKMA_FS, int(atoms.pbc.any()), *[0] * 8, 24)
    title = struct.pack("<i80s", 1, b"Written by ffengine".ljust(80))
    return _records(b"CORD" + control, title, struct.pack("<i", len(atoms)))


def dcd_frame(atoms: Atoms) -> bytes:
    """The format holds only the cell's lengths and angles, so positions are turned to its standard orientation."""
    if not atoms.pbc.any():
        return _records(*(column.astype("<f4").tobytes() for column in atoms.positions.T))
    cell = atoms.cell.complete()
    a, b, c, *angles = cell.cellpar()
    alpha, beta, gamma = np.cos(np.radians(angles))
    positions = cell.handedness * cell.scaled_positions(atoms.positions) @ cell.fromcellpar(cell.cellpar())
    columns = (column.astype("<f4").tobytes() for column in positions.T)
    return _records(struct.pack("<6d", a, gamma, b, beta, alpha, c), *columns)


def _records(*records: bytes) -> bytes:
    """Fortran's: each between two copies of its length."""
    return b"".join(struct.pack(f"<i{len(data)}si", len(data), data, len(data)) for data in records)
