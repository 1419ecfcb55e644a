"""Giving a molecule its formal charge while leaving the library's charges alone wherever they add up.

OPLS charges come in small neutral sets: a CH2, an ester, a pyridine ring. An atom counts together with its
hydrogens; a *charge group* is a connected set of such units that are not neutral by themselves. Only groups that
miss their formal charge, or hold an atom without a charge, are touched.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ffengine.opls.molecules import Molecule
from ffengine.opls.reference import Reference

ROUNDING = 1.001e-3  # e; a molecule that is off by no more than this has rounded charges, not wrong ones
NEUTRAL = 1e-6
LARGEST_SHIFT = 0.3  # e; a larger correction is shared by the whole group


class Repair(NamedTuple):
    atoms: list[int]  # those whose charge was set or changed
    reason: str


def complete_charges(reference: Reference, given: np.ndarray) -> tuple[np.ndarray, list[Repair]]:
    """Charges that sum to the formal charge. ``given`` is NaN where the library has none."""
    molecule, unknown = reference.molecule, np.isnan(given)
    if not unknown.any() and abs(error := molecule.charge - given.sum()) <= ROUNDING:
        return (given + error / len(given) if abs(error) > 1e-12 else given), []
    increments, origin = reference.charges
    unit = np.array([_unit_of(molecule, atom) for atom in range(len(molecule))])
    formal = np.bincount(unit, molecule.formal_charges, len(unit))
    charges = np.where(unknown, increments, given)
    surplus = np.bincount(unit, increments - charges, len(unit))  # what each unit lacks of its bond increments
    charges += surplus * unknown
    surplus *= ~unknown
    totals = np.bincount(unit, charges, len(unit))
    polar = (np.abs(totals) > NEUTRAL) | (formal != 0) | (np.bincount(unit, unknown, len(unit)) > 0)
    repairs = []
    open_in: dict[int, list[int]] = {}  # the atoms without a charge in each unit
    for atom in np.flatnonzero(unknown).tolist():
        open_in.setdefault(unit[atom], []).append(atom)
    for members in _connected(molecule, polar):
        missing, open_atoms = (
            (formal - totals)[members].sum(),
            np.array([a for m in members for a in open_in.get(m, ())], int),
        )
        if not len(open_atoms) and abs(missing) <= 1e-12:
            continue
        takers, shares = _takers(members, open_atoms, missing, surplus[members])
        charges[takers] += missing * shares
        reason = (
            f"from {origin}, shifted by {missing:+.3f} e in all to give the group its formal charge"
            if len(open_atoms)
            else f"the library's charges miss the group's formal charge by {-missing:+.3f} e; moved towards {origin}"
        )
        repairs.append(Repair(sorted({*takers.tolist(), *open_atoms.tolist()}), reason))
    return charges, repairs


def _takers(
    members: np.ndarray, open_atoms: np.ndarray, missing: float, surplus: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The atoms that take up a group's missing charge, and their shares."""
    if len(open_atoms):
        takers = open_atoms if abs(missing) <= LARGEST_SHIFT * len(open_atoms) else members
        return takers, np.full(len(takers), 1 / len(takers))
    weights = np.maximum(surplus * np.sign(missing), 0) ** 2
    weights = np.where(weights > weights.max() / 4, weights, 0) if weights.max() > 1e-6 else np.ones(len(members))
    return members[weights > 0], weights[weights > 0] / weights.sum()


def _unit_of(molecule: Molecule, atom: int) -> int:
    partners = molecule.neighbours[atom]
    return partners[0] if molecule.numbers[atom] == 1 and partners and molecule.numbers[partners[0]] > 1 else atom


def _connected(molecule: Molecule, chosen: np.ndarray) -> Iterator[np.ndarray]:
    remaining = set(np.flatnonzero(chosen).tolist())
    for seed in sorted(remaining):
        if seed in remaining:
            members = [seed]
            remaining.remove(seed)
            for atom in members:
                found = [other for other in molecule.neighbours[atom] if other in remaining]
                remaining.difference_update(found)
                members += found
            yield np.array(members)
