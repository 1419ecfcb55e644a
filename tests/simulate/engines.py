"""The same NVE run in ASE, OpenMM and LAMMPS. As a script: LAMMPS's differences from ASE, as JSON."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ase import units

import ffengine
from ffengine.engines import drivers
from ffengine.simulate import Dynamics


def in_ase(model, atoms, steps, timestep):
    start = Dynamics(model, drivers.aligned(atoms)).frame()
    return start, ffengine.md(model, start, steps, ensemble="nve", timestep=timestep, interval=steps, progress=False)


def openmm_differences(model, atoms, steps, timestep):
    import openmm

    integrator = openmm.CustomIntegrator(timestep / 1000)  # velocity Verlet, as in OpenMM's manual
    integrator.addPerDofVariable("free", 0)
    integrator.addComputePerDof("v", "v + dt/2*f/m")
    integrator.addComputePerDof("x", "x + dt*v")
    integrator.addComputePerDof("free", "x")
    integrator.addConstrainPositions()
    integrator.addComputePerDof("v", "v + dt/2*f/m + (x - free)/dt")
    integrator.addConstrainVelocities()
    integrator.setConstraintTolerance(1e-10)
    start, expected = in_ase(model, atoms, steps, timestep)
    context = drivers.openmm_context(model, start, integrator)
    integrator.step(steps)
    state = context.getState(getPositions=True, getEnergy=True)
    return {
        "positions": np.abs(10 * state.getPositions(asNumpy=True)._value - expected.atoms.positions).max(),
        "energy": abs(state.getPotentialEnergy()._value * drivers.KJ_PER_MOL - expected.log["potential_eV"][-1]),
    }


def lammps_differences(model, atoms, steps, timestep):
    start, expected = in_ase(model, atoms, steps, timestep)
    lammps = drivers.lammps_instance(model, start, "-log", "none", "-screen", "none", "-nocite")
    lammps.commands_list(["fix 1 all nve", f"timestep {timestep / 1000}", "compute u all property/atom xu yu zu"])
    lammps.commands_list(["thermo_style custom step pe press pxy pxz pyz", f"run {steps}"])
    positions = np.reshape(lammps.gather("c_u", 1, 3), (-1, 3))
    found = {
        "positions": np.abs(positions - expected.atoms.positions).max(),
        "energy": abs(lammps.get_thermo("pe") - expected.log["potential_eV"][-1]),
    }
    if atoms.pbc.all():
        expected.atoms.calc = model.calculator()
        stress = expected.atoms.get_stress(include_ideal_gas=True) / units.bar
        theirs = [lammps.get_thermo(name) for name in ("press", "pyz", "pxz", "pxy")]
        found["pressure"] = np.abs(np.add(theirs, [stress[:3].mean(), *stress[3:]])).max()
    return found


def with_lammps(program, *arguments):
    """Run Python where the module of the LAMMPS that holds ``program`` can be imported, if it has one of its own."""
    prefix, environment = Path(program).resolve().parents[1], dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        for module in sorted(prefix.glob("lib/python3*/site-packages/lammps"))[:1]:
            Path(folder, "lammps").symlink_to(module)
            environment["LD_LIBRARY_PATH"] = str(prefix / "lib")
        environment["PYTHONPATH"] = os.pathsep.join([folder, *sys.path])
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


if __name__ == "__main__":
    from tests.structures import rattled, wet_crystal

    cho, turned = ffengine.load("CHO_cho_2008"), wet_crystal()
    turned.rotate(40, (1, 2, 3), rotate_cell=True)
    results = [lammps_differences(cho, atoms, 25, 0.25) for atoms in (turned, rattled("CH3OH"))]
    broken = drivers.lammps_instance(cho, turned, "-log", "none", "-screen", "none")
    broken.commands_list(["fix 1 all nve", "run 1"])
    cho.offsets[1] = float("nan")
    broken.command("run 100")
    print(json.dumps({"runs": results, "stopped_at": broken.extract_global("ntimestep")}))
