"""Sums over all pairs within a cutoff, with charge equilibration.

One formula gives a pair's energy u(r) and coupling h(r). The charges minimise
Σ_i (χ_i q_i + ½ η_i q_i²) + Σ_pairs h q_i q_j at each structure's total charge (Rappé and Goddard,
J. Phys. Chem. 95, 3358, 1991), and are differentiated implicitly. ``charge_transfer`` restricts their flow to bonds.

There are two routes to the same numbers. Torch evaluates the formula pair by pair, to any order of derivative and
on any device. When only forces and stress are wanted on the CPU, compiled loops read tables of it instead.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ffengine.core import preconditioner
from ffengine.core.batch import Batch
from ffengine.core.charge_solvers import LARGEST_DENSE, DenseSolver, SparseSolver
from ffengine.core.charge_transfer import SoftBonds, TransferSolver, reference_charges
from ffengine.core.compiled import kernel, to_array, to_tensor
from ffengine.core.energy import Term
from ffengine.core.fusion import fused
from ffengine.core.geometry import add_at, take
from ffengine.core.neighbours import Neighbours
from ffengine.core.pair_tables import Rows, TabulatedPairs
from ffengine.core.predictor import Predictor

TRANSFER_TOLERANCE, DIRECT_TRANSFER_TOLERANCE = 2e-8, 1e-10  # e; the largest residual of q − L u = q₀


@dataclass(frozen=True)
class Equilibration:
    electronegativity: Tensor  # χ per atom, eV/e
    hardness: Tensor  # η per atom, eV/e²
    response: bool  # whether derivatives follow the charges as the atoms move
    soft_bonds: SoftBonds | None = None  # if given, charge moves only along these

    def right_side(self, batch: Batch) -> Tensor:
        pull = -self.electronegativity.double()
        return pull if self.soft_bonds is None else torch.cat([pull, reference_charges(batch)])


class PairSums(NamedTuple):
    energy: Term  # u
    charges: Tensor  # [atoms], float64
    potential: Tensor  # Σ_j h_ij q_j, [atoms], float64
    transfer_potential: Tensor | None = None  # u of ``charge_transfer``, where there are soft bonds


class PairSource(NamedTuple):
    """u and h in both forms."""

    formula: Callable[[Tensor, Tensor, np.ndarray], tuple[Tensor, Tensor]]  # of sites [3, n], site pairs, atom pairs
    tables: Callable[[], np.ndarray]  # see ``pair_tables.tabulate``
    kinds: np.ndarray  # each atom's place in the tables


def pair_sums(
    batch: Batch, neighbours: Neighbours, sites: Tensor, source: PairSource, equilibration: Equilibration | None
) -> PairSums:
    if not (batch.first_order and sites.is_cpu):
        return _direct_sums(batch, neighbours, sites, source, equilibration)
    bonds = equilibration and equilibration.soft_bonds
    softness = bonds.softness.double() if bonds else None
    energies, solution, potential = _TabulatedSums.apply(sites, softness, batch, neighbours, source, equilibration)
    charges, transfer_potential = solution.chunk(2) if bonds else (solution, None)
    return PairSums(Term(energies), charges, potential, transfer_potential)


def _sparse_solver(
    batch: Batch, neighbours: Neighbours, sites: Tensor, source: PairSource, rows: Rows, equilibration: Equilibration
) -> SparseSolver | TransferSolver:
    hardness = to_array(equilibration.hardness)
    if equilibration.soft_bonds is not None:
        tolerance = TRANSFER_TOLERANCE if batch.first_order else DIRECT_TRANSFER_TOLERANCE
        return TransferSolver(batch, neighbours, rows, hardness, equilibration.soft_bonds, tolerance)
    if SparseSolver not in neighbours.cache:
        factor = preconditioner.build(neighbours, to_array(sites), source.kinds, source.tables(), hardness)
        neighbours.cache[SparseSolver] = factor
    return SparseSolver(batch, neighbours, rows, hardness, neighbours.cache[SparseSolver])


def _direct_sums(
    batch: Batch, neighbours: Neighbours, sites: Tensor, source: PairSource, equilibration: Equilibration | None
) -> PairSums:
    site_pairs = neighbours.within_cutoff(batch, sites)
    atom_pairs = neighbours.atom[site_pairs]
    pairs, indices = to_tensor(atom_pairs, sites), (to_tensor(site_pairs, sites), atom_pairs)
    energies, couplings = source.formula(sites.T, *indices)
    if equilibration is None:
        return PairSums(Term(energies, pairs), *sites.new_zeros(2, batch.n_atoms))
    couplings, hardness = couplings.double(), equilibration.hardness.double()
    solved_couplings = couplings if equilibration.response else source.formula(sites.T.detach(), *indices)[1].double()
    bonds = equilibration.soft_bonds
    if bonds is None and np.diff(batch.starts).max() <= LARGEST_DENSE:
        solve = DenseSolver(batch, pairs, couplings.detach(), hardness.detach()).solve
    else:
        row_starts = np.searchsorted(site_pairs[0], np.arange(batch.n_atoms + 1))
        rows = Rows(row_starts, row_starts[1:], site_pairs[1].astype(np.uint32), to_array(couplings))
        solver = _sparse_solver(batch, neighbours, sites, source, rows, equilibration)

        def solve(right_side: Tensor, totals: Tensor) -> Tensor:
            scale = float(right_side.abs().max()) / 100 + float(totals.abs().max()) or 1.0  # the tolerance is absolute
            return scale * to_tensor(solver.solve(to_array(right_side) / scale, to_array(totals) / scale)[0], sites)

    totals, system = to_tensor(batch.total_charge, sites), (pairs, solved_couplings, hardness)
    places, off_diagonal, diagonal = bonds.extend(*system) if bonds else system
    solution = _Solve.apply(off_diagonal, diagonal, equilibration.right_side(batch), totals, places, solve)
    charges, transfer_potential = solution.chunk(2) if bonds else (solution, None)
    return PairSums(Term(energies, pairs), charges, _potential(couplings, pairs, charges), transfer_potential)


@fused
def _potential(couplings: Tensor, pairs: Tensor, charges: Tensor) -> Tensor:
    return add_at(couplings * take(charges, pairs.flip(0)), pairs, charges)


@fused
def _coupling_gradient(pairs: Tensor, adjoint: Tensor, solution: Tensor) -> Tensor:
    return -(take(adjoint, pairs) * take(solution, pairs.flip(0))).sum(0)


class _Solve(torch.autograd.Function):
    """x = A⁻¹b at fixed totals. Its backward pass is another such solve, so it differentiates to any order."""

    @staticmethod
    def forward(
        ctx: Any, couplings: Tensor, hardness: Tensor, right_side: Tensor, totals: Tensor, pairs: Tensor, solve: Any
    ) -> Tensor:
        solution = solve(right_side, totals).clone()
        ctx.save_for_backward(couplings, hardness, totals, pairs, solution)
        ctx.solve = solve
        return solution

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        couplings, hardness, totals, pairs, solution = ctx.saved_tensors
        adjoint = _Solve.apply(couplings, hardness, gradient, torch.zeros_like(totals), pairs, ctx.solve)
        return _coupling_gradient(pairs, adjoint, solution), -adjoint * solution, adjoint, None, None, None


class _TabulatedSums(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        sites: Tensor,
        softness: Tensor | None,
        batch: Batch,
        neighbours: Neighbours,
        source: PairSource,
        equilibration: Equilibration | None,
    ) -> tuple[Tensor, ...]:
        pairs = TabulatedPairs(neighbours, to_array(sites), source.kinds, source.tables())
        energies = np.bincount(neighbours.atom, pairs.site_energies)
        solution, potential = np.zeros((2, batch.n_atoms))
        ctx.pairs, ctx.atom, ctx.adjoint = pairs, neighbours.atom, None
        if equilibration is not None:
            hardness = to_array(equilibration.hardness)
            solver = _sparse_solver(batch, neighbours, sites, source, pairs.rows, equilibration)
            key = (Predictor, type(solver))
            predictor = batch.cache.get(key) or batch.cache.setdefault(key, Predictor(batch.n_atoms))
            predictor.move_to(to_array(batch.positions))

            def solve(name: str, right_side: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                solution, product = solver.solve(right_side, totals, predictor.guess(name))
                predictor.record(name, solution)
                return solution, product

            def adjoint(solution_gradient: np.ndarray, potential_gradient: np.ndarray) -> np.ndarray:
                right_side, factor = solution_gradient.copy(), _ratio(potential_gradient, solution[: batch.n_atoms])
                if np.isnan(factor):
                    right_side[: batch.n_atoms] += solver.multiply(potential_gradient) - hardness * potential_gradient
                else:  # as for any Coulomb energy, and that product is known
                    right_side[: batch.n_atoms] += factor * potential
                return solve("adjoint", right_side, np.zeros(batch.n_structures))[0]

            solution, product = solve("charges", to_array(equilibration.right_side(batch)), batch.total_charge)
            potential = product - hardness * solution[: batch.n_atoms]
            ctx.adjoint, ctx.bonds = adjoint if equilibration.response else None, equilibration.soft_bonds
        ctx.solution = solution
        return torch.from_numpy(energies), torch.from_numpy(solution.copy()), torch.from_numpy(potential)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, energy_gradient: Tensor, solution_gradient: Tensor, potential_gradient: Tensor) -> Any:
        left, softness_gradient = to_array(potential_gradient), None
        if ctx.adjoint is not None:
            adjoint = ctx.adjoint(to_array(solution_gradient), left)
            left = left - adjoint[: len(left)]
            if ctx.bonds is not None:
                i, j = ctx.bonds.atoms.numpy() + len(left)
                softness_gradient = torch.from_numpy((adjoint[i] - adjoint[j]) * (ctx.solution[i] - ctx.solution[j]))
        gradient = ctx.pairs.gradient(to_array(energy_gradient)[ctx.atom], left[ctx.atom], ctx.solution[ctx.atom])
        return torch.from_numpy(gradient), softness_gradient, None, None, None, None


@kernel
def _ratio(multiple: np.ndarray, vector: np.ndarray) -> float:
    """The factor between two vectors, or NaN if one is not a multiple of the other."""
    overlap = norm = excess = 0.0
    for i in range(len(vector)):
        overlap, norm = overlap + multiple[i] * vector[i], norm + vector[i] ** 2
    for i in range(len(vector)):
        excess += (multiple[i] - overlap / norm * vector[i]) ** 2
    return overlap / norm if excess <= 1e-26 * norm else np.nan
