"""The interactions of a molecule, from its bonds."""

from __future__ import annotations

from itertools import combinations

from ffengine.opls.molecules import Molecule

Atoms = tuple[int, ...]


def angles(molecule: Molecule) -> list[Atoms]:
    return [(i, j, k) for j, others in enumerate(molecule.neighbours) for i, k in combinations(others, 2)]


def torsions(molecule: Molecule) -> list[Atoms]:
    """Paths of three bonds, except those round a three-membered ring."""
    near = molecule.neighbours
    return [(i, j, k, m) for j, k in molecule.bonds for i in near[j] if i != k for m in near[k] if m not in (i, j)]


def impropers(molecule: Molecule, centre: int) -> list[Atoms]:
    """The ways, to be averaged, in which the improper at a three-connected atom is written, with the centre third.

    The dihedral depends on which neighbour lies on its axis, the second place. That is one which symmetry singles
    out, an inner and heavy one for preference; three equivalent neighbours take turns.
    """
    outer = molecule.neighbours[centre]
    ranks = [molecule.symmetry[atom] for atom in outer]
    unique = [atom for atom, rank in zip(outer, ranks, strict=True) if ranks.count(rank) == 1]
    unique.sort(key=lambda a: (len(molecule.neighbours[a]) > 1, molecule.numbers[a], molecule.symmetry[a]))
    ways: list[Atoms] = []
    for axis in unique[-1:] or outer:
        first, last = (atom for atom in outer if atom != axis)
        ways.append((first, axis, centre, last))
    return ways


def close_pairs(molecule: Molecule) -> tuple[list[Atoms], list[Atoms]]:
    """Pairs one or two bonds apart, and pairs whose shortest path has three."""
    excluded = {*molecule.bonds, *((min(i, k), max(i, k)) for i, _, k in angles(molecule))}
    return sorted(excluded), sorted({(min(i, m), max(i, m)) for i, _, _, m in torsions(molecule)} - excluded)
