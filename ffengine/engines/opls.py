"""OPLS in other engines: write ready-to-run inputs, and compare a single point on them term by term."""

from __future__ import annotations

import copy
import tempfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from types import ModuleType

import numpy as np
from ase import Atoms

from ffengine.engines import gromacs_opls, lammps_opls, openmm_opls
from ffengine.engines.comparison import Comparison, Deviation
from ffengine.engines.programs import check_cell
from ffengine.engines.slabs import boxed_slab, is_slab
from ffengine.opls.model import OPLS
from ffengine.opls.system import System
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_together

ENGINES: dict[str, ModuleType] = {"openmm": openmm_opls, "lammps": lammps_opls, "gromacs": gromacs_opls}
EWALD_MARGIN = 50  # engines read one Ewald tolerance differently, and it bounds a mean error, not the largest


def write_inputs(model: OPLS, atoms: Atoms, engine: str, out: str | PathLike[str]) -> System:
    """Write an engine's files, and return what they hold: a cell that is too small for the engine is repeated."""
    if engine not in ENGINES:
        raise FFEngineError(f"there is no engine {engine!r}; choose from {', '.join(ENGINES)}")
    check_cell(atoms)
    system = model.system(atoms)
    if model.offsets.any():
        system = replace(system, library=f"{system.library} (without its energy offsets)")
    width = ENGINES[engine].least_width(system)
    system = boxed_slab(system, width) if is_slab(system) else system.boxed(width)
    write_together(ENGINES[engine].files(system, Path(out)))
    return system


def compare(model: OPLS, system: System, engine: str, out: str | PathLike[str]) -> Comparison:
    """The differences between the model and the engine on the files written to ``out``."""
    theirs, forces, precision = ENGINES[engine].evaluate(system, Path(out))
    result = copy.deepcopy(model).double().evaluate(system.atoms)
    ours = {name: value.item() for name, value in result["terms"].items()}
    scale, our_forces = {name: abs(value) for name, value in ours.items()}, result["forces"].numpy(force=True)
    ours["nonbonded"], scale["nonbonded"] = (each["van_der_waals"] + each["coulomb"] for each in (ours, scale))
    allowed = {name: 1e-6 + precision * (scale[name] + len(system.atoms)) for name in theirs}
    allowed_force = 1e-6 + 10 * precision * max(np.abs(our_forces).max(), 10)
    if system.periodic:
        tolerance = EWALD_MARGIN * system.nonbonded.ewald_tolerance
        allowed["nonbonded"] += tolerance * (system.typed.charges**2).sum() + _tail_spread(system)
        allowed_force += tolerance
    deviations = {name: Deviation(abs(ours[name] - value), allowed[name], "eV") for name, value in theirs.items()}
    deviations["forces"] = Deviation(np.abs(our_forces - forces).max(), allowed_force, "eV/Å")
    return Comparison(ENGINES[engine].NAME, 1, deviations)


def _tail_spread(system: System) -> float:
    """Engines average the tail over pairs in ways that differ by about the tail energy of one molecule, in eV."""
    sigma, epsilon = system.lennard_jones
    largest = max(len(molecule) for molecule in system.typed.mixture.groups)
    pull = 8 * np.pi / 3 * (epsilon * sigma**6).max() / system.nonbonded.cutoff**3
    return float(system.nonbonded.tail_correction * pull * largest * len(sigma) / system.atoms.get_volume())


def compare_library(model: OPLS, path: str | PathLike[str], atoms: Atoms, engine: str) -> Comparison:
    """The differences between the model and an engine that is given the saved library."""
    saved = OPLS(path)
    saved.nonbonded = model.nonbonded
    with tempfile.TemporaryDirectory() as folder:
        return compare(model, write_inputs(saved, atoms, engine, folder), engine, folder)
