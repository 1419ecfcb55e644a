"""OPLS beside OpenMM's CPU platform and GROMACS: dynamics of two liquids, and forces on 10,000 conformers.

    python benchmarks/opls_speed.py [--cores N]

The liquids are flexible and first run for 1 ps at 300 K. Each engine then takes 0.5 fs Verlet steps in its own
integrator, with a 10 Å cutoff and an Ewald tolerance of 5e-4. OpenMM is given arithmetic mixing, for which it has a
faster force than for OPLS's rule. Force errors are against each engine's own converged float64 sum, so mixing does
not enter them. Exits with 1 if a target is missed.
"""

from cores import CORES, parser  # isort: skip

import re
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from ase import Atoms, units
from systems import WARM_UP, dynamics_timer, on_grid, seconds

import ffengine
from ffengine.engines import openmm_opls
from ffengine.engines import opls as exports
from ffengine.opls.reading import embedded
from ffengine.simulate import Dynamics, relax

IBUPROFEN = "CC(C)Cc1ccc(cc1)C(C)C(=O)O"
LIQUIDS = {"water": ("O", (11, 11, 12), 3.104), "ethanol": ("CCO", 8, 4.6)}
TOLERANCE, TIMESTEP, STEPS, REPEATS = 5e-4, 0.5, 100, 3
_GROMACS_RUN = f"""integrator = md
dt = {TIMESTEP / 1000}
nsteps = {10 * STEPS}
gen-vel = yes
rvdw = 1
rcoulomb = 1
coulombtype = PME
ewald-rtol = {TOLERANCE / 2.5}
fourierspacing = 0.15
DispCorr = EnerPres
"""  # about OpenMM's splitting and accuracy


def openmm_context(atoms: Atoms, platform: str = "CPU", tolerance: float = TOLERANCE) -> Any:
    system = ffengine.load("oplsaa", ewald_tolerance=tolerance).system(atoms)
    system = replace(system, nonbonded=replace(system.nonbonded, geometric=not atoms.pbc.any()))
    integrator = openmm.VerletIntegrator(TIMESTEP / 1000)
    context = openmm.Context(openmm_opls.build(system), integrator, openmm.Platform.getPlatformByName(platform))
    context.setPositions(atoms.positions / units.nm)
    return context


def openmm_forces(context: Any) -> np.ndarray:
    return context.getState(getEnergy=True, getForces=True).getForces(asNumpy=True)._value


def openmm_dynamics(atoms: Atoms, tolerance: float = TOLERANCE) -> Any:
    context = openmm_context(atoms, "CPU", tolerance)
    context.setVelocitiesToTemperature(300, 1)
    context.getIntegrator().step(WARM_UP)
    return lambda steps: seconds(lambda: context.getIntegrator().step(steps)) / steps


def settled(smiles: str, counts: Any, spacing: float, steps: int = 1000) -> Atoms:
    """A liquid at 300 K, squeezed from a grid on which no molecules touch."""
    model = ffengine.load("oplsaa", dtype="float32", ewald_tolerance=TOLERANCE)
    atoms, cell = on_grid(smiles, counts, 1.25 * spacing), np.broadcast_to(counts, 3) * spacing
    for scale in (1.2, 1.15, 1.1, 1.05, 1.0):
        atoms.set_cell(scale * cell, scale_atoms=True)
        with warnings.catch_warnings(action="ignore"):  # it need not converge
            atoms = relax(model, atoms, steps=12, progress=False)
    dynamics = Dynamics(model, atoms, timestep=1.0, thermostat_time=20.0)
    dynamics.advance(steps)
    return Atoms(atoms.numbers, dynamics.atoms.positions, cell=cell, pbc=True)


def gromacs_seconds_per_step(atoms: Atoms) -> float:
    with tempfile.TemporaryDirectory() as name:
        exports.write_inputs(ffengine.load("oplsaa"), atoms, "gromacs", name)
        Path(name, "run.mdp").write_text(_GROMACS_RUN)
        for line in ("grompp -f run.mdp", f"mdrun -ntmpi 1 -ntomp {CORES} -pin off -resethway -noconfout -notunepme"):
            subprocess.run(["gmx", *line.split()], cwd=name, capture_output=True, check=True)
        nanoseconds_a_day = float(re.findall(r"Performance:\s+(\S+)", Path(name, "md.log").read_text())[0])
    return 86400 / (nanoseconds_a_day * 1e6 / TIMESTEP)


def liquid(name: str) -> bool:
    atoms = settled(*LIQUIDS[name])
    models = [ffengine.load("oplsaa", dtype=dtype, ewald_tolerance=TOLERANCE) for dtype in ("float32", "float64")]
    timers, theirs = [dynamics_timer(model, atoms, STEPS, TIMESTEP) for model in models], openmm_dynamics(atoms)
    times = np.min([[*(timer() for timer in timers), theirs(STEPS)] for _ in range(REPEATS)], axis=0)
    costs = np.append(times, gromacs_seconds_per_step(atoms)) / len(atoms) * 1e6
    compared = (
        [
            model.evaluate(atoms)["forces"].numpy()
            for model in (models[0], ffengine.load("oplsaa", ewald_tolerance=1e-7))
        ],
        [openmm_forces(openmm_context(atoms, *settings)) for settings in (("CPU",), ("Reference", 1e-7))],
    )
    errors = [np.linalg.norm(found - exact) / np.linalg.norm(exact) for found, exact in compared]
    columns = [*(f"{cost:.2f}" for cost in costs), f"{costs[2] / costs[0]:.2f}", *(f"{error:.1e}" for error in errors)]
    print(f"| {name} | {len(atoms):,} | {' | '.join(columns)} |", flush=True)
    return bool(costs[2] / costs[0] >= 1.2 and errors[0] <= 1.02 * errors[1])  # the cutoff sets both errors


def conformers(with_bonds: bool) -> bool:
    first, model = embedded(IBUPROFEN), ffengine.load("oplsaa")
    first.info = first.info if with_bonds else {}
    frames, rng = [first.copy() for _ in range(10_000)], np.random.default_rng(0)
    for atoms in frames:
        atoms.rattle(0.02, rng=rng)

    def loop(context: Any, count: int) -> None:
        for atoms in frames[:count]:
            context.setPositions(atoms.positions / units.nm)
            openmm_forces(context)

    contexts = [openmm_context(first, platform) for platform in ("Reference", "CPU")]
    faster = min(contexts, key=lambda context: seconds(lambda: loop(context, 200)))
    ours, theirs = min(seconds(lambda: model.evaluate(frames)) for _ in range(3)), seconds(lambda: loop(faster, 10_000))
    print(
        f"10,000 ibuprofen conformers, bonds {'given' if with_bonds else 'from the geometry'}: {ours:.2f} s; a loop on "
        f"OpenMM's {faster.getPlatform().getName()} platform {theirs:.2f} s; ratio {theirs / ours:.1f} (target 5)"
    )
    return theirs / ours >= 5


if __name__ == "__main__":
    parser(__doc__).parse_args()
    print(
        "| Liquid | Atoms | float32 | float64 | OpenMM | GROMACS | Ratio | Force error | OpenMM's |\n"
        + "|---" * 9
        + "|"
    )
    met = [liquid(name) for name in LIQUIDS]
    print("Times are µs per atom and step; the ratio is OpenMM's to float32's (target 1.2).")
    sys.exit(not all([*met, conformers(True), conformers(False)]))
