"""OPLS in OpenMM: a serialised System with a script that runs it, and a single point on the Reference platform."""

from __future__ import annotations

import io
import re
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ffengine.core.ewald import COULOMB
from ffengine.engines.programs import KJ, NM
from ffengine.engines.slabs import is_slab
from ffengine.opls.formulas import formula_of
from ffengine.opls.lookup import FORMULA_KINDS, KCAL_PER_MOL
from ffengine.opls.system import SCALE_14, System
from ffengine.parsers.errors import FFEngineError

NAME = "OpenMM"
GROUPS = ("bond", "angle", "torsion", "improper", "nonbonded")  # by force group
MISSING = "OpenMM is not installed; add it with: pip install openmm"

_SCRIPT = '''"""Minimise, then run 10 ps at 300 K."""

import sys
from pathlib import Path

here = Path(__file__).resolve()
sys.path = [folder for folder in sys.path if Path(folder).resolve() != here.parent]  # this file may be openmm.py

import openmm
from openmm import app, unit

system = openmm.XmlSerializer.deserialize(here.with_suffix(".xml").read_text())
structure = app.PDBFile(str(here.with_suffix(".pdb")))
integrator = openmm.LangevinMiddleIntegrator(300 * unit.kelvin, 1 / unit.picosecond, 1 * unit.femtosecond)
simulation = app.Simulation(structure.topology, system, integrator)
simulation.context.setPositions(structure.positions)
simulation.minimizeEnergy(maxIterations=200)
simulation.context.setVelocitiesToTemperature(300 * unit.kelvin)
simulation.reporters.append(app.StateDataReporter(sys.stdout, 100, step=True, potentialEnergy=True, temperature=True))
simulation.reporters.append(app.DCDReporter(str(here.with_suffix(".dcd")), 100))
simulation.step(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
'''


def _openmm() -> Any:
    try:
        import openmm.app
    except ImportError:
        raise FFEngineError(MISSING) from None
    return openmm


def installed() -> bool:
    return find_spec("openmm") is not None


def least_width(system: System) -> float:
    return 2 * system.nonbonded.cutoff - 1e-9


def paths(out: Path) -> list[Path]:
    """The System, structure and script. ``out`` is the .xml file itself, or else a folder."""
    system = out if out.suffix.lower() == ".xml" else out / "system.xml"
    return [system.with_suffix(suffix) for suffix in (".xml", ".pdb", ".py")]


def files(system: System, out: Path) -> dict[Path, str]:
    declaration, root, body = _openmm().XmlSerializer.serialize(build(system)).split("\n", 2)
    notes = re.sub("-(?=-)", "- ", "\n".join(system.notes())).replace("<", "(").replace(">", ")")
    text = f"{declaration}\n{root}\n<!--\n{notes}\n-->\n{body}"
    return dict(zip(paths(out), [text, _pdb(system), _SCRIPT], strict=True))


def command(out: Path) -> str:
    return f"python {shlex.quote(str(paths(out)[2]))}"


def build(system: System) -> Any:
    """The ``openmm.System``, its atoms in the structure's order and its forces in the groups of ``GROUPS``."""
    mm = _openmm()
    built = mm.System()
    for mass in system.atoms.get_masses():
        built.addParticle(mass)
    if system.periodic:
        built.setDefaultPeriodicBoxVectors(*system.atoms.cell.array / NM)
    for assignment, copies in system.typed.groups:
        for i, j, distance in assignment.constraints:
            for pair in copies[:, [i, j]].tolist():
                built.addConstraint(*pair, distance / NM)
    for name, force in [*_bonded_forces(system), *(("nonbonded", force) for force in _nonbonded_forces(system))]:
        if name != "nonbonded":
            force.setUsesPeriodicBoundaryConditions(system.periodic)
        force.setForceGroup(GROUPS.index(name))
        built.addForce(force)
    return built


def _bonded_forces(system: System) -> list[tuple[str, Any]]:
    mm = _openmm()
    bonds, angles, custom = mm.HarmonicBondForce(), mm.HarmonicAngleForce(), {}
    torsions, impropers = mm.PeriodicTorsionForce(), mm.PeriodicTorsionForce()
    for atoms, row, _ in system.interactions("bond"):
        if row.kind == "quadratic_bond":
            bonds.addBond(*atoms, row.values[0] / NM, 2 * row.values[1] / KJ * NM**2)
    for atoms, row, _ in system.interactions("angle"):
        if row.kind == "quadratic_angle":
            angles.addAngle(*atoms, np.radians(row.values[0]), 2 * row.values[1] / KJ)
        elif row.kind in FORMULA_KINDS:
            if row not in custom:
                custom[row] = mm.CustomAngleForce(
                    f"{KCAL_PER_MOL / KJ!r}*{formula_of(row).expression(row.named, 'theta')}"
                )
            custom[row].addAngle(*atoms)
    for atoms, row, _ in system.interactions("torsion"):
        for order, amplitude in enumerate(row.values, 1):
            if amplitude:
                torsions.addTorsion(*atoms, order, 0.0 if order % 2 else np.pi, amplitude / 2 / KJ)
    for atoms, row, weight in system.interactions("improper"):
        impropers.addTorsion(*atoms, 2, np.pi, weight * row.values[0] / 2 / KJ)
    return [*zip(GROUPS, (bonds, angles, torsions, impropers), strict=False), *(("angle", f) for f in custom.values())]


