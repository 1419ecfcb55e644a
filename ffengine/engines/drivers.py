"""Any potential as the forces of OpenMM or LAMMPS, which do the integrating."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators.lammps import Prism

from ffengine.parsers.errors import FFEngineError
from ffengine.simulate.working import Model, rigid_bonds, working_copy

KJ_PER_MOL = units.kJ / units.mol
PICOSECOND = 1000 * units.fs
_LAMMPS_ENERGY = {"metal": 1.0, "real": units.kcal / units.mol}  # both have lengths in Å
_MARGIN = 50.0  # Å around the atoms along open axes
_INSTALL = {
    "openmm": "pip install --upgrade openmm",
    "lammps": "install a LAMMPS with its Python module, such as conda-forge's",
}


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise FFEngineError(f"the Python package {name} is missing: {_INSTALL[name]}") from None


def aligned(atoms: Atoms) -> Atoms:
    """A copy turned as both engines need a cell: a along x, b in the xy plane, and no tilt over half an edge.

    A molecule, or a cell that is already so, is not moved.
    """
    atoms = atoms.copy()
    if atoms.pbc.any():
        cell = np.array(atoms.cell.complete())
        prism = Prism(cell * np.sign(np.linalg.det(cell)), pbc=atoms.pbc, reduce_cell=True)
        atoms.positions, atoms.cell = atoms.positions @ prism.rot_mat, prism.cell
        if atoms.has("momenta"):
            atoms.set_momenta(atoms.get_momenta() @ prism.rot_mat, apply_constraint=False)
    return atoms


def openmm_force(model: Model, atoms: Atoms) -> Any:
    """A ``PythonForce`` for a System whose particles are these atoms, in their order."""
    return _python_force(working_copy(model, atoms))


def _python_force(atoms: Atoms) -> Any:
    openmm, periodic = _module("openmm"), bool(atoms.pbc.any())
    if not hasattr(openmm, "PythonForce"):
        raise FFEngineError(f"OpenMM {openmm.__version__} has no PythonForce: {_INSTALL['openmm']}")
    angstrom = openmm.unit.angstrom
    atoms.set_constraint()

    def compute(state: Any) -> tuple[float, np.ndarray]:
        atoms.positions = state.getPositions(asNumpy=True).value_in_unit(angstrom)
        if periodic:
            atoms.cell = state.getPeriodicBoxVectors(asNumpy=True).value_in_unit(angstrom)
        return atoms.get_potential_energy() / KJ_PER_MOL, atoms.get_forces() * (units.nm / KJ_PER_MOL)

    force = openmm.PythonForce(compute)
    force.setUsesPeriodicBoundaryConditions(periodic)
    return force


def openmm_context(model: Model, atoms: Atoms, integrator: Any, *forces: Any, platform: str = "Reference") -> Any:
    """A Context at ``aligned(atoms)``, with its masses, velocities, fixed atoms and rigid bonds.

    ``forces`` are further ones, such as a barostat. The Reference platform integrates in float64.
    """
    openmm, atoms = _module("openmm"), working_copy(model, aligned(atoms))
    system, masses, rigid = openmm.System(), atoms.get_masses(), rigid_bonds(atoms)
    masses[_fixed(atoms)] = 0.0
    for mass in masses:
        system.addParticle(mass)
    for (first, second), length in zip(rigid.pairs.tolist(), rigid.bondlengths, strict=True) if rigid else ():
        system.addConstraint(first, second, length / units.nm)
    if atoms.pbc.any():
        system.setDefaultPeriodicBoxVectors(*atoms.cell.array / units.nm)
    positions, velocities = atoms.positions / units.nm, atoms.get_velocities() * (PICOSECOND / units.nm)
    for force in (_python_force(atoms), *forces):
        system.addForce(force)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName(platform))
    context.setPositions(positions)
    context.setVelocities(velocities)
    return context


def _fixed(atoms: Atoms) -> list[int]:
    others = [each for each in atoms.constraints if each is not rigid_bonds(atoms)]
    for each in (each for each in others if type(each).__name__ != "FixAtoms"):
        raise FFEngineError(f"{type(each).__name__} is not passed on to other engines; remove it, and add their own")
    return [atom for each in others for atom in each.get_indices()]


def lammps_attach(lammps: Any, model: Model, atoms: Atoms, fix: str = "ffengine") -> None:
    """Add a ``fix external`` with the model's forces, energy and virial to a LAMMPS instance in one process.

    Its atom with ID n is ``atoms[n - 1]``. An error in the model is printed, and stops the run.
    """
    style, atoms = lammps.extract_global("units"), working_copy(model, atoms)
    if style not in _LAMMPS_ENERGY:
        raise FFEngineError(f"LAMMPS has units {style}; use metal or real")
    if lammps.extract_setting("world_size") > 1:
        raise FFEngineError("the model needs all atoms in one process; run LAMMPS without MPI")
    if lammps.get_natoms() != len(atoms):
        raise FFEngineError(f"LAMMPS has {lammps.get_natoms()} atoms, but the structure {len(atoms)}")
    if list(map(bool, lammps.extract_box()[5])) != atoms.pbc.tolist():
        raise FFEngineError("LAMMPS's boundary is periodic along other axes than the structure's pbc; make them agree")
    atoms.set_constraint()

    def callback(_: Any, step: int, count: int, tags: np.ndarray, positions: np.ndarray, forces: np.ndarray) -> None:
        try:
            if count != len(atoms):
                raise FFEngineError(f"LAMMPS has lost or gained atoms by step {step}")
            order, unit = tags.ravel() - 1, _LAMMPS_ENERGY[style]
            _follow(lammps, atoms, order, positions)
            forces[:] = atoms.get_forces()[order] / unit
            lammps.fix_external_set_energy_global(fix, atoms.get_potential_energy() / unit)
            lammps.fix_external_set_virial_global(fix, (_virial(atoms) / unit).tolist())
        except BaseException:  # ctypes prints it and goes on, so LAMMPS must be told to stop
            forces[:] = 0.0
            lammps.fix_external_set_energy_global(fix, float("nan"))
            lammps.force_timeout()
            raise

    lammps.command(f"fix {fix} all external pf/callback 1 1")
    lammps.command(f"fix_modify {fix} energy yes virial yes")
    lammps.set_fix_external_callback(fix, callback)


def _follow(lammps: Any, atoms: Atoms, order: np.ndarray, positions: np.ndarray) -> None:
    """Take LAMMPS's geometry, undoing its wrapping, which would cost new neighbour lists."""
    lower, upper, xy, yz, xz = lammps.extract_box()[:5]
    cell = np.diag(np.subtract(upper, lower)) + np.array([[0, 0, 0], [xy, 0, 0], [xz, yz, 0]])
    if atoms.pbc.any():
        atoms.cell = cell
        positions = positions - (np.rint((positions - atoms.positions[order]) @ np.linalg.inv(cell)) * atoms.pbc) @ cell
    atoms.positions[order] = positions


