"""Linear solvers for charge equilibration.

Each finds the x that minimises ½ xᵀA x − bᵀx with a given sum over every structure, where A is the hardness on
the diagonal plus the pair couplings. A must be positive definite among such x, or no minimum exists.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ffengine.core import preconditioner
from ffengine.core.batch import Batch
from ffengine.core.compiled import kernel
from ffengine.core.neighbours import Neighbours
from ffengine.core.pair_tables import Rows
from ffengine.core.threads import LEAST_PAIRS, InParts, Team, share_of
from ffengine.parsers.errors import FFEngineError

LARGEST_DENSE = 400  # atoms in a structure
TOLERANCE = 5e-8  # e; the largest error of a charge, as the preconditioner estimates it
MAX_ITERATIONS = 2000


class UnstableChargesError(FFEngineError):
    """The charge energy has no minimum."""

    def __init__(self, name: str):
        super().__init__(
            f"{name}: charge equilibration has no minimum, so charges would grow without bound. An element's hardness "
            "(eta) is too low for its shielding (gamma) at these distances: raise eta, or lower gamma."
        )


class DenseSolver:
    """Cholesky factors of small structures, padded to a few common sizes. Runs on any device."""

    def __init__(self, batch: Batch, pairs: Tensor, couplings: Tensor, hardness: Tensor):
        self._batch, self._groups = batch, []
        if DenseSolver not in batch.cache:
            batch.cache[DenseSolver] = _dense_layout(batch)
        layout, row_offset, column = batch.cache[DenseSolver]
        flat = hardness.new_zeros(sum(atoms.numel() * atoms.shape[1] for _, atoms in layout))
        flat.index_add_(0, row_offset[pairs[0]] + column[pairs[1]], couplings)
        flat.index_add_(0, row_offset + column, hardness / 2)
        for structures, atoms in layout:
            count, size = atoms.shape
            half, flat = flat[: count * size * size].view(count, size, size), flat[count * size * size :]
            present = (atoms < batch.n_atoms).to(hardness.dtype)
            uniform = present / present.sum(1, keepdim=True)
            matrix = half + half.mT
            identity = torch.eye(size, dtype=hardness.dtype, device=hardness.device)
            projector = (identity - uniform[:, :, None]) * present[:, None, :]
            factor, failed = torch.linalg.cholesky_ex(projector @ matrix @ projector + identity - projector)
            if failed.any():
                raise UnstableChargesError(batch.names[int(structures[failed.argmax()])])
            inverse = projector @ torch.cholesky_inverse(factor) @ projector
            unit_charge = uniform[:, :, None] - inverse @ (matrix @ uniform[:, :, None])
            self._groups.append((structures, atoms, inverse, unit_charge))

    def solve(self, right_side: Tensor, totals: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(right_side, (0, 1))
        solution = torch.zeros_like(padded)
        for structures, atoms, inverse, unit_charge in self._groups:
            solution[atoms] = (inverse @ padded[atoms][:, :, None] + totals[structures, None, None] * unit_charge)[
                ..., 0
            ]
        return solution[:-1]


def _dense_layout(batch: Batch) -> tuple[list[tuple[Tensor, Tensor]], Tensor, Tensor]:
    """Groups of (structures, their atoms padded with ``n_atoms``), and each atom's place in the stacked matrices."""
    sizes, groups, filled = np.diff(batch.starts), [], 0
    size_class = np.ceil(2 * np.log2(np.maximum(sizes, 8)))
    row_offset, column = np.empty(batch.n_atoms + 1, np.int64), np.empty(batch.n_atoms + 1, np.int64)
    for structures in (np.flatnonzero(size_class == each) for each in np.unique(size_class)):
        slots = np.arange(sizes[structures].max())
        atoms = np.where(slots < sizes[structures, None], batch.starts[structures, None] + slots, batch.n_atoms)
        row_offset[atoms], column[atoms] = filled + np.arange(atoms.size).reshape(atoms.shape) * len(slots), slots
        filled += atoms.size * len(slots)
        groups.append((batch.positions.new_tensor(structures, dtype=torch.long), batch.structure.new_tensor(atoms)))
    return groups, batch.structure.new_tensor(row_offset[:-1]), batch.structure.new_tensor(column[:-1])


class RowSolver:
    """Holds A as a half list over sites, so that its product with a vector is linear in the pairs."""

    def __init__(self, batch: Batch, neighbours: Neighbours, rows: Rows, hardness: np.ndarray):
        self._batch, self._row_of_atom = batch, neighbours.row_of_atom
        self._atom_of_row = neighbours.atom[: batch.n_atoms]
        self._matrix = (*rows, neighbours.row, hardness[self._atom_of_row])

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        """A·vector"""
        with team_for(self._matrix) as n_parts:
            return multiply_rows(self._matrix, vector[self._atom_of_row], n_parts)[self._row_of_atom]


