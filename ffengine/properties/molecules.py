"""Properties of molecules: energies of reactions, and shapes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ffengine.core.batch import Batch
from ffengine.core.neighbours import Neighbours
from ffengine.properties.property import Combination, Property
from ffengine.properties.structure import Quantity, Structure

BONDED_WITHIN = 1.25  # times the sum of covalent radii
HYDROGEN_RADIUS = 0.37  # Å; with ASE's, H2 would have no bond
NEARLY_STRAIGHT = 165.0  # degrees; such an angle has no derivative to speak of


@cache
def lone_atom(symbol: str) -> Structure:
    return Structure(symbol, Atoms(symbol))


def atoms_less(structure: Structure) -> list[tuple[float, Structure]]:
    """The terms of the energy of a structure's lone atoms, less its own."""
    counts = Counter(structure.atoms.symbols)
    return [(-1.0, structure), *((float(count), lone_atom(symbol)) for symbol, count in counts.items())]


def atomisation(molecule: Structure) -> Property:
    """Σ E(atom) − E(molecule), without zero-point energy."""
    return energy_of(f"{molecule.name} atomisation", "atomisation", atoms_less(molecule))


def energy_of(name: str, kind: str, terms: Iterable[tuple[float, Structure]]) -> Property:
    """Σ factor × energy: of a reaction, a barrier, or one structure over another."""
    return Property(name, kind, Combination.of_energies(terms))


def interaction(structure: Structure) -> Property:
    """The energy of a complex less those of its molecules, all as they are given."""
    atoms = structure.atoms
    molecules = fragments(atoms)
    parts = [Structure(f"{structure.name}, molecule {i + 1}", atoms[x], False) for i, x in enumerate(molecules)]
    terms = [(1.0, structure), *((-1.0, part) for part in parts)]
    return energy_of(f"{structure.name} interaction", "interaction", terms)


def internal_coordinate(structure: Structure, atoms: tuple[int, ...]) -> Property:
    """The distance, angle or torsion along 2, 3 or 4 atoms, with its value in the given geometry as the reference."""
    kind = {2: "distance", 3: "angle", 4: "torsion"}[len(atoms)]
    given = structure.atoms
    measures: dict[int, Callable[..., float]] = {2: given.get_distance, 3: given.get_angle, 4: given.get_dihedral}
    name = f"{structure.name} {'-'.join(given.symbols[list(atoms)])}"
    formula = Combination.of(Quantity(structure, kind, atoms))
    return Property(name, kind, formula, float(measures[len(atoms)](*atoms, mic=bool(given.pbc.any()))))


def shape(structure: Structure, distinct: bool = False) -> list[Property]:
    """The bond lengths and bent angles. With ``distinct``, only the first of each sequence of elements."""
    found: dict[object, Property] = {}
    for chain in _bonds_and_angles(structure.atoms):
        symbols = tuple(structure.atoms.symbols[list(chain)])
        key = min(symbols, symbols[::-1]) if distinct else chain
        if key not in found:
            coordinate = internal_coordinate(structure, chain)
            if len(chain) == 2 or (coordinate.reference or 0) < NEARLY_STRAIGHT:
                found[key] = coordinate
    return list(found.values())


def _bonds_and_angles(atoms: Atoms) -> Iterator[tuple[int, ...]]:
    pairs = sorted({(min(pair), max(pair)) for pair in bonds(Batch.from_atoms([atoms])).T.tolist() if len({*pair}) > 1})
    yield from pairs
    neighbours: dict[int, list[int]] = {}
    for first, second in pairs:
        neighbours.setdefault(first, []).append(second)
        neighbours.setdefault(second, []).append(first)
    for centre, ends in neighbours.items():
        for first, last in itertools.combinations(ends, 2):
            yield first, centre, last


def bonds(batch: Batch) -> np.ndarray:
    """[2, bonds]: the pairs of atoms that are about as close as their covalent radii."""
    numbers, kinds = np.unique(batch.numbers, return_inverse=True)
    radii = np.where(numbers == 1, HYDROGEN_RADIUS, covalent_radii[numbers])
    reach = BONDED_WITHIN * np.add.outer(radii, radii)
    neighbours = Neighbours.of(batch, float(reach.max()))
    return neighbours.atom[neighbours.select(batch, neighbours.sites(batch), kinds, reach)]


def molecule_numbers(batch: Batch) -> np.ndarray:
    """For each atom, the number of the bonded group that it is in."""
    pairs = bonds(batch)
    graph = coo_array((np.ones(pairs.shape[1]), pairs), (batch.n_atoms, batch.n_atoms))
    return connected_components(graph, directed=False)[1]


def fragments(atoms: Atoms) -> list[np.ndarray]:
    """The atoms of each molecule."""
    numbers = molecule_numbers(Batch.from_atoms([atoms]))
    return [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]
