"""Simple crystal structures of one or two elements, at the size that a model gives them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from ase.spacegroup import crystal

from ffengine.core.potential import Potential
from ffengine.properties.molecules import energy_of
from ffengine.properties.relaxation import Effort
from ffengine.properties.structure import BASE_AND_HEIGHT, VOLUME, Structure
from ffengine.properties.survey import values_where_possible

BOND_FACTORS = np.linspace(0.82, 1.3, 17)  # times the sum of covalent radii; ReaxFF has narrow wells side by side


class Prototype(NamedTuple):
    space_group: int
    sites: tuple[tuple[int, tuple[float, float, float]], ...]  # which of the elements, and its fractional position
    bond: float  # the shortest, over the lattice constant a
    height: float = 1.0  # c / a
    rigid: bool = True  # whether symmetry holds every atom

    @property
    def is_cubic(self) -> bool:
        return self.space_group >= 195


_THIRDS = (1 / 3, 2 / 3, 1 / 4)
_ORIGIN, _CENTRE, _QUARTERS = (0.0, 0.0, 0.0), (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
ELEMENTAL = {
    "fcc": Prototype(225, ((0, _ORIGIN),), 0.7071),
    "bcc": Prototype(229, ((0, _ORIGIN),), 0.8660),
    "hcp": Prototype(194, ((0, _THIRDS),), 1.0, 1.633),
    "sc": Prototype(221, ((0, _ORIGIN),), 1.0),
    "diamond": Prototype(227, ((0, _ORIGIN),), 0.4330),
    "graphite": Prototype(194, ((0, (0.0, 0.0, 0.25)), (0, _THIRDS)), 0.5774, 2.6),
}
BINARY = {
    "rocksalt": Prototype(225, ((0, _ORIGIN), (1, _CENTRE)), 0.5),
    "zincblende": Prototype(216, ((0, _ORIGIN), (1, _QUARTERS)), 0.4330),
    "cesiumchloride": Prototype(221, ((0, _ORIGIN), (1, _CENTRE)), 0.8660),
    "wurtzite": Prototype(186, ((0, (1 / 3, 2 / 3, 0.0)), (1, (1 / 3, 2 / 3, 0.378))), 0.6124, 1.62, rigid=False),
    "fluorite": Prototype(225, ((0, _ORIGIN), (1, _QUARTERS)), 0.4330),
    "antifluorite": Prototype(225, ((1, _ORIGIN), (0, _QUARTERS)), 0.4330),
    "cristobalite": Prototype(227, ((0, _ORIGIN), (1, (0.125, 0.125, 0.125))), 0.2165),
    "rutile": Prototype(136, ((0, _ORIGIN), (1, (0.305, 0.305, 0.0))), 0.427, 0.644, rigid=False),
    "corundum": Prototype(167, ((0, (0.0, 0.0, 0.353)), (1, (0.306, 0.0, 0.25))), 0.40, 2.73, rigid=False),
}
PROTOTYPES = ELEMENTAL | BINARY


class Phase(NamedTuple):
    elements: tuple[str, ...]  # of a binary, the more metallic first
    prototype: str

    def build(self, primitive: bool = False, bond: float | None = None) -> Atoms:
        """With its shortest bond at ``bond`` Å, by default the sum of covalent radii."""
        atoms = scaled(_unit_cell(self.prototype, primitive), bond or self.covalent_bond)
        atoms.symbols = [self.elements[place] for place in atoms.numbers - 1]
        return atoms

    @property
    def covalent_bond(self) -> float:
        return float(sum(covalent_radii[atomic_numbers[self.elements[end]]] for end in (0, -1)))

    def structure(self, atoms: Atoms) -> Structure:
        """Its cell relaxes, and so do the atoms that symmetry leaves free."""
        prototype = PROTOTYPES[self.prototype]
        counts = atoms.symbols.formula.reduce()[0].count()
        formula = "".join(f"{symbol}{counts[symbol] if counts[symbol] > 1 else ''}" for symbol in self.elements)
        modes = VOLUME if prototype.is_cubic else BASE_AND_HEIGHT
        return Structure.with_cell(f"{formula} {self.prototype}", atoms, modes, relaxed=not prototype.rigid)


@cache
def _unit_cell(name: str, primitive: bool) -> Atoms:
    """With bonds of 1 Å, and the atomic numbers 1 and 2 for its elements."""
    prototype = PROTOTYPES[name]
    a, gamma = 1 / prototype.bond, 120 if 143 <= prototype.space_group <= 194 else 90
    return crystal(
        [("H", "He")[element] for element, _ in prototype.sites],
        basis=[position for _, position in prototype.sites],
        spacegroup=prototype.space_group,
        cellpar=[a, a, a * prototype.height, 90, 90, gamma],
        primitive_cell=primitive and prototype.is_cubic,
    )


def sized_for(model: Potential, phases: Sequence[Phase], primitive: bool = False) -> dict[Phase, Structure]:
    """Each phase that the model can evaluate, at the best of a few sizes, from which it relaxes."""
    cells = [phase.build(primitive=True) for phase in phases]
    scan = [Structure("a crystal", scaled(atoms, factor), relaxed=False) for atoms in cells for factor in BOND_FACTORS]
    energies = values_where_possible(model, [energy_of("", "energy", [(1.0, each)]) for each in scan], Effort())[0]
    found = {}
    for phase, atoms, curve in zip(phases, cells, energies.reshape(-1, len(BOND_FACTORS)), strict=True):
        if np.isfinite(curve).any():
            factor = BOND_FACTORS[np.nanargmin(curve)]
            found[phase] = phase.structure(scaled(atoms if primitive else phase.build(), factor))
    return found


def scaled(atoms: Atoms, factor: float) -> Atoms:
    return Atoms(atoms.numbers, atoms.positions * factor, cell=atoms.cell.array * factor, pbc=atoms.pbc)