class SparseSolver(RowSolver):
    """Projected, preconditioned conjugate gradients."""

    def __init__(
        self, batch: Batch, neighbours: Neighbours, rows: Rows, hardness: np.ndarray, factor: preconditioner.Factor
    ):
        super().__init__(batch, neighbours, rows, hardness)
        self._factor = factor

    def solve(
        self, right_side: np.ndarray, totals: np.ndarray, guess: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The solution x, and A·x."""
        if guess is None:  # a guess without symmetry, so that the iteration meets any unstable direction
            guess = 1e-4 * np.sin(np.arange(len(right_side)) ** 2.0)
        solution = guess[self._atom_of_row]
        system = (self._matrix, self._factor, self._batch.starts, right_side[self._atom_of_row], totals)
        with team_for(self._matrix) as n_parts:
            product, failed = _conjugate_gradients(*system, solution, n_parts)
        if failed >= 0:
            raise UnstableChargesError(self._batch.names[failed])
        return solution[self._row_of_atom], product[self._row_of_atom]


Matrix = tuple[np.ndarray, ...]  # ``Rows``, the row of each site, and the diagonal


def team_for(matrix: Matrix) -> Team:
    return Team(len(matrix[2]), LEAST_PAIRS)


@kernel
def multiply_rows(matrix: Matrix, vector: np.ndarray, n_parts: int | None) -> np.ndarray:
    if n_parts is None:
        products = np.zeros((1, len(vector)))
        _multiply_part(0, 1, *(matrix + (vector, products)))  # noqa: RUF005  (Numba cannot unpack into a tuple)
    else:
        products = np.zeros((n_parts, len(vector)))
        _multiply_parts(n_parts, matrix + (vector, products))  # noqa: RUF005
    for part in range(1, len(products)):
        for i in range(len(vector)):
            products[0, i] += products[part, i]
    return products[0]


@kernel
def _multiply_part(
    part: int,
    n_parts: int,
    row_starts: np.ndarray,
    row_ends: np.ndarray,
    partners: np.ndarray,
    couplings: np.ndarray,
    row_of_site: np.ndarray,
    diagonal: np.ndarray,
    vector: np.ndarray,
    products: np.ndarray,
) -> None:
    spread = np.empty((len(row_of_site), 2))  # each site's input and output, side by side in memory
    for site in range(len(row_of_site)):
        spread[site, 0], spread[site, 1] = vector[row_of_site[site]], 0.0
    product = products[part]
    for i in share_of(row_starts, part, n_parts):
        own, total = vector[i], diagonal[i] * vector[i]
        for k in range(np.uint64(row_starts[i]), np.uint64(row_ends[i])):
            j, coupling = partners[k], couplings[k]
            total += coupling * spread[j, 0]
            spread[j, 1] += coupling * own
        product[i] = total
    for site in range(len(row_of_site)):
        product[row_of_site[site]] += spread[site, 1]


_multiply_parts = InParts(_multiply_part)


@kernel
def _conjugate_gradients(
    matrix: Matrix,
    factor: preconditioner.Factor,
    starts: np.ndarray,
    right_side: np.ndarray,
    totals: np.ndarray,
    x: np.ndarray,
    n_parts: int | None,
) -> tuple[np.ndarray, int]:
    """Improve ``x`` in place, all structures in step. Returns A·x, and the structure that has no minimum, or -1."""
    uniform = factor[2]  # the direction along which a sum is corrected
    direction, norms = np.zeros(len(x)), np.full(len(totals), np.inf)
    for s in range(len(totals)):
        rows = range(starts[s], starts[s + 1])
        shortfall = (totals[s] - _sum(x, rows)) / _sum(uniform, rows)
        for i in rows:
            x[i] += shortfall * uniform[i]
    product, residual = multiply_rows(matrix, x, n_parts), np.empty(len(x))
    for i in range(len(x)):
        residual[i] = right_side[i] - product[i]
    for _ in range(MAX_ITERATIONS):
        step, unfinished = preconditioner.apply(factor, residual), -1
        for s in range(len(totals)):
            if norms[s] == 0:
                continue
            rows = range(starts[s], starts[s + 1])
            level, norm, largest = _sum(step, rows) / _sum(uniform, rows), 0.0, 0.0
            for i in rows:
                residual[i] -= level
                step[i] -= level * uniform[i]
                norm += residual[i] * step[i]
                largest = max(largest, abs(step[i]))
            if largest > TOLERANCE:
                for i in rows:
                    direction[i] = step[i] + norm / norms[s] * direction[i]
                unfinished = s
            norms[s] = norm if largest > TOLERANCE else 0.0
        if unfinished < 0:
            return product, -1
        image = multiply_rows(matrix, direction, n_parts)
        for s in range(len(totals)):
            if norms[s] == 0:
                continue
            rows, curvature = range(starts[s], starts[s + 1]), 0.0
            for i in rows:
                curvature += direction[i] * image[i]
            if not curvature > 0:
                return product, s
            length = norms[s] / curvature
            for i in rows:
                x[i] += length * direction[i]
                product[i] += length * image[i]
                residual[i] -= length * image[i]
    return product, unfinished


@kernel
def _sum(vector: np.ndarray, rows: range) -> float:
    total = 0.0
    for i in rows:
        total += vector[i]
    return total
