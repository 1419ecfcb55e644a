"""ReaxFF molecular dynamics on one core: ffengine through ASE against LAMMPS, plain and tabulated.

    python benchmarks/reaxff_md.py [--systems petn water ...] [--large]

Both engines run velocity Verlet with 0.25 fs steps from 300 K and a 1 Å skin, after a warm-up. LAMMPS converges its
charges to its usual 1e-6. Each time is the best of a few interleaved repeats. Exits with 1 if a target is missed.
"""

from one_core import DATA  # isort: skip

import argparse
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ase.build
import ase.io
import numpy as np
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet

import ffengine
from ffengine.engines import lammps, lammps_reaxff

WARM_UP, REPEATS = 20, 3


def ethanol_gas(count: int) -> Atoms:
    """Molecules on a 10 Å grid, each turned at random."""
    rng, gas = np.random.default_rng(0), Atoms(cell=[10.0 * count] * 3, pbc=True)
    for site in np.ndindex(count, count, count):
        molecule = ase.build.molecule("CH3CH2OH")
        molecule.euler_rotate(*rng.uniform(0, 360, 3))
        molecule.translate(10.0 * np.array(site))
        gas += molecule
    return gas


def zinc_oxide_slab(count: int) -> Atoms:
    crystal = ase.build.bulk("ZnO", "wurtzite", a=3.25, c=5.21)
    return ase.build.surface(crystal, (1, 0, 0), 6, vacuum=10).repeat((3 * count, 2 * count, 1))


# name: (field, builder, sizes given to the builder)
SYSTEMS: dict[str, tuple[str | Path, Callable[[int], Atoms], tuple[int, ...]]] = {
    "petn": (DATA / "ffield/ffield.reax.mattsson", lambda n: ase.io.read(DATA / "ffield/petn.extxyz") * n, (1, 2, 4)),
    "water": ("HOZn_ZNOH_2010", lambda n: ase.io.read(DATA / "dft/water/train.extxyz", 0) * n, (1, 3)),
    "iron": ("CHOFe_FeOH_2010", lambda n: ase.build.bulk("Fe", cubic=True) * n, (6, 13)),
    "oxide": ("HOZn_ZNOH_2010", zinc_oxide_slab, (2, 5)),
    "gas": ("CHO_cho_2008", ethanol_gas, (4, 8)),
}


def our_timer(field: str | Path, atoms: Atoms, steps: int) -> Callable[[], float]:
    atoms = atoms.copy()
    atoms.calc = ffengine.load(field).calculator()
    spread = np.sqrt(atoms.get_masses() * units.kB * 300)[:, None]
    atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, 0.25 * units.fs)
    dynamics.run(WARM_UP)

    def seconds_per_step() -> float:
        start = time.perf_counter()
        dynamics.run(steps)
        return (time.perf_counter() - start) / steps

    return seconds_per_step


def lammps_seconds_per_step(field: str | Path, atoms: Atoms, steps: int, tabulated: bool) -> float:
    model, box = ffengine.load(field), lammps.Box.around(atoms)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.library.save_ffield(folder / "ffield")
        (folder / "data").write_text(box.data_file(lammps_reaxff.elements_of(atoms), np.zeros(len(atoms))))
        (folder / "control").write_text(f"tabulate_long_range {10000 * tabulated}\n")
        script = lammps_reaxff.setup_script(model, box, "data", 1e-6, "control") + (
            "neighbor 1.0 bin\nneigh_modify every 1 delay 0 check yes\ntimestep 0.25\n"
            f"velocity all create 300 1 dist gaussian\nfix md all nve\nrun {WARM_UP // 2}\nrun {steps}\n"
        )
        return float(re.findall(r"Loop time of (\S+)", lammps.run(folder, script))[-1]) / steps


def against_lammps(names: list[str]) -> bool:
    print("| System | Atoms | ffengine | LAMMPS plain | LAMMPS tabulated | Ratio | Target |\n" + "|---" * 7 + "|")
    met = True
    for name in names:
        field, build, sizes = SYSTEMS[name]
        for atoms in map(build, sizes):
            steps = int(np.clip(20_000 // len(atoms), 20, 60))
            ours = our_timer(field, atoms, 3 * steps)
            times = [
                [ours(), *(lammps_seconds_per_step(field, atoms, steps, mode) for mode in (False, True))]
                for _ in range(REPEATS)
            ]
            costs = np.min(times, axis=0) / len(atoms) * 1e6
            ratio, target = costs[1:].min() / costs[0], 4 if len(atoms) > 3000 else 2
            met &= bool(ratio >= target)
            columns = " | ".join(f"{cost:.1f}" for cost in costs)
            print(f"| {name} | {len(atoms)} | {columns} | {ratio:.1f} | {target} |", flush=True)
    print("Times are µs per atom and step.")
    return met


def at_scale() -> bool:
    field, build, _ = SYSTEMS["petn"]
    costs = []
    for atoms in (build(4), build(1) * (9, 9, 11)):
        timer = our_timer(field, atoms, 30)
        costs.append(min(timer() for _ in range(2)) / len(atoms) * 1e6)
        print(f"{len(atoms)} atoms: {costs[-1]:.1f} µs per atom and step")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"Cost ratio {costs[1] / costs[0]:.2f} (target 1.3); peak memory {peak:.2f} GB (target 2)")
    return costs[1] / costs[0] <= 1.3 and peak < 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--large", action="store_true", help="time and memory at 50,000 atoms instead")
    arguments = parser.parse_args()
    sys.exit(not (at_scale() if arguments.large else against_lammps(arguments.systems)))
