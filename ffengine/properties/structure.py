"""A structure with its degrees of freedom, and the quantities that can be measured on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import find_mic

from ffengine.parsers.geo import Restraint

MAX_RELAXED_ATOMS = 1000  # a relaxation keeps a dense Hessian

# Cell modes are matrices that mix the cell's vectors.
_UNIT = np.eye(9).reshape(9, 3, 3)
VOLUME = [np.eye(3)]
LENGTHS = [_UNIT[0], _UNIT[4], _UNIT[8]]
SHEARS = [_UNIT[3], _UNIT[6], _UNIT[7]]
BASE_AND_HEIGHT = [_UNIT[0] + _UNIT[4], _UNIT[8]]


@dataclass(eq=False)
class Structure:
    """Its degrees of freedom are its atoms' displacements in Å, and then the amplitudes of its ``strains``.

    A structure with a ``parent`` is built from the parent's given geometry, and follows it to its minimum: a vacancy
    sits in the relaxed lattice. ``origins`` then holds the parent's atom that each of its own stands for.
    """

    name: str
    atoms: Atoms
    relaxed: bool = True  # whether the atoms move
    strains: np.ndarray = field(default_factory=lambda: np.zeros((0, 3, 3)))  # Cartesian, per unit of amplitude
    fixed: Sequence[int] = ()
    restraints: Sequence[Restraint] = ()
    tolerance: float | None = None  # the root mean square force that counts as converged, eV/Å
    parent: Structure | None = None
    origins: np.ndarray | None = None
    source: str = ""  # the file and line that it came from

    @classmethod
    def with_cell(cls, name: str, atoms: Atoms, modes: Sequence[np.ndarray], relaxed: bool = True) -> Structure:
        """One whose cell relaxes in these modes."""
        return cls(name, atoms, relaxed, strains_of(atoms, modes))

    def derived(
        self, name: str, atoms: Atoms, origins: np.ndarray, relaxed: bool, deformation: np.ndarray | None = None
    ) -> Structure:
        """A structure that follows this one. A ``deformation`` [3, 3] is applied after this one's relaxation."""
        strains = self.strains
        if deformation is not None:
            atoms = atoms.copy()
            atoms.set_cell(atoms.cell.array @ deformation, scale_atoms=True)
            strains = np.linalg.solve(deformation, strains @ deformation)
        return Structure(name, atoms, relaxed, strains, parent=self, origins=origins, source=self.source)

    @property
    def size(self) -> int:
        return 3 * len(self.atoms) + len(self.strains)

    @property
    def label(self) -> str:
        """What error messages call it."""
        return f"{self.name} ({self.source})" if self.source else self.name

    @cached_property
    def movable(self) -> np.ndarray:
        """Which degrees of freedom relax."""
        atoms = np.full((len(self.atoms), 3), self.relaxed)
        atoms[list(self.fixed)] = False
        if len(self.atoms) == 1:
            atoms[:] = False
        return np.concatenate([atoms.ravel(), np.full(len(self.strains), self.parent is None)])

    @cached_property
    def inherited(self) -> np.ndarray:
        """The parent's degree of freedom at which each of its own starts."""
        assert self.parent is not None and self.origins is not None
        moves = 3 * self.origins[:, None] + np.arange(3)
        return np.concatenate([moves.ravel(), 3 * len(self.parent.atoms) + np.arange(len(self.strains))])

    def at(self, freedom: np.ndarray) -> Atoms:
        """The atoms with these values of the degrees of freedom."""
        atoms = self.atoms.copy()
        moves, amplitudes = np.split(freedom, [3 * len(atoms)])
        deformation = np.eye(3) + np.tensordot(amplitudes, self.strains, 1)
        atoms.positions = (atoms.positions + moves.reshape(-1, 3)) @ deformation
        atoms.cell = atoms.cell.array @ deformation
        return atoms

    def images(self, atoms: tuple[int, ...]) -> np.ndarray:
        """The lattice shift of each step along a chain of atoms, to the image that is nearest at the start."""
        steps = np.diff(self.atoms.positions[list(atoms)], axis=0)
        if not self.atoms.pbc.any():
            return np.zeros_like(steps)
        return np.rint(self.atoms.cell.scaled_positions(find_mic(steps, self.atoms.cell)[0] - steps))


def strains_of(atoms: Atoms, modes: Sequence[np.ndarray]) -> np.ndarray:
    """Cell modes as Cartesian strains, scaled so that each is about as stiff as an atom's displacement."""
    if not len(modes):
        return np.zeros((0, 3, 3))
    cell = atoms.cell.array
    return np.linalg.solve(cell, np.array(modes) @ cell) / (3 * np.sqrt(len(atoms)))


class Quantity(NamedTuple):
    """Something measured on one structure at its minimum, in eV, Å, e and degrees.

    The kinds, with their ``indices``: energy, heat_of_formation, rms_force, volume and area (of the first two cell
    vectors); charge (atom); force (atom, axis); stress (Voigt component); distance, angle and torsion (atoms);
    cell_length and cell_angle (axis).
    """

    structure: Structure
    kind: str = "energy"
    indices: tuple[int, ...] = ()
