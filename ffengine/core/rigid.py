"""Rigid bonds for ASE's optimisers and integrators, solved in compiled code."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixBondLengths
from ase.geometry import find_mic
from ase.stress import full_3x3_to_voigt_6_stress

from ffengine.core.compiled import kernel
from ffengine.parsers.errors import FFEngineError

TOLERANCE = 1e-10  # relative
MAX_SWEEPS = 1000
_OVERSHOOT = 1.25  # successive over-relaxation: halves the sweeps for water
_WRAPPED = 1.0  # Å by which a bond must be too long before its atoms are taken to have been wrapped


class RigidBonds(FixBondLengths):
    """ASE's ``FixBondLengths``, a thousand times faster, and with its share of the stress.

    Positions follow SHAKE and momenta RATTLE (Andersen, J. Comput. Phys. 52, 24, 1983).
    """

    def __init__(self, pairs: Any, bondlengths: Any):
        pairs = np.asarray(pairs, dtype=np.int64).reshape(-1, 2)
        order = _independent_first(pairs)
        super().__init__(pairs[order], bondlengths=np.asarray(bondlengths, dtype=float)[order])
        self._shifts = np.zeros((len(pairs), 3))

    def __deepcopy__(self, memo: object) -> RigidBonds:
        return copy.copy(self)  # its arrays are replaced, never changed

    def index_shuffle(self, atoms: Atoms, ind: Any) -> None:
        kept = np.isin(self.pairs, np.arange(len(atoms))[ind]).all(axis=1)
        super().index_shuffle(atoms, ind)
        self.bondlengths, self._shifts = self.bondlengths[kept], self._shifts[kept]

    def adjust_positions(self, atoms: Atoms, new: np.ndarray) -> None:
        moves = new - atoms.positions
        self._solve(atoms, moves, self.bondlengths)
        new[:] = atoms.positions + moves

    def adjust_momenta(self, atoms: Atoms, p: np.ndarray) -> None:
        masses = atoms.get_masses()[:, None]
        velocities = p / masses
        self._solve(atoms, velocities)
        p[:] = velocities * masses

    def adjust_stress(self, atoms: Atoms, stress: np.ndarray) -> None:
        """Add the virial of the forces that hold the bonds of atoms at rest."""
        accelerations = atoms.get_forces(apply_constraint=False) / atoms.get_masses()[:, None]
        multipliers, vectors = self._solve(atoms, accelerations), self._vectors(atoms)
        stress -= full_3x3_to_voigt_6_stress((multipliers * vectors.T) @ vectors) / atoms.get_volume()

    def _vectors(self, atoms: Atoms) -> np.ndarray:
        first, second = atoms.positions.take(self.pairs.T, axis=0)
        vectors = first - second + self._shifts @ atoms.cell.array
        if atoms.pbc.any() and (np.einsum("na,na->n", vectors, vectors) > (self.bondlengths + _WRAPPED) ** 2).any():
            self._shifts = lattice_shifts(first - second, atoms.cell.array, atoms.pbc)
            vectors = first - second + self._shifts @ atoms.cell.array
        return vectors

    def _solve(self, atoms: Atoms, moves: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        multipliers, stuck = _project(self.pairs, self._vectors(atoms), 1 / atoms.get_masses(), moves, lengths)
        if stuck >= 0:
            first, second = self.pairs[stuck]
            raise FFEngineError(f"the rigid bond of atoms {first} and {second} cannot be held: they moved too far")
        return multipliers


def lattice_shifts(vectors: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """The whole cell vectors that make each vector shortest, [vectors, 3]."""
    return np.rint((find_mic(vectors, cell, pbc)[0] - vectors) @ np.linalg.pinv(cell * pbc[:, None]))


def _independent_first(pairs: np.ndarray) -> np.ndarray:
    """An order in which successive bonds share no atom, so that the CPU can overlap their updates."""
    rounds, used = np.zeros(len(pairs), int), [0] * (pairs.max(initial=0) + 1)
    for index, (first, second) in enumerate(pairs.tolist()):
        rounds[index] = used[first] = used[second] = max(used[first], used[second]) + 1
    return np.argsort(rounds, kind="stable")


@kernel
def _project(
    pairs: np.ndarray, vectors: np.ndarray, inverse_masses: np.ndarray, moves: np.ndarray, lengths: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """Push each pair along its vector until the moves give it its length or, without lengths, do not stretch it.

    Returns the multipliers, and a pair that did not converge or else -1.
    """
    multipliers, stuck = np.zeros(len(pairs)), -1
    tolerance = TOLERANCE * np.abs(moves).max() if lengths is None else TOLERANCE
    for _ in range(MAX_SWEEPS):
        stuck = -1
        for k in range(len(pairs)):
            i, j, x, y, z = pairs[k, 0], pairs[k, 1], vectors[k, 0], vectors[k, 1], vectors[k, 2]
            u, v, w = moves[i, 0] - moves[j, 0], moves[i, 1] - moves[j, 1], moves[i, 2] - moves[j, 2]
            if lengths is None:
                excess, slope = x * u + y * v + z * w, x * x + y * y + z * z
            else:
                u, v, w = u + x, v + y, w + z
                excess, slope = (u * u + v * v + w * w - lengths[k] ** 2) / 2, x * u + y * v + z * w
            if not abs(excess) <= tolerance:
                stuck = k
            push = -_OVERSHOOT * excess / (slope * (inverse_masses[i] + inverse_masses[j]))
            multipliers[k] += push
            for axis in range(3):
                moves[i, axis] += push * inverse_masses[i] * vectors[k, axis]
                moves[j, axis] -= push * inverse_masses[j] * vectors[k, axis]
        if stuck < 0:
            break
    return multipliers, stuck
