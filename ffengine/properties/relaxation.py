"""Relax many structures in one batch, each by its own BFGS with a trust radius."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ffengine.core.trial import Trial
from ffengine.parsers.errors import FFEngineError
from ffengine.properties.structure import Structure
from ffengine.properties.system import System

TOLERANCE = 2e-3  # eV/Å, root mean square; tight, so that the loss is smooth
ACCEPTABLE_FORCE = 0.0434  # eV/Å (1 kcal/mol/Å); a structure left with more is reported, unless it has its own ENDPO
MAX_ITERATIONS = 400
LARGEST_STRAIN = 0.5  # a cell that collapses further would fill the memory with neighbours
_FIRST_STIFFNESS, _FIRST_RADIUS, _LARGEST_RADIUS, _SMALLEST_RADIUS = 20.0, 0.05, 0.2, 5e-5  # eV/Å², Å
_LEDGE = 0.02  # eV; a step in the energy that a move may climb if the forces say it goes downhill
_OVERHEAD = 300  # of an evaluation, in degrees of freedom


@dataclass
class Minimum:
    """Where a structure's relaxation stands. Its arrays are replaced, never changed, so a copy can share them."""

    freedom: np.ndarray
    inverse_hessian: np.ndarray | None = None
    force: float = 0.0  # root mean square
    failure: str = ""  # why the model cannot evaluate the structure

    def converged(self, structure: Structure) -> bool:
        return self.force <= max(structure.tolerance or ACCEPTABLE_FORCE, TOLERANCE)


@dataclass(frozen=True)
class Effort:
    """How structures are relaxed."""

    tether: float = 0.0  # eV/Å²; tied to its given geometry, a floppy structure cannot jump between conformers
    iterations: int | None = None  # by default MAX_ITERATIONS
    tolerance: float | None = None  # by default TOLERANCE
    negligible: float = 0.0  # an energy may stop this many tolerances of its properties above its minimum


class _Descent:
    def __init__(self, structure: Structure, start: Minimum, tolerance: float, negligible: float):
        self.structure = structure
        self.trial = self._here = start.freedom
        self.done = False
        self._failure = ""
        self._energy = np.inf
        self._gradient = np.zeros(structure.size)
        warm = start.inverse_hessian
        self._inverse = np.eye(structure.size) / _FIRST_STIFFNESS if warm is None else warm.copy()
        self._radius = _FIRST_RADIUS
        self._n_free = max(structure.movable.sum(), 1)
        self._negligible = negligible
        self._tolerance = min(structure.tolerance or tolerance, tolerance)
        self._longest_amplitudes = LARGEST_STRAIN / np.abs(structure.strains).max(axis=(1, 2), initial=0)

    @property
    def minimum(self) -> Minimum:
        force = float(np.sqrt(self._gradient @ self._gradient / self._n_free))
        return Minimum(self._here, self._inverse, force, self._failure)

    def advance(self, energy: float, gradient: np.ndarray) -> None:
        """Take the result at ``trial``, and choose the next."""
        gradient = gradient * self.structure.movable
        move = self.trial - self._here
        change = gradient - self._gradient
        length = np.abs(move).max()
        curvature = move @ change
        if length and curvature > 1e-8 * length:
            response = self._inverse @ change / curvature
            update = np.outer(move, move * ((1 + change @ response) / (2 * curvature)) - response)
            self._inverse += update
            self._inverse += update.T
        if energy < self._energy + _LEDGE * (move @ (gradient + self._gradient) < 0):
            self._here, self._energy, self._gradient = self.trial, energy, gradient
            self._radius = min(max(self._radius, 1.5 * length), _LARGEST_RADIUS)
        else:
            self._radius = 0.4 * length
        self._choose_trial()

    def refuse(self, failure: str) -> None:
        """The model cannot evaluate ``trial``."""
        if self._energy == np.inf:
            self._failure = failure
        self._radius = 0.4 * np.abs(self.trial - self._here).max()
        self._choose_trial()

    def _choose_trial(self) -> None:
        step = -(self._inverse @ self._gradient)
        at_rest = self._gradient @ self._gradient < self._n_free * self._tolerance**2
        self.done = bool(at_rest or self._radius < _SMALLEST_RADIUS or -step @ self._gradient / 2 < self._negligible)
        self.trial = self._here + step * min(1.0, self._radius / max(np.abs(step).max(), 1e-300))
        if len(self._longest_amplitudes):
            amplitudes = self.trial[-len(self._longest_amplitudes) :]
            if (np.abs(amplitudes) > self._longest_amplitudes).any():
                self.trial = self._here
                self.done = True


class Relaxer:
    """Minimises structures with their restraints. It keeps their batch, with its neighbour lists, between calls."""

    def __init__(self, structures: Sequence[Structure]):
        self.structures = structures
        self._moving = [place for place, structure in enumerate(structures) if structure.movable.any()]
        self._system = System([structures[place] for place in self._moving]) if self._moving else None

    def relax(self, trial: Trial, starts: Sequence[Minimum], effort: Effort, slack: Sequence[float]) -> list[Minimum]:
        """``slack`` is the smallest tolerance of each structure's energy, in eV, or zero if more than that is needed.

        Finished structures leave the batch as they come to outweigh it.
        """
        minima = list(starts)
        tolerance = effort.tolerance or TOLERANCE
        descents = [
            _Descent(self.structures[place], starts[place], tolerance, effort.negligible * slack[place])
            for place in self._moving
        ]
        batched, system = descents, self._system
        for _ in range(effort.iterations or MAX_ITERATIONS):
            active = [descent for descent in batched if not descent.done]
            if system is None or not active:
                break
            if _cost(active) < 0.7 * _cost(batched):
                batched, system = active, System([descent.structure for descent in active])
            _advance(trial, batched, system, effort.tether)
        for place, descent in zip(self._moving, descents, strict=True):
            minima[place] = descent.minimum
        return minima


def _advance(trial: Trial, descents: list[_Descent], system: System, tether: float) -> None:
    """One step of each. A structure that the model refuses is found by halving the batch."""
    freedom = torch.from_numpy(np.concatenate([descent.trial for descent in descents])).requires_grad_()
    try:
        state = system.state(trial, freedom, first_order=True, tether=tether)
        gradient = torch.autograd.grad(state.total(), freedom, materialize_grads=True)[0].numpy()
    except FFEngineError as error:
        active = [descent for descent in descents if not descent.done]
        if len(descents) == 1:
            descents[0].refuse(str(error))
            return
        for half in (active[: len(active) // 2], active[len(active) // 2 :]):
            if half:
                _advance(trial, half, System([descent.structure for descent in half]), tether)
        return
    energies = (state.energies + state.restraints).numpy(force=True)
    finite = np.isfinite(energies + np.add.reduceat(gradient, system.starts[:-1]))
    for place, descent in enumerate(descents):
        if descent.done:
            continue
        if finite[place]:
            descent.advance(energies[place], gradient[system.starts[place] : system.starts[place + 1]])
        else:
            descent.refuse(f"{descent.structure.label}: the energy is not finite")


def _cost(descents: list[_Descent]) -> int:
    sizes = (3 * each.structure.size if each.structure.atoms.pbc.any() else each.structure.size for each in descents)
    return _OVERHEAD + sum(sizes)
