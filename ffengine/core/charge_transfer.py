"""Charge equilibration in which charge moves only along soft bonds (ACKS2).

With A the matrix of ordinary equilibration and L the graph Laplacian of the bonds' softness, the charges q and a
second unknown per atom, the potential u, solve the symmetric system

    A q + u = −χ
    q − L u = q₀

where the reference charges q₀ share each structure's total evenly. Its vectors hold all of q, then all of u.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.charge_solvers import (
    MAX_ITERATIONS,
    Matrix,
    RowSolver,
    UnstableChargesError,
    multiply_rows,
    team_for,
)
from ffengine.core.compiled import kernel, to_array, to_tensor
from ffengine.core.geometry import add_at
from ffengine.core.neighbours import Neighbours
from ffengine.core.pair_tables import Rows


class SoftBonds(NamedTuple):
    atoms: Tensor  # [2, bonds]
    softness: Tensor  # e²/eV, not negative

    def extend(self, pairs: Tensor, couplings: Tensor, hardness: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The pairs, off-diagonal values and diagonal of the whole system, given those of A."""
        n_atoms, softness = len(hardness), self.softness.double()
        own = torch.arange(2 * n_atoms, device=pairs.device).view(2, n_atoms)
        return (
            torch.cat([pairs, own, self.atoms + n_atoms], dim=1),
            torch.cat([couplings, torch.ones_like(hardness), softness]),
            torch.cat([hardness, -add_at(softness, self.atoms, hardness)]),
        )


def reference_charges(batch: Batch) -> Tensor:
    sizes = np.diff(batch.starts)
    return to_tensor(np.repeat(batch.total_charge / sizes, sizes), batch.positions)


class TransferSolver(RowSolver):
    """Conjugate gradients on L⁺ + A, preconditioned with L, so that L⁺ is never formed.

    It has the interface of ``SparseSolver``; the totals are already in the right side.
    """

    def __init__(
        self,
        batch: Batch,
        neighbours: Neighbours,
        rows: Rows,
        hardness: np.ndarray,
        bonds: SoftBonds,
        tolerance: float,
    ):
        super().__init__(batch, neighbours, rows, hardness)
        self._tolerance = tolerance
        self._bonds = (self._row_of_atom[bonds.atoms.numpy(force=True)], to_array(bonds.softness))

    def solve(
        self, right_side: np.ndarray, totals: np.ndarray, guess: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The solution (q, u), and A·q."""
        n_atoms = self._batch.n_atoms
        field, reference = np.ascontiguousarray(right_side.reshape(2, n_atoms)[:, self._atom_of_row])
        # Without a guess, start without symmetry, so that the iteration meets any unstable direction.
        start = 1e-4 * np.sin(np.arange(n_atoms) ** 2.0) if guess is None else guess[n_atoms:][self._atom_of_row]
        system = (self._matrix, self._bonds, self._batch.starts, field, reference)
        with team_for(self._matrix) as n_parts:
            charges, product, failed = _conjugate_gradients(*system, start, self._tolerance, n_parts)
        if failed >= 0:
            raise UnstableChargesError(self._batch.names[failed])
        return np.stack([charges, field - product])[:, self._row_of_atom].ravel(), product[self._row_of_atom]


@kernel
def _laplacian(bonds: tuple[np.ndarray, np.ndarray], potential: np.ndarray) -> np.ndarray:
    (ends, softness), gained = bonds, np.zeros(len(potential))
    for bond in range(len(softness)):
        i, j = np.uint64(ends[0, bond]), np.uint64(ends[1, bond])
        flow = softness[bond] * (potential[i] - potential[j])
        gained[i] += flow
        gained[j] -= flow
    return gained


@kernel
def _conjugate_gradients(
    matrix: Matrix,
    bonds: tuple[np.ndarray, np.ndarray],
    starts: np.ndarray,
    field: np.ndarray,
    reference: np.ndarray,
    potential: np.ndarray,
    tolerance: float,
    n_parts: int | None,
) -> tuple[np.ndarray, np.ndarray, int]:
    """All structures in step. Returns q, A·q, and the structure that has no minimum, or -1."""
    n_rows, charges = len(field), _laplacian(bonds, potential)
    for i in range(n_rows):
        charges[i] += reference[i]
    product, residual = multiply_rows(matrix, charges, n_parts), np.empty(n_rows)
    for i in range(n_rows):
        residual[i] = field[i] - product[i] - potential[i]
    direction, source, norms = np.zeros(n_rows), np.zeros(n_rows), np.full(len(starts) - 1, np.inf)
    for _ in range(MAX_ITERATIONS):  # direction = L·source throughout
        step, unfinished = _laplacian(bonds, residual), -1
        for s in range(len(norms)):
            norm, largest = 0.0, 0.0
            for i in range(starts[s], starts[s + 1]):
                norm, largest = norm + residual[i] * step[i], max(largest, abs(step[i]))
            if norms[s] == 0 or largest <= tolerance or norm <= 0:
                norms[s] = 0.0
                continue
            for i in range(starts[s], starts[s + 1]):
                direction[i] = step[i] + norm / norms[s] * direction[i]
                source[i] = residual[i] + norm / norms[s] * source[i]
            norms[s], unfinished = norm, s
        if unfinished < 0:
            break
        image = multiply_rows(matrix, direction, n_parts)
        for s in range(len(norms)):
            if norms[s] == 0:
                continue
            curvature = 0.0
            for i in range(starts[s], starts[s + 1]):
                curvature += direction[i] * (source[i] + image[i])
            if not curvature > 0:
                return charges, product, s
            length = norms[s] / curvature
            for i in range(starts[s], starts[s + 1]):
                charges[i] += length * direction[i]
                product[i] += length * image[i]
                residual[i] -= length * (source[i] + image[i])
    return charges, product, unfinished