def _virial(atoms: Atoms) -> np.ndarray:
    """xx yy zz xy xz yz, in eV."""
    if atoms.pbc.any():
        return -atoms.get_stress()[[0, 1, 2, 5, 4, 3]] * atoms.get_volume()
    return (atoms.positions.T @ atoms.get_forces())[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]


def lammps_instance(model: Model, atoms: Atoms, *arguments: str) -> Any:
    """A LAMMPS in metal units that holds ``aligned(atoms)`` with its masses and velocities, driven by the model.

    Add an integrator, such as ``fix 1 all nve``, and run. ``arguments`` are those of LAMMPS's command line.
    """
    atoms = working_copy(model, aligned(atoms))
    if atoms.constraints:
        raise FFEngineError(
            "this structure has rigid bonds or fixed atoms. Set up LAMMPS with its own fix shake or fix setforce, "
            "and call lammps_attach."
        )
    lammps = _module("lammps").lammps(cmdargs=list(arguments or ("-log", "none", "-nocite")))
    (cell, periodic), (masses, types) = (atoms.cell, atoms.pbc), np.unique(atoms.get_masses(), return_inverse=True)
    lower = np.where(periodic, 0.0, atoms.positions.min(axis=0) - _MARGIN)
    upper = np.where(periodic, np.diag(cell), atoms.positions.max(axis=0) + _MARGIN)
    tilts = [cell[row, axis] * periodic[row] for row, axis in ((1, 0), (2, 0), (2, 1))]
    bounds = " ".join(repr(float(x)) for x in [*np.column_stack([lower, upper]).ravel(), *tilts])
    lammps.commands_list(
        [
            "units metal",
            "boundary " + " ".join("p" if each else "m" for each in periodic),
            "atom_modify map yes sort 0 0",
            f"region box prism {bounds}",
            f"create_box {len(masses)} box",
            *(f"mass {number} {mass!r}" for number, mass in enumerate(masses.tolist(), 1)),
            "pair_style zero 1.0",
            "pair_coeff * *",
            "neighbor 2.0 nsq" if not periodic.all() else "neighbor 2.0 bin",
        ]
    )
    wraps = np.floor(atoms.get_scaled_positions(wrap=False)).astype(int) * periodic
    columns = np.arange(len(atoms)) + 1, types + 1, atoms.positions - wraps @ cell, atoms.get_velocities() * PICOSECOND
    images = [lammps.encode_image_flags(*flags) for flags in wraps.tolist()]
    lammps.create_atoms(len(atoms), *(column.ravel().tolist() for column in columns), images)
    lammps_attach(lammps, model, atoms)
    return lammps
