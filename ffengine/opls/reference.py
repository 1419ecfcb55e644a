"""What is known of a molecule without the library: generic atom kinds, natural geometry and bond-increment charges.

Lengths, angles and increments are those of Halgren's MMFF94, as RDKit implements it.
Where that has none, they follow from covalent radii, hybridisation and Gasteiger's increments.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdForceFieldHelpers, rdPartialCharges

from ffengine.opls.groups import Group, groups_of
from ffengine.opls.molecules import Molecule

LINEAR = 170.0  # degrees; a wider rest angle counts as straight
_PAULING_SHORTENING = 0.71  # Å per tenfold bond order
_TETRAHEDRAL = 109.47


class Reference:
    """Each part is worked out when it is first needed, so molecules that the library covers cost nothing."""

    def __init__(self, molecule: Molecule):
        self.molecule = molecule

    @cached_property
    def groups(self) -> list[Group]:
        return groups_of(self.molecule)

    @cached_property
    def _mmff(self) -> tuple[Chem.Mol, Any]:
        mol = Chem.Mol(self.molecule.mol)  # MMFF rewrites its aromaticity
        with rdBase.BlockLogs():
            try:
                return mol, rdForceFieldHelpers.MMFFGetMoleculeProperties(mol)
            except (ValueError, RuntimeError):
                return mol, None

    def length(self, i: int, j: int) -> tuple[float, str]:
        """A bond's natural length in Å, and where it comes from."""
        mol, mmff = self._mmff
        if found := mmff and mmff.GetMMFFBondStretchParams(mol, i, j):
            return found[2], "MMFF94"
        radii = sum(Chem.GetPeriodicTable().GetRcovalent(self.molecule.numbers[atom]) for atom in (i, j))
        order = self.molecule.mol.GetBondBetweenAtoms(i, j).GetBondTypeAsDouble() or 1.0
        return round(radii - _PAULING_SHORTENING * math.log10(order), 3), "covalent radii"

    def angle(self, i: int, j: int, k: int) -> tuple[float, str]:
        """A natural angle in degrees, and where it comes from."""
        mol, mmff = self._mmff
        group = self.groups[j]
        if group.family.endswith("1"):
            return 180.0, "the hybridisation"
        if (found := mmff and mmff.GetMMFFAngleBendParams(mol, i, j, k)) and found[2] < LINEAR:
            return found[2], "MMFF94"
        planar = group.is_planar or (self.molecule.symbols[j] == "B" and len(self.molecule.neighbours[j]) == 3)
        rings = self.molecule.mol.GetRingInfo()
        for size in (3, 4, 5):
            if rings.AreAtomsInSameRingOfSize(i, k, size) and rings.IsAtomInRingOfSize(j, size):
                return 180 - 360 / size, "the ring size"
        return 120.0 if planar else _TETRAHEDRAL, "the hybridisation"

    @cached_property
    def charges(self) -> tuple[np.ndarray, str]:
        """Formal charges plus bond increments, equal for equivalent atoms, and whose increments they are."""
        mol, mmff = self._mmff
        if mmff:
            charges, origin = [mmff.GetMMFFPartialCharge(atom) for atom in range(len(self.molecule))], "MMFF94"
        else:
            mol = Chem.Mol(self.molecule.mol)
            rdPartialCharges.ComputeGasteigerCharges(mol)
            charges, origin = [atom.GetDoubleProp("_GasteigerCharge") for atom in mol.GetAtoms()], "Gasteiger"
        if not np.isfinite(charges).all():
            charges, origin = self.molecule.formal_charges, "zero"
        classes = np.array(self.molecule.symmetry)
        return np.bincount(classes, charges)[classes] / np.bincount(classes)[classes], f"{origin} bond increments"
