"""The bonds of a molecule that turn."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from rdkit import Chem

from ffengine.opls.assignment import Assignment
from ffengine.opls.molecules import Molecule


@dataclass(frozen=True)
class Rotor:
    dihedral: tuple[int, ...]  # atoms in the structure's order
    fold: int  # how often its profile repeats in a turn
    is_copy: bool  # of an earlier one, by symmetry, so that it needs no scan

    def angles(self, spacing: float) -> np.ndarray:
        """Degrees, over one period; ending at 180, so that the planar forms are among them."""
        count = max(round(360 / self.fold / spacing), 4)
        return 180 - 360 / self.fold / count * np.arange(count)[::-1]


def find_rotors(assignment: Assignment, index: np.ndarray) -> dict[frozenset[int], Rotor]:
    """Each single bond outside rings that has torsions.

    ``index`` gives the structure's number of each atom of the molecule.
    """
    molecule, rotors, seen = assignment.molecule, {}, set()
    by_weight = sorted(
        (term.atoms for term in assignment.torsions),
        key=lambda atoms: -sum(molecule.numbers[end] + len(molecule.neighbours[end]) for end in atoms[::3]),
    )
    for atoms in by_weight:
        bond, axis = molecule.mol.GetBondBetweenAtoms(*atoms[1:3]), frozenset(atoms[1:3])
        if axis not in rotors and bond.GetBondType() == Chem.BondType.SINGLE and not bond.IsInRing():
            kind = frozenset(molecule.symmetry[atom] for atom in axis)
            fold = math.lcm(_fold(molecule, atoms[1], atoms[2]), _fold(molecule, atoms[2], atoms[1]))
            rotors[axis] = Rotor(tuple(index[list(atoms)].tolist()), fold, kind in seen)
            seen.add(kind)
    return rotors


def held_dihedrals(rotors: Mapping[frozenset[int], Rotor]) -> list[tuple[int, ...]]:
    """Holding every rotor keeps a model that relaxes the teacher's frame in the teacher's conformer."""
    return [rotor.dihedral for rotor in rotors.values()]


def _fold(molecule: Molecule, centre: int, across: int) -> int:
    """3 for a top such as methyl, 2 for a flat one such as phenyl or nitro, else 1. Longer arms break the symmetry."""
    others = [atom for atom in molecule.neighbours[centre] if atom != across]
    if len({molecule.symmetry[atom] for atom in others}) > 1:
        return 1
    if len(others) == 3 and all(len(molecule.neighbours[atom]) == 1 for atom in others):
        return 3
    if len(others) != 2:
        return 1
    if all(molecule.symbols[atom] == "O" and len(molecule.neighbours[atom]) == 1 for atom in others):
        return 2
    ring = next((ring for ring in molecule.mol.GetRingInfo().AtomRings() if centre in ring), ())
    hanging = {other for atom in ring for other in molecule.neighbours[atom]} - {*ring, across}
    return 2 if molecule.aromatic[centre] and all(len(molecule.neighbours[atom]) == 1 for atom in hanging) else 1
