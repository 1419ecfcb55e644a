"""Relax many structures in one batch, each by its own BFGS with a trust radius."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy
from ffengine.fitting.trainset.system import Structure, System
from ffengine.parsers.errors import FFEngineError

TOLERANCE = 2e-3  # eV/Å, root mean square; tight, so that the loss is smooth
ACCEPTABLE_FORCE = 0.0434  # eV/Å (1 kcal/mol/Å); a structure left with more is reported, unless it has its own ENDPO
MAX_ITERATIONS = 400
MAX_WARM_ITERATIONS = 30  # from earlier minima; what is left over continues from the next point
_FIRST_STIFFNESS, _FIRST_RADIUS, _LARGEST_RADIUS, _SMALLEST_RADIUS = 20.0, 0.05, 0.2, 5e-5  # eV/Å², Å
_LEDGE = 0.02  # eV; a step in the energy that a move may climb if the forces say it goes downhill


@dataclass
class Minimum:
    """Where a structure's relaxation stands. Its arrays are replaced, never changed, so a copy can share them."""

    freedom: np.ndarray
    inverse_hessian: np.ndarray | None = None
    force: float = 0.0  # root mean square

    def converged(self, structure: Structure) -> bool:
        return self.force <= max(structure.geometry.tolerance or ACCEPTABLE_FORCE, TOLERANCE)


class _Descent:
    def __init__(self, structure: Structure, start: Minimum, searching: bool):
        self.structure, self.trial, self.done = structure, start.freedom, False
        self._here, self._energy, self._gradient = start.freedom, np.inf, np.zeros(structure.size)
        warm = start.inverse_hessian
        self._inverse = np.eye(structure.size) / _FIRST_STIFFNESS if warm is None else warm.copy()
        self._radius, self._n_free = _FIRST_RADIUS, max(structure.movable.sum(), 1)
        self._negligible = structure.negligible_energy * searching
        self._tolerance = min(structure.geometry.tolerance or TOLERANCE, TOLERANCE)

    @property
    def minimum(self) -> Minimum:
        return Minimum(self._here, self._inverse, float(np.sqrt(self._gradient @ self._gradient / self._n_free)))

    def advance(self, energy: float, gradient: np.ndarray) -> None:
        """Take the result at ``trial``, and choose the next."""
        gradient, move = gradient * self.structure.movable, self.trial - self._here
        change, length = gradient - self._gradient, np.abs(move).max()
        if length and (curvature := move @ change) > 1e-8 * length:
            response = self._inverse @ change / curvature
            update = np.outer(move, move * ((1 + change @ response) / (2 * curvature)) - response)
            self._inverse += update
            self._inverse += update.T
        if energy < self._energy + _LEDGE * (move @ (gradient + self._gradient) < 0):
            self._here, self._energy, self._gradient = self.trial, energy, gradient
            self._radius = min(max(self._radius, 1.5 * length), _LARGEST_RADIUS)
        else:
            self._radius = 0.4 * length
        step = -(self._inverse @ self._gradient)
        at_rest = self._gradient @ self._gradient < self._n_free * self._tolerance**2
        self.done = bool(at_rest or self._radius < _SMALLEST_RADIUS or -step @ self._gradient / 2 < self._negligible)
        self.trial = self._here + step * min(1.0, self._radius / max(np.abs(step).max(), 1e-300))


def relax(
    potential: Callable[[Batch], Energy],
    structures: Sequence[Structure],
    starts: Sequence[Minimum],
    tether: float,
    chosen: slice,
) -> list[Minimum]:
    """Minimise the ``chosen`` with their restraints. Finished ones leave the batch as they come to outweigh it."""
    warm = any(start.inverse_hessian is not None for start in starts)
    structures, starts = structures[chosen], starts[chosen]
    descents = {
        i: _Descent(s, start, warm or tether > 0)
        for i, (s, start) in enumerate(zip(structures, starts, strict=True))
        if s.movable.any()
    }
    batched: list[_Descent] = []
    for _ in range(MAX_WARM_ITERATIONS if warm else MAX_ITERATIONS):
        active = [descent for descent in descents.values() if not descent.done]
        if not active:
            break
        if not batched or _cost(active) < 0.7 * _cost(batched):
            batched, system = active, System([descent.structure for descent in active])
        freedom = torch.from_numpy(np.concatenate([descent.trial for descent in batched])).requires_grad_()
        state = system.state(potential, freedom, first_order=True, tether=tether)
        gradient = torch.autograd.grad(state.energy.total() + state.restraints.sum(), freedom)[0].numpy()
        energies = (state.energies + state.restraints).numpy(force=True)
        if not np.isfinite(sums := energies + np.add.reduceat(gradient, system.starts[:-1])).all():
            raise FFEngineError(f"{system.batch.names[int(np.isfinite(sums).argmin())]}: the energy is not finite")
        for descent, energy, start in zip(batched, energies, system.starts, strict=False):
            if not descent.done:
                descent.advance(energy, gradient[start : start + descent.structure.size])
    return [descents[i].minimum if i in descents else start for i, start in enumerate(starts)]


def _cost(descents: list[_Descent]) -> int:
    return 300 + sum(
        3 * descent.structure.size if descent.structure.atoms.pbc.any() else descent.structure.size
        for descent in descents
    )
