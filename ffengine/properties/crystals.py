"""Properties of crystals. Each takes a structure whose cell relaxes, and follows it to its minimum."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from ase.stress import voigt_6_to_full_3x3_strain

from ffengine.properties.molecules import atoms_less, energy_of
from ffengine.properties.property import Combination, Property
from ffengine.properties.structure import Quantity, Structure

STRAIN = 0.005
VACANCY_ATOMS = 50  # at least, in the supercell
SLAB_THICKNESS = 12.0  # Å, at least
LARGEST_MILLER_INDEX = 4


def lattice_constant(crystal: Structure, axis: int = 0) -> Property:
    formula = Combination.of(Quantity(crystal, "cell_length", (axis,)))
    return Property(f"{crystal.name} {'abc'[axis]}", "cell_length", formula)


def cohesive_energy(crystal: Structure) -> Property:
    """(Σ E(atom) − E(crystal)) / N, positive for a bound crystal."""
    terms = [(factor / len(crystal.atoms), structure) for factor, structure in atoms_less(crystal)]
    return energy_of(f"{crystal.name} cohesive energy", "cohesive", terms)


def formation_energy(crystal: Structure, elements: Mapping[str, Structure]) -> Property:
    """Per atom, from each element's own structure, such as its crystal or its diatomic molecule."""
    n_atoms, counts = len(crystal.atoms), Counter(crystal.atoms.symbols)
    terms = [(-count / n_atoms / len(elements[symbol].atoms), elements[symbol]) for symbol, count in counts.items()]
    if len(counts) == 1:
        return energy_of(f"{crystal.name} above {terms[0][1].name}", "phase", [(1 / n_atoms, crystal), *terms])
    return energy_of(f"{crystal.name} formation energy", "formation", [(1 / n_atoms, crystal), *terms])


def elastic_constant(crystal: Structure, row: int, column: int) -> Property:
    """C_ij = (σ_i(+ε_j) − σ_i(−ε_j)) / 2ε with the atoms relaxed; Voigt indices from 0."""
    terms = [
        (sign / (2 * STRAIN), Quantity(strained, "stress", (row,)))
        for sign, strained in _strained(crystal, np.eye(6)[column])
    ]
    return Property(f"{crystal.name} C{row + 1}{column + 1}", "elastic", Combination(terms))


def bulk_modulus(crystal: Structure) -> Property:
    """B = Σ_ij C_ij / 9 over the three normal components: Voigt's average, which is exact for a cubic crystal."""
    terms = [
        (sign / (18 * STRAIN), Quantity(strained, "stress", (row,)))
        for sign, strained in _strained(crystal, np.array([1.0, 1, 1, 0, 0, 0]))
        for row in range(3)
    ]
    return Property(f"{crystal.name} bulk modulus", "elastic", Combination(terms))


def _strained(crystal: Structure, direction: np.ndarray) -> list[tuple[int, Structure]]:
    origins, name = np.arange(len(crystal.atoms)), f"{crystal.name}, strained"
    deformations = {sign: voigt_6_to_full_3x3_strain(sign * STRAIN * direction) for sign in (1, -1)}
    return [(sign, crystal.derived(name, crystal.atoms, origins, True, x)) for sign, x in deformations.items()]


def vacancy_energy(crystal: Structure) -> Property:
    """E(N − 1) − (N − 1) E(N) / N of an element, with the atoms relaxed in the perfect crystal's cell."""
    lengths, repeats = crystal.atoms.cell.lengths(), np.ones(3, int)
    while repeats.prod() * len(crystal.atoms) < VACANCY_ATOMS:
        sides = repeats * lengths
        repeats += sides < 1.01 * sides.min()
    atoms = crystal.atoms.repeat(repeats.tolist())[1:]
    origins = np.tile(np.arange(len(crystal.atoms)), repeats.prod())[1:]
    defective = crystal.derived(f"{crystal.name} with a vacancy", atoms, origins, relaxed=True)
    terms = [(1.0, defective), (-len(atoms) / len(crystal.atoms), crystal)]
    return energy_of(f"{crystal.name} vacancy", "vacancy", terms)


def surface_energy(crystal: Structure, miller: tuple[int, int, int]) -> Property:
    """(E(slab) − N E(bulk)) / 2A, for a relaxed slab that is cut through the widest gap between planes of atoms."""
    atoms = _slab(crystal.atoms, np.array(miller) // np.gcd.reduce(miller))
    name = f"{crystal.name} ({''.join(map(str, miller))})"
    slab = crystal.derived(f"{name} slab", atoms, atoms.get_tags(), relaxed=True)
    terms = [(0.5, slab), (-0.5 * len(atoms) / len(crystal.atoms), crystal)]
    return Property(f"{name} surface", "surface", Combination.of_energies(terms, per=Quantity(slab, "area")))


def _slab(bulk: Atoms, miller: np.ndarray) -> Atoms:
    """In the crystal's own orientation, and tagged with the crystal's atoms."""
    steps = range(-LARGEST_MILLER_INDEX, LARGEST_MILLER_INDEX + 1)
    vectors = np.array(list(itertools.product(steps, repeat=3)))
    vectors = vectors[np.argsort(np.linalg.norm(vectors @ bulk.cell.array, axis=1), kind="stable")]
    in_plane = vectors[vectors @ miller == 0]
    first, second = next((a, b) for a in in_plane for b in in_plane if np.array_equal(np.cross(a, b), miller))
    spacing = 1 / np.linalg.norm(miller @ bulk.cell.reciprocal())
    n_layers = int(np.ceil(SLAB_THICKNESS / spacing))
    tagged = Atoms(bulk.numbers, bulk.positions, cell=bulk.cell, pbc=True, tags=np.arange(len(bulk)))
    slab = make_supercell(tagged, [first, second, n_layers * vectors[vectors @ miller == 1][0]])
    fractions = slab.get_scaled_positions()
    heights = np.sort(fractions[:, 2])
    gaps = np.diff(heights, append=heights[0] + 1).round(6)
    fractions[:, 2] = (fractions[:, 2] - heights[gaps.argmax()] - gaps.max() / 2) % 1
    slab.set_scaled_positions(fractions)
    slab.pbc = True, True, False
    return slab
