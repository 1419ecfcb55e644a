"""What the readers of PDB, MOL2 and ``geo`` files share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import cellpar_to_cell

from ffengine.parsers.records import Record

DEUTERIUM_MASS = 2.014101778  # Da


class Connected(NamedTuple):
    """A structure with the bonds that its file lists."""

    atoms: Atoms
    bonds: np.ndarray  # [bonds, 2], each once, lower index first
    name: str = ""

    @classmethod
    def of(cls, atoms: Atoms, pairs: Sequence[tuple[int, int]], name: str = "") -> Connected:
        bonds = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})
        return cls(atoms, np.array(bonds, int).reshape(-1, 2), name)


def atoms_of(symbols: Sequence[str], positions: Sequence[Sequence[float]]) -> Atoms:
    """``D`` is hydrogen with the mass of deuterium."""
    atoms = Atoms(["H" if symbol == "D" else symbol for symbol in symbols], positions)
    if "D" in symbols:
        atoms.set_masses(np.where(np.array(symbols) == "D", DEUTERIUM_MASS, atoms.get_masses()))
    return atoms


def cell_of(record: Record, words: Sequence[str]) -> np.ndarray:
    """Three lengths and three angles as a cell with a along x, and b in the xy plane."""
    if len(words) != 6:
        raise record.error("a cell needs three lengths and three angles")
    parameters = np.array([record.number(word.strip(), "a cell parameter") for word in words])
    cosines = np.cos(np.radians(parameters[3:]))
    if parameters.min() <= 0 or parameters[3:].max() >= 180 or 1 - cosines @ cosines + 2 * cosines.prod() < 1e-9:
        raise record.error("these lengths and angles enclose no volume")
    return cellpar_to_cell(parameters)
