"""Ewald sums of point charges, for any potential: the reciprocal part, by smooth PME or, in small cells, directly.

The Coulomb energy of a periodic structure is the sum of ``screened`` over pairs within the cutoff, plus
``long_range``. Both are differentiable to any order in positions, cells and charges.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from ase import units
from ase.geometry import complete_cell, minkowski_reduce
from torch import Tensor

from ffengine.core import mesh
from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array, to_tensor
from ffengine.parsers.errors import FFEngineError

COULOMB: float = units.Hartree * units.Bohr  # eV Å/e²
MAX_DIRECT_TERMS = 200_000  # atoms times wave vectors
DIRECT_TOLERANCE = 1e-11
MAX_MESH_POINTS = 2**26
_REPLAN = 0.03  # the relative change of a cell after which its mesh is chosen again


@dataclass(frozen=True)
class Ewald:
    """``tolerance`` is about the relative error of the forces; the splitting follows from it as in OpenMM."""

    cutoff: float  # Å
    tolerance: float

    @property
    def alpha(self) -> float:
        return math.sqrt(-math.log(2 * self.tolerance)) / self.cutoff

    def screened(self, distance: Tensor) -> Tensor:
        """erfc(αr)/r in eV/e²: the real-space part of a pair."""
        return COULOMB * (self.alpha * distance).erfc() / distance

    def smooth(self, distance: Tensor) -> Tensor:
        """erf(αr)/r in eV/e²: what ``long_range`` holds of a pair, to be subtracted if that pair is excluded."""
        return COULOMB / distance - self.screened(distance)

    def long_range(self, batch: Batch, charges: Tensor) -> Tensor:
        """The reciprocal, self and background energies per atom, eV; zero in structures that are not periodic.

        A net charge is neutralised by a uniform background. Open axes are padded with vacuum, and Yeh and
        Berkowitz's dipole correction removes the interaction with the images that this makes.
        """
        charges = charges.double()
        compiled = batch.first_order and charges.is_cpu and not charges.requires_grad
        groups = self._groups(batch, charges, alone=compiled)
        if not groups:
            return torch.zeros_like(charges)
        if batch.n_structures == 1:
            return self._of_structure(groups[0][0], compiled, batch.positions, charges, batch.cells[0])
        members = [structures for _, structures in groups]
        rows = [np.concatenate([np.arange(*batch.starts[k : k + 2]) for k in own]) for own in members]
        atoms, sizes = to_tensor(np.concatenate(rows), charges), [len(own) for own in rows]
        cells = batch.cells[to_tensor(np.concatenate(members), charges)].split([len(own) for own in members])
        parts = zip(groups, batch.positions[atoms].split(sizes), charges[atoms].split(sizes), cells, strict=True)
        energies = [self._of_group(plan, compiled, *tensors) for (plan, _), *tensors in parts]
        return torch.zeros_like(charges).index_add(0, atoms, torch.cat(energies))

    def _groups(self, batch: Batch, charges: Tensor, alone: bool) -> list[tuple[_Plan, list[int]]]:
        """The periodic structures. Those of one size and one plan, such as frames of one run, are summed together."""
        groups: dict[object, tuple[_Plan, list[int]]] = {}
        positions, cells = to_array(batch.positions), to_array(batch.cells)
        for index in np.flatnonzero(batch.pbc.any(axis=1)).tolist():
            own, pbc, name = slice(*batch.starts[index : index + 2]), batch.pbc[index], batch.names[index]
            if not pbc.all() and abs(to_array(charges)[own].sum()) > 1e-6:
                raise FFEngineError(f"{name}: a charged slab or wire has no finite energy; add counter-ions")
            plan = batch.cache.get((self, index))
            if plan is None or not plan.suits(positions[own], cells[index]):
                plan = batch.cache[self, index] = _Plan(self, positions[own], cells[index], pbc, name)
            key = index if alone or not pbc.all() else (own.stop - own.start, plan.key())
            groups.setdefault(key, (plan, []))[1].append(index)
        return list(groups.values())

    def _of_group(self, plan: _Plan, compiled: bool, positions: Tensor, charges: Tensor, cells: Tensor) -> Tensor:
        of_one = partial(self._of_structure, plan, compiled)
        if len(cells) == 1:
            return of_one(positions, charges, cells[0])
        return torch.vmap(of_one)(positions.view(len(cells), -1, 3), charges.view(len(cells), -1), cells).flatten()

    def _of_structure(self, plan: _Plan, compiled: bool, positions: Tensor, charges: Tensor, cell: Tensor) -> Tensor:
        pbc, total = plan.pbc, charges.sum()
        box = plan.box(cell)
        inverse, volume = torch.linalg.inv(box), torch.linalg.det(box).abs()
        fractions, metric = positions @ inverse, (2 * math.pi) ** 2 * inverse.T @ inverse
        if plan.mesh is None:
            energies = self._direct(fractions, charges, metric, to_tensor(plan.waves, metric)) / volume
        else:
            energies = plan.mesh.energies(fractions, charges, metric, self._kernel, compiled) / volume
        potential = -self.alpha / math.sqrt(math.pi) * charges - math.pi * total / (2 * volume * self.alpha**2)
        if not pbc.all():
            normals = box[to_tensor(~pbc, box)]
            heights = (positions - positions.mean(0)) @ (normals / normals.norm(dim=1, keepdim=True)).T
            potential = potential + 2 * math.pi / (len(normals) * volume) * heights @ (charges @ heights)
        return COULOMB * (energies + charges * potential)

    def _kernel(self, k_squared: Tensor) -> Tensor:
        """4π exp(−k²/4α²)/k²"""
        return 4 * math.pi * torch.exp(k_squared / (-4 * self.alpha**2)) / k_squared

    def _direct(self, fractions: Tensor, charges: Tensor, metric: Tensor, waves: Tensor) -> Tensor:
        """Each of ``waves`` stands for itself and its opposite."""
        kernel, phases = self._kernel(((waves @ metric) * waves).sum(1)), 2 * math.pi * fractions @ waves.T
        return charges * sum(part @ (kernel * (charges @ part)) for part in (phases.cos(), phases.sin()))


class _Plan:
    """The box of one structure, and its wave vectors or mesh. It is kept while the cell changes little."""

    def __init__(self, ewald: Ewald, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, name: str):
        self._cell, self.pbc = cell.copy(), pbc
        reduced, self._reduction = minkowski_reduce(cell * pbc[:, None], pbc)
        self._normals = np.array(complete_cell(reduced))[~pbc]
        self._extents = np.ptp(positions @ self._normals.T, axis=0) + 2.0
        period = np.linalg.norm(reduced, axis=1).max()  # the field of a neutral layer decays over this length
        self._padded = self._extents + max(2 * ewald.cutoff, period * math.log(1 / ewald.tolerance) / (2 * math.pi))
        if len(self._normals) == 2:  # that of a wire decays as a power
            self._padded = np.full(2, max(self._padded.max(), 8 * self._extents.max()))
        box = self.box(torch.from_numpy(cell)).numpy()
        lengths, reach = np.linalg.norm(box, axis=1), 2 * ewald.alpha * math.sqrt(-math.log(DIRECT_TOLERANCE))
        self.mesh = None
        if len(positions) * abs(np.linalg.det(box)) * reach**3 / (12 * math.pi**2) <= MAX_DIRECT_TERMS:
            limits = (reach * lengths / (2 * math.pi)).astype(int)
            waves = np.indices(2 * limits + 1).reshape(3, -1).T - limits
            waves = waves[len(waves) // 2 + 1 :]
            self.waves = waves[np.linalg.norm(waves @ np.linalg.inv(box).T, axis=1) < reach / (2 * math.pi)] * 1.0
            return
        counts = np.ceil(lengths / mesh.spacing(ewald.alpha, ewald.tolerance) - 1e-6).clip(min=2 * mesh.ORDER)
        if counts.prod() > MAX_MESH_POINTS:
            raise FFEngineError(
                f"{name}: the Ewald mesh would have {counts.prod():.2g} points, over {MAX_MESH_POINTS:.2g}. "
                "Use a smaller cell, a longer cutoff or a larger ewald_tolerance, or set pbc to False for a molecule."
            )
        self.mesh = mesh.Mesh(counts)

    def key(self) -> tuple[object, ...]:
        """Equal for plans of crystals that can stand in for each other."""
        return self._reduction.tobytes(), self.mesh.shape if self.mesh else self.waves.tobytes()

    def suits(self, positions: np.ndarray, cell: np.ndarray) -> bool:
        same_cell = np.abs(cell - self._cell).max() <= _REPLAN * np.abs(self._cell).max()
        return bool(
            same_cell and (self.pbc.all() or (np.ptp(positions @ self._normals.T, axis=0) <= self._extents).all())
        )

    def box(self, cell: Tensor) -> Tensor:
        """The compact periodic vectors, and vacuum at right angles to them."""
        reduced = to_tensor(self._reduction * 1.0, cell) @ cell
        if self.pbc.all():
            return reduced
        rows = list(reduced.unbind())
        done = [rows[axis] for axis in np.flatnonzero(self.pbc)]
        for axis, normal, length in zip(np.flatnonzero(~self.pbc), self._normals, self._padded, strict=True):
            span, vector = torch.stack(done), to_tensor(normal, cell)
            vector = vector - span.T @ torch.linalg.solve(span @ span.T, span @ vector)
            rows[axis] = length * vector / vector.norm()
            done.append(rows[axis])
        return torch.stack(rows)
