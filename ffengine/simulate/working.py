"""The copy of a structure that a simulation moves, and the frames taken of it."""

from __future__ import annotations

import re
import sys
import time
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixBondLengths
from ase.geometry import find_mic
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ffengine.core.batch import Batch
from ffengine.core.potential import Potential
from ffengine.core.rigid import RigidBonds, lattice_shifts
from ffengine.parsers.errors import FFEngineError
from ffengine.reaxff import ReaxFF

Model = Any  # a Potential, or an ASE calculator
NAME = "the structure"
_QUIET_SECONDS = 5.0
_OUTDATED = re.compile(
    r"energ|force|gradient|stress|virial|dipole|(?<!initial_)charges|momenta|_indices$"
    r"|^(scan_value|converged|steps?|fmax|time_fs)$",
    re.IGNORECASE,
)


def calculator_of(model: Model) -> Any:
    if isinstance(model, Potential):
        return model.calculator()
    if not hasattr(model, "get_forces"):
        raise FFEngineError(f"expected a model from ffengine.load or an ASE calculator, got {type(model).__name__}")
    return model


def parts_of(model: Model) -> list[Any]:
    return list(model.modules()) if isinstance(model, Potential) else []


def has_fixed_bonds(model: Model) -> bool:
    return any(hasattr(part, "typer") for part in parts_of(model))


def has_bond_orders(model: Model) -> bool:
    return any(isinstance(part, ReaxFF) for part in parts_of(model))


def can_react(model: Model) -> bool:
    """All but OPLS can, and so can a region within it."""
    return not has_fixed_bonds(model) or any(hasattr(part, "topology") for part in parts_of(model))


def working_copy(model: Model, atoms: Atoms) -> Atoms:
    """With a calculator, with the model's rigid bonds in force, and with its molecules written down, so that they
    are not perceived again from a later geometry."""
    if not isinstance(atoms, Atoms):
        raise FFEngineError(f"expected one ase.Atoms, got {type(atoms).__name__}; read files with ase.io.read")
    Batch.from_atoms([atoms], [NAME])
    atoms = atoms.copy()
    for part in parts_of(model):
        if hasattr(part, "typer") and "mapped_smiles" not in atoms.info:
            atoms.info["mapped_smiles"] = part.typer(atoms).mixture.mapped_smiles()
        elif hasattr(part, "topology"):
            atoms.info.update(part.topology(atoms))
    own = model.constraints(atoms) if parts_of(model) and hasattr(model, "constraints") else []
    _make_rigid(atoms, [*atoms.constraints, *own])
    atoms.calc = calculator_of(model)
    return atoms


def _make_rigid(atoms: Atoms, constraints: list[Any]) -> None:
    """Gather all fixed lengths into one constraint, make each rigid group whole, and give it its shape."""
    lengths: dict[tuple[int, ...], float] = {}
    for fixed in constraints:
        if isinstance(fixed, FixBondLengths):
            found = fixed.bondlengths
            if found is None:
                found = find_mic(np.subtract(*atoms.positions[fixed.pairs.T]), atoms.cell, atoms.pbc)[1]
            lengths.update(zip(map(tuple, np.sort(fixed.pairs).tolist()), found, strict=True))
    others = [each for each in constraints if not isinstance(each, FixBondLengths)]
    pairs = np.array(list(lengths), int).reshape(-1, 2)
    frozen = np.isin(pairs, [i for each in others if type(each).__name__ == "FixAtoms" for i in each.get_indices()])
    for first, second in pairs[frozen.sum(axis=1) == 1][:1]:
        raise FFEngineError(
            f"atoms {first} and {second} are rigidly bonded, but only one is fixed; fix both or neither"
        )
    free = ~frozen.any(axis=1)
    atoms.set_constraint([RigidBonds(pairs[free], np.array([*lengths.values()])[free])] if free.any() else [])
    if free.any() and atoms.pbc.any():
        groups = rigid_groups(atoms)
        arms = atoms.positions - atoms.positions[np.unique(groups, return_index=True)[1][groups]]
        atoms.positions += lattice_shifts(arms, atoms.cell.array, atoms.pbc) @ atoms.cell.array
    atoms.set_positions(atoms.positions.copy())
    atoms.set_constraint([*atoms.constraints, *others])


def rigid_bonds(atoms: Atoms) -> RigidBonds | None:
    return next((each for each in atoms.constraints if isinstance(each, RigidBonds)), None)


def rigid_groups(atoms: Atoms) -> np.ndarray:
    rigid = rigid_bonds(atoms)
    return np.arange(len(atoms)) if rigid is None else clusters(len(atoms), rigid.pairs)


def clusters(n_atoms: int, bonds: np.ndarray) -> np.ndarray:
    """For each atom, the number of the connected group that it is in."""
    return connected_components(coo_array((np.ones(len(bonds)), bonds.T), (n_atoms, n_atoms)), directed=False)[1]


def snapshot(working: Atoms, given: Atoms, **info: Any) -> Atoms:
    """The given structure as it is now, with its energy and forces, and without labels of its old geometry."""
    frame = given.copy()
    for labels in (frame.info, frame.arrays):
        for name in [name for name in labels if _OUTDATED.search(str(name))]:
            del labels[name]
    frame.positions, frame.cell = working.positions, working.cell.array
    frame.info.update(info)
    frame.calc = SinglePointCalculator(
        frame, energy=working.get_potential_energy(), forces=working.get_forces(apply_constraint=False)
    )
    return frame


class Progress:
    """Says how far long work is, every few seconds, on standard error."""

    def __init__(self, shown: bool):
        self._shown, self._start = shown, time.monotonic()
        self._last = self._start

    @property
    def due(self) -> bool:
        return self._shown and time.monotonic() - self._last >= _QUIET_SECONDS

    def show(self, text: str, done: float = 0.0) -> None:
        if self.due:
            self._last = time.monotonic()
            seconds = round((self._last - self._start) * (1 - done) / done) if done else 0
            left = f"; {seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left" if seconds else ""
            print(text + left, file=sys.stderr, flush=True)
