"""ReaxFF molecular dynamics: ffengine through ASE against LAMMPS, plain and tabulated.

    python benchmarks/reaxff_md.py [--cores N] [--systems petn water ...] [--large]

Both engines run velocity Verlet with 0.25 fs steps from 300 K and a 1 Å skin, after a warm-up. LAMMPS converges its
charges to its usual 1e-6. On several cores it uses its OpenMP styles, and also MPI ranks if the `lmp` in use has an
`mpirun` beside it. Each time is the best of a few interleaved repeats. Exits with 1 if a target is missed.
"""

from cores import CORES, DATA, parser  # isort: skip

import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import ase.build
import ase.io
import numpy as np
from ase import Atoms
from systems import WARM_UP, dynamics_timer, on_grid, zinc_oxide_slab

import ffengine
from ffengine.engines import lammps, lammps_reaxff

REPEATS, TIMESTEP = 2, 0.25

# name: (field, builder, sizes given to the builder)
SYSTEMS: dict[str, tuple[str | Path, Callable[[int], Atoms], tuple[int, ...]]] = {
    "petn": (DATA / "ffield/ffield.reax.mattsson", lambda n: ase.io.read(DATA / "ffield/petn.extxyz") * n, (1, 2, 4)),
    "water": ("HOZn_ZNOH_2010", lambda n: ase.io.read(DATA / "dft/water/train.extxyz", 0) * n, (1, 3)),
    "iron": ("CHOFe_FeOH_2010", lambda n: ase.build.bulk("Fe", cubic=True) * n, (6, 13)),
    "oxide": ("HOZn_ZNOH_2010", lambda n: zinc_oxide_slab(3 * n, 2 * n), (2, 5)),
    "gas": ("CHO_cho_2008", lambda n: on_grid(ase.build.molecule("CH3CH2OH"), n, 10.0), (4, 8)),
}


def dynamics_script(steps: int) -> str:
    start = f"timestep {TIMESTEP}\nvelocity all create 300 1 dist gaussian\nfix md all nve\n"
    return f"{start}run {WARM_UP // 2}\nrun {steps}\n"


def lammps_seconds(field: str | Path, atoms: Atoms, commands: str, tabulated: bool, ranks: bool = False) -> float:
    """The loop time of the last of these commands."""
    model, box = ffengine.load(field), lammps.Box.around(atoms)
    program = Path(lammps.find_program() or sys.exit(lammps.MISSING)).resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.library.save_ffield(folder / "ffield")
        (folder / "data").write_text(box.data_file(lammps_reaxff.elements_of(atoms), np.zeros(len(atoms))))
        (folder / "control").write_text(f"tabulate_long_range {10000 * tabulated}\n")
        script = lammps_reaxff.setup_script(model, box, "data", 1e-6, "control")
        (folder / "in").write_text(f"{script}neighbor 1.0 bin\nneigh_modify every 1 delay 0 check yes\n{commands}")
        command = [program, "-in", "in", "-log", "none", "-nocite"]
        if ranks:
            command = [program.with_name("mpirun"), "-np", str(CORES), *command]
        elif CORES > 1:
            command += ["-sf", "omp", "-pk", "omp", str(CORES)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"} if ranks else None
        said = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"Loop time of (\S+)", said)[-1])


def against_lammps(names: list[str]) -> bool:
    has_ranks = CORES > 1 and Path(lammps.find_program() or "lmp").resolve().with_name("mpirun").exists()
    modes = {"plain": (False, False), "tabulated": (True, False)} | ({"MPI": (True, True)} if has_ranks else {})
    print(f"| System | Atoms | ffengine | LAMMPS {' | '.join(modes)} | Ratio | Target |")
    print("|---" * (5 + len(modes)) + "|")
    met = True
    for name in names:
        field, build, sizes = SYSTEMS[name]
        for atoms in map(build, sizes):
            steps = int(np.clip(20_000 // len(atoms), 15, 60))
            ours = dynamics_timer(ffengine.load(field), atoms, 4 * steps, TIMESTEP)
            times = [
                [ours(), *(lammps_seconds(field, atoms, dynamics_script(steps), *m) / steps for m in modes.values())]
                for _ in range(REPEATS)
            ]
            costs = np.min(times, axis=0) / len(atoms) * 1e6
            ratio, target = costs[1:].min() / costs[0], 6 if (name, CORES) == ("petn", 1) and len(atoms) > 3000 else 4
            met &= bool(ratio >= target)
            columns = " | ".join(f"{cost:.1f}" for cost in costs)
            print(f"| {name} | {len(atoms):,} | {columns} | {ratio:.1f} | {target} |", flush=True)
    print("Times are µs per atom and step.")
    return met


def at_scale() -> bool:
    field, build, _ = SYSTEMS["petn"]
    costs = []
    for atoms in (build(4), build(1) * (9, 9, 11)):
        timer = dynamics_timer(ffengine.load(field), atoms, 30, TIMESTEP)
        costs.append(min(timer() for _ in range(2)) / len(atoms) * 1e6)
        print(f"{len(atoms)} atoms: {costs[-1]:.1f} µs per atom and step")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"Cost ratio {costs[1] / costs[0]:.2f} (target 1.2); peak memory {peak:.2f} GB (target 2)")
    return costs[1] / costs[0] <= 1.2 and peak < 2


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options.add_argument("--large", action="store_true", help="time and memory at 50,000 atoms instead")
    arguments = options.parse_args()
    sys.exit(not (at_scale() if arguments.large else against_lammps(arguments.systems)))
