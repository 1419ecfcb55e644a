"""What a structure is made of, and what a sum of energies makes and consumes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ffengine.core.batch import Batch, chunks
from ffengine.properties.molecules import bonds, molecule_numbers
from ffengine.properties.property import Combination, Property
from ffengine.properties.structure import Structure

ATOMS_AT_ONCE = 5000

Counts = Mapping[Hashable, float]


class Composition(NamedTuple):
    """A *species* is a molecule, known by its atoms and bonds, or an atom of a solid, known by the solid's formula and
    coordination. ``bonding`` counts the bonded atoms by atomic number, and the molecules' bonds by a pair of them."""

    elements: Counts
    species: Counts
    bonding: Counts


def compositions_of(properties: Iterable[Property]) -> dict[Structure, Composition]:
    """Of their structures; for one that is derived from another, of that."""
    structures = list(dict.fromkeys(each.parent or each for found in properties for each in found.structures))
    return dict(zip(structures, compositions([each.atoms[each.atoms.numbers > 0] for each in structures]), strict=True))


def balance(found: Property, known: Mapping[Structure, Composition]) -> Composition | None:
    """None for a property that is no sum of energies."""
    formula = found.formula
    if not isinstance(formula, Combination):
        return None
    if any(quantity.kind != "energy" or quantity.structure.parent for quantity in formula.quantities):
        return None
    factors = [factor for factor, _ in formula.terms]
    parts = zip(*(known[quantity.structure] for _, quantity in formula.terms), strict=True)
    return Composition(*(_weighted_sum(factors, counts) for counts in parts))


def as_matrix(counts: Sequence[Counts], keys: Sequence[Hashable]) -> np.ndarray:
    """[counts, keys]"""
    columns, matrix = {key: column for column, key in enumerate(keys)}, np.zeros((len(counts), len(keys)))
    for row, each in enumerate(counts):
        for key in each.keys() & columns.keys():
            matrix[row, columns[key]] = each[key]
    return matrix


def _weighted_sum(factors: Iterable[float], counts: Iterable[Counts]) -> Counts:
    total: dict[Hashable, float] = defaultdict(float)
    for factor, each in zip(factors, counts, strict=True):
        for key, count in each.items():
            total[key] += factor * count
    return {key: count for key, count in total.items() if abs(count) > 1e-9}


def compositions(frames: Sequence[Atoms]) -> list[Composition]:
    found = []
    for part in chunks([len(atoms) for atoms in frames], ATOMS_AT_ONCE) if frames else ():
        batch = Batch.from_atoms(frames[part])
        pairs, molecules = bonds(batch), molecule_numbers(batch)
        pairs = pairs[:, np.argsort(pairs[0], kind="stable")]
        ends = np.searchsorted(pairs[0], batch.starts)
        for frame in range(batch.n_structures):
            atoms = slice(*batch.starts[frame : frame + 2])
            own = pairs[:, ends[frame] : ends[frame + 1]] - atoms.start
            periodic, charge = bool(batch.pbc[frame].any()), float(batch.total_charge[frame])
            found.append(_composition(batch.numbers[atoms].tolist(), molecules[atoms].tolist(), own, periodic, charge))
    return found


def _composition(
    numbers: list[int], molecules: list[int], pairs: np.ndarray, periodic: bool, charge: float
) -> Composition:
    formulas: dict[int, Counter[int]] = defaultdict(Counter)
    bonded: dict[int, Counter[tuple[int, ...]]] = defaultdict(Counter)
    for number, molecule in zip(numbers, molecules, strict=True):
        formulas[molecule][number] += 1
    for first, second in pairs.T.tolist():
        bonded[molecules[first]][tuple(sorted((numbers[first], numbers[second])))] += 1
    solid: Counter[int] = Counter()
    solid_bonds = 0
    for molecule, formula in formulas.items():
        size, n_bonds = formula.total(), bonded[molecule].total()
        if periodic and n_bonds >= (size if size > len(numbers) / 2 else 1.3 * size):
            solid += formula
            solid_bonds += n_bonds
            formula.clear()
    species: Counter[Hashable] = Counter()
    bonding: Counter[Hashable] = Counter()
    for molecule, formula in formulas.items():
        if formula.total() == 1 and formula.keys() <= solid.keys():  # in a melt, an atom can be far from all others
            solid += formula
        elif formula:
            species[frozenset(formula.items()), frozenset(bonded[molecule].items()), charge] += 1
            bonding.update(bonded[molecule])
            bonding.update(formula if bonded[molecule] else ())
    if size := solid.total():
        shares = frozenset((number, round(12 * count / size)) for number, count in solid.items())
        species[shares, round(2 * solid_bonds / size)] += size
        bonding.update(solid)
    return Composition(dict(Counter(numbers).items()), species, bonding)
