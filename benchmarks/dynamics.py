"""Energy conservation, the cost of a step, other engines' trajectories, and recovery from faults.

Usage: python benchmarks/dynamics.py [drift] [cost] [water] [engines] [faults]
"""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from one_core import DATA

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ffengine
from ffengine.simulate import Dynamics, run
from tests.opls.samples import conformer, liquid
from tests.simulate import engines, faults
from tests.structures import wet_crystal

ANI = DATA.parent / "golden/ani/ani-2x_8x.info"


def settled(model: ffengine.Potential, atoms: Atoms, steps: int = 300) -> Atoms:
    atoms = ffengine.relax(model, atoms, fmax=0.5, progress=False)
    return ffengine.md(model, atoms, steps, thermostat_time=20, progress=False).atoms


def petn() -> tuple[ffengine.Potential, Atoms]:
    return ffengine.load("CHNO_RDX_2003"), ase.io.read(DATA / "ffield/petn.extxyz")


def ethanol_in_water(chosen: str) -> tuple[ffengine.Potential, Atoms]:
    box, solute = liquid(["O"], 5, 3.13), conformer("CCO")
    solute.cell, solute.pbc = box.cell, True
    waters = [box[first : first + 3] for first in range(0, len(box), 3)]
    atoms = sum((w for w in waters if (solute + w).get_distances(9, range(9), mic=True).min() > 2.2), solute)
    return ffengine.Region(ffengine.load(ANI, member=0), ffengine.load("oplsaa-tip3p"), chosen), atoms


def drift() -> None:
    print(f"{'NVE':<46}{'atoms':>6}{'fs':>6}{'ps':>6}{'drift, meV/atom/ps':>20}{'RMS, meV/atom':>15}")
    for name, (model, atoms), steps in [
        ("ReaxFF, PETN crystal", petn(), 8000),
        ("OPLS, rigid TIP3P water", (ffengine.load("oplsaa-tip3p"), liquid(["O"], 6, 3.11)), 2500),
        ("OPLS, liquid methanol", (ffengine.load("oplsaa"), liquid(["CO"], 4, 4.1)), 4000),
        ("ANI-2x for CH2OH of ethanol, in TIP3P", ethanol_in_water("[CH2][OH]"), 3000),
    ]:
        found = ffengine.md(model, settled(model, atoms), steps, ensemble="nve", interval=20, progress=False)
        length, spread = found.log["time_fs"][-1], 1000 * found.log["conserved_eV"].std() / len(atoms)
        print(f"{name:<46}{len(atoms):>6}{length / steps:>6}{length / 1000:>6}{found.drift:>20.4f}{spread:>15.4f}")


def cost() -> None:
    """The time inside the calculator, beside that of the whole run with its files."""
    print(f"{'ms a step':<30}{'atoms':>6}{'calculator':>12}{'md':>8}")
    water = ffengine.load("oplsaa-tip3p")
    box = settled(water, liquid(["O"], 6, 3.11), 100).repeat(2)
    for name, (model, atoms), steps, ensemble in [
        ("OPLS, ethanol, nvt", (ffengine.load("oplsaa"), conformer("CCO")), 3000, "nvt"),
        ("ReaxFF, PETN, nvt", petn(), 1000, "nvt"),
        ("OPLS, rigid water, nvt", (water, box), 200, "nvt"),
        ("OPLS, rigid water, npt", (water, box), 200, "npt"),
    ]:
        ffengine.md(model, atoms, 2, ensemble=ensemble)
        inside, calculator = [0.0], type(model.calculator())
        original = calculator.calculate

        def timed(*arguments: object, original=original, inside=inside, **options: object) -> None:
            inside[0] -= time.process_time()
            original(*arguments, **options)
            inside[0] += time.process_time()

        with tempfile.TemporaryDirectory() as out:
            session = run._Run(model, atoms, {"ensemble": ensemble}, run.Folder(Path(out)))
            session.open(session.folder, steps, False)
            calculator.calculate, began = timed, time.process_time()
            session.advance_to(steps, run.Progress(False))
            calculator.calculate, total = original, time.process_time() - began
        print(f"{name:<30}{len(atoms):>6}{1000 * inside[0] / steps:>12.2f}{1000 * total / steps:>8.2f}")


def water() -> None:
    model = ffengine.load("oplsaa-tip3p", cutoff=9.0)
    log = ffengine.md(model, settled(model, liquid(["O"], 6, 3.11)), 15000, ensemble="npt", interval=25).log
    for name in ("temperature_K", "density_g_cm3"):
        blocks = log[name][101:].reshape(5, -1).mean(axis=1)
        print(f"216 TIP3P, 25 ps of npt: {name} {blocks.mean():.4f} ± {blocks.std(ddof=1) / 5**0.5:.4f}")


def follow(differences: Callable[..., dict[str, float]]) -> None:
    flexible = (
        ffengine.Region(ffengine.load(ANI, member=0), ffengine.load("oplsaa"), molecules=0),
        liquid(["CO"], 2, 4.2),
    )
    for name, (model, atoms), timestep in [("ReaxFF, PETN", petn(), 0.25), ("ANI-2x in methanol", flexible, 0.5)]:
        found = differences(model, Dynamics(model, atoms).frame(), 200, timestep)
        print(f"{differences.__name__}, 200 steps, {name}:", {key: f"{x:.1e}" for key, x in found.items()})


def other_engines() -> None:
    follow(engines.openmm_differences)
    done = engines.with_lammps(shutil.which("lmp"), __file__, "lammps")
    print(done.stdout or done.stderr)


def recovery() -> None:
    """Each run meets faults at random until it ends; its files must then equal those of an undisturbed one."""
    model, rng, struck = ffengine.load("CHO_cho_2008"), np.random.default_rng(0), Counter[str]()
    run._SECONDS_UNSAVED = 0.0
    with tempfile.TemporaryDirectory() as scratch:

        def go() -> None:
            settings = {"ensemble": "npt", "temperature": 2000, "interval": 4, "checkpoint": 10, "progress": False}
            ffengine.md(model, wet_crystal(), 120, out=folder, **settings)

        folder = Path(scratch, "straight")
        go()
        finished = faults.contents(folder)
        for number in range(10):
            (folder := Path(scratch, str(number))).mkdir()
            for kind in rng.choice(4, 20, p=[0.35, 0.35, 0.2, 0.1]):
                fault, when = [
                    (faults.interrupted, int(rng.integers(1, 1500))),
                    (faults.killed, rng.uniform(0, 0.25)),
                    (faults.disk_full, int(rng.integers(1, 45_000))),
                    (faults.read_only, folder),
                ][kind]
                struck[fault.__name__] += fault(go, when)
                faults.assert_undamaged(folder, finished)
            go()
            faults.assert_same(folder, finished)
    print(f"{sum(struck.values())} faults in 10 runs, all resumed to the same bytes: {dict(struck)}")


if __name__ == "__main__":
    parts = {"drift": drift, "cost": cost, "water": water, "engines": other_engines, "faults": recovery}
    for part in sys.argv[1:] or parts:
        (parts | {"lammps": lambda: follow(engines.lammps_differences)})[part]()
