"""Torsions for which a library has no row: a value for the kind of bond, plus increments fitted to DFT profiles."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from rdkit import Chem

from ffengine.opls.groups import Group
from ffengine.opls.reference import Reference

# V1 to V4 in kcal/mol: what OPLS-AA gives benzene, alkenes, amides, biphenyl, toluene and alkanes.
BY_BOND = {
    "linear": (0.0, 0.0, 0.0, 0.0),
    "aromatic": (0.0, 7.25, 0.0, 0.0),
    "double": (0.0, 14.0, 0.0, 0.0),
    "acyl": (0.0, 4.9, 0.0, 0.0),
    "conjugated": (0.0, 2.17, 0.0, 0.0),
    "planar-tetrahedral": (0.0, 0.0, 0.0, 0.0),
    "tetrahedral": (0.0, 0.0, 0.3, 0.0),
}
_ACYL = ("ester-C", "amide-C", "thiocarbonyl", "amidine-C")


class Context(NamedTuple):
    """All that a generic torsion depends on."""

    bond: str  # a key of BY_BOND
    in_ring: bool
    groups: tuple[Group, ...]

    def features(self) -> list[str]:
        """Ever more specific descriptions, read from both ends; each has an increment of its own."""
        if self.in_ring or self.bond == "linear":
            return []
        features = []
        for a, b, c, d in (self.groups, self.groups[::-1]):
            features += [
                f"* {b.family} {c.family} *",
                f"* {b.name} {c.family} *",
                f"* {b.name} {c.name} *",
                f"{a.family} {b.family} {c.family} *",
                f"{a.family} {b.name} {c.family} *",
                f"{a.name} {b.family} {c.family} *",
                f"{a.family} {b.name} {c.name} *",
                f"{a.family} {b.family} {c.family} {d.family}",
                f"{a.family} {b.name} {c.name} {d.family}",
            ]
        return [f"{self.bond}: {feature}" for feature in features]

    def describe(self) -> str:
        method = "the OPLS-AA value for" if not self.features() else "the DFT-fitted generic torsion for"
        place = "ring " * self.in_ring
        return f"{method} the {self.bond} {place}bond in {' '.join(group.name for group in self.groups)}"


def bond_character(reference: Reference, j: int, k: int) -> tuple[str, bool]:
    """The kind of a bond, and whether it lies in a ring."""
    bond = reference.molecule.mol.GetBondBetweenAtoms(j, k)
    ends = reference.groups[j], reference.groups[k]
    if any(group.family.endswith("1") for group in ends):
        character = "linear"
    elif bond.GetIsAromatic():
        character = "aromatic"
    elif not all(group.is_planar for group in ends):
        character = "planar-tetrahedral" if any(group.is_planar for group in ends) else "tetrahedral"
    elif {group.name for group in ends} == {"iminium", "amidine-C"}:  # delocalised, however it is written
        character = "acyl"
    elif bond.GetBondType() == Chem.BondType.DOUBLE:
        character = "double"
    elif any(a.name in _ACYL and b.family in ("Np", "Op") for a, b in (ends, ends[::-1])):
        character = "acyl"
    else:
        character = "conjugated"
    return character, bond.IsInRing()


@cache
def fitted_increments() -> Mapping[str, Sequence[float]]:
    return json.loads((files("ffengine.libraries") / "oplsaa" / "generic_torsions.json").read_text())["increments"]


def amplitudes(context: Context, increments: Mapping[str, Sequence[float]]) -> np.ndarray:
    """V1 to V4 in kcal/mol."""
    found = [increments[feature] for feature in context.features() if feature in increments]
    return np.sum([BY_BOND[context.bond], *found], axis=0).round(4)
