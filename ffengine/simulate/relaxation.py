"""Relaxation to the nearest minimum, on ASE's optimisers."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, LBFGS

from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.simulate.coordinates import FixCoordinates, model_hessian
from ffengine.simulate.working import Model, Progress, snapshot, working_copy

MOST_ATOMS_WITH_HESSIAN = 100
_RESTART_AFTER_RISE = 0.05  # eV above the lowest energy so far


def relax(
    model: Model,
    atoms: Atoms,
    *,
    fmax: float = 0.01,
    steps: int = 2000,
    cell: bool = False,
    pressure: float = 0.0,
    progress: bool = True,
) -> Atoms:
    """A relaxed copy with its energy and forces; with ``cell``, the periodic cell vectors relax at ``pressure`` (bar).

    It stops when no force exceeds ``fmax`` (eV/Å). Its ``info`` holds ``converged``, ``steps`` and ``fmax``.
    """
    if pressure and not cell:
        raise FFEngineError("a pressure needs a cell that can relax; add --cell (cell=True)")
    if not math.isfinite(pressure):
        raise FFEngineError(f"the pressure must be a number of bar, got {pressure}")
    working = working_copy(model, atoms)
    outcome = minimise(working, fmax, steps, pressure if cell else None, Progress(progress))
    if not outcome["converged"]:
        message = f"not relaxed after {steps} steps: the largest force is {outcome['fmax']:.3g} eV/Å, over {fmax:g}"
        warnings.warn(message, FFEngineWarning, stacklevel=2)
    return snapshot(working, atoms, **outcome)


def minimise(
    atoms: Atoms, fmax: float, steps: int, pressure: float | None = None, progress: Progress | None = None
) -> dict[str, Any]:
    """Move the atoms downhill. An optimiser that has led uphill starts afresh from the lowest point, more gently."""
    if not fmax > 0 or steps < 0:
        raise FFEngineError(f"fmax must be positive and steps not negative, got {fmax} and {steps}")
    atoms.set_masses(np.ones(len(atoms)))  # so that rigid bonds project forces at right angles
    target = atoms if pressure is None else _with_cell(atoms, pressure)
    longest, lowest, best = 0.2, math.inf, target.get_positions()
    optimizer = None
    for step in range(steps + 1):
        energy = target.get_potential_energy()
        if energy > lowest + _RESTART_AFTER_RISE or (step == steps and energy > lowest):
            target.set_positions(best)
            optimizer, longest = None, max(longest / 2, 0.01)
        elif energy < lowest:
            lowest, best = energy, target.get_positions()
        largest = float(np.linalg.norm(target.get_forces(), axis=1).max())
        if largest < fmax or step == steps:
            break
        if progress and progress.due:
            progress.show(f"step {step}: energy {energy:.6f} eV, largest force {largest:.4f} eV/Å")
        optimizer = optimizer or _optimizer(atoms, target, longest)
        optimizer.step()
    return {"converged": largest < fmax, "steps": step, "fmax": largest}


def _with_cell(atoms: Atoms, pressure: float) -> Any:
    if not atoms.pbc.any() or atoms.cell.rank < 3:
        raise FFEngineError("only a periodic structure with three cell vectors has a cell to relax")
    if not atoms.pbc.all() and (pressure or not np.allclose(atoms.cell[atoms.pbc][:, ~atoms.pbc], 0)):
        raise FFEngineError("the cell of a slab or wire relaxes only at zero pressure, and lying along the axes")
    mask = np.outer(atoms.pbc, atoms.pbc)
    return FrechetCellFilter(atoms, mask=mask, scalar_pressure=pressure * units.bar)


def _optimizer(atoms: Atoms, target: Any, longest: float) -> Any:
    plain = not atoms.pbc.any() and all(isinstance(each, FixCoordinates) for each in atoms.constraints)
    if not plain or len(atoms) > MOST_ATOMS_WITH_HESSIAN:
        return LBFGS(target, logfile=None, maxstep=longest, memory=30)
    optimizer = BFGS(atoms, logfile=None, maxstep=longest)
    optimizer.H0 = model_hessian(atoms)
    return optimizer