def _nonbonded_forces(system: System) -> list[Any]:
    """NonbondedForce mixes σ arithmetically, so the geometric rule needs a slower force, unless there is one σ."""
    mm, settings, charges = _openmm(), system.nonbonded, system.typed.charges
    sigma, epsilon = system.lennard_jones / [[NM], [KJ]]
    standard, needs_custom = mm.NonbondedForce(), settings.geometric and len(set(sigma[epsilon > 0])) > 1
    custom = mm.CustomNonbondedForce("4*root_eps1*root_eps2*x*(x-1); x=(root_sigma1*root_sigma2/r)^6")
    custom.addPerParticleParameter("root_sigma")
    custom.addPerParticleParameter("root_eps")
    for q, s, e in zip(charges, sigma, epsilon, strict=True):
        standard.addParticle(q, s, 0.0 if needs_custom else e)
        custom.addParticle([s**0.5, e**0.5])
    for assignment, copies in system.typed.groups:
        for scale, pairs in zip((0.0, SCALE_14), assignment.close_pairs, strict=True):
            for i, j in copies[:, pairs].reshape(-1, 2).tolist():
                mixed = (sigma[i] * sigma[j]) ** 0.5 if settings.geometric else (sigma[i] + sigma[j]) / 2
                standard.addException(
                    i, j, scale * charges[i] * charges[j], mixed, scale * (epsilon[i] * epsilon[j]) ** 0.5
                )
                custom.addExclusion(i, j)
    if system.periodic:
        standard.setNonbondedMethod(standard.PME)
        standard.setEwaldErrorTolerance(settings.ewald_tolerance)
        standard.setUseDispersionCorrection(settings.tail_correction)
        standard.setExceptionsUsePeriodicBoundaryConditions(True)
        custom.setNonbondedMethod(custom.CutoffPeriodic)
        custom.setUseLongRangeCorrection(settings.tail_correction)
        for force in (standard, custom):
            force.setCutoffDistance(settings.cutoff / NM)
    return [standard, *[custom] * needs_custom, *([_dipole_correction(system)] if is_slab(system) else [])]


def _dipole_correction(system: System) -> Any:
    """2π M_z² / V, for which OpenMM has no option."""
    mm, moment = _openmm(), _openmm().CustomExternalForce("q*z")
    moment.addPerParticleParameter("q")
    for atom, charge in enumerate(system.typed.charges):
        moment.addParticle(atom, [charge])
    force = mm.CustomCVForce(f"{2 * np.pi * COULOMB * NM**2 / system.atoms.get_volume() / KJ:.17g}*moment^2")
    force.addCollectiveVariable("moment", moment)
    return force


def _pdb(system: System) -> str:
    """One residue for each run of atoms of a molecule. The bonds are in the System."""
    mm, atoms, text = _openmm(), system.atoms, io.StringIO()
    owner = system.molecule_of
    kinds = system.typed.mixture.per_atom([[kind] * len(a.types) for kind, a in enumerate(system.typed.assignments)])
    topology = mm.app.Topology()
    chain, first = topology.addChain(), 0
    for index, number in enumerate(atoms.numbers):
        if index == 0 or owner[index] != owner[index - 1]:
            residue, first = topology.addResidue(f"M{kinds[index] % 100:02d}", chain), index
        element = mm.app.Element.getByAtomicNumber(int(number))
        topology.addAtom(element.symbol + np.base_repr(index - first + 1, 36), element, residue)
    if system.periodic:
        topology.setPeriodicBoxVectors(atoms.cell.array / NM * mm.unit.nanometer)
    mm.app.PDBFile.writeFile(topology, atoms.positions * mm.unit.angstrom, text)
    return text.getvalue()


def evaluate(system: System, out: Path) -> tuple[dict[str, float], np.ndarray, float]:
    """The terms and forces, in eV and Å, that OpenMM finds for the written System, and its relative precision."""
    mm = _openmm()
    built = mm.XmlSerializer.deserialize(paths(out)[0].read_text())
    context = mm.Context(built, mm.VerletIntegrator(0.001), mm.Platform.getPlatformByName("Reference"))
    context.setPositions(system.atoms.positions / NM)
    states = {
        name: context.getState(getEnergy=True, getForces=True, groups={group}) for group, name in enumerate(GROUPS)
    }
    forces = sum(
        state.getForces(asNumpy=True).value_in_unit_system(mm.unit.md_unit_system) for state in states.values()
    )
    terms = {name: s.getPotentialEnergy().value_in_unit(mm.unit.kilojoule_per_mole) * KJ for name, s in states.items()}
    return terms, np.asarray(forces) * KJ / NM, 1e-8
