"""ReaxFF-nn against its references, on one core.

    python benchmarks/reaxff_nn.py [--parts irff speed fit] [--seconds 300]

irff:  the published libraries against I-ReaxFF, on molecules and on supercells of their trajectories. It needs the
       program irff-python, which .ci/irff installs.
speed: an MD step on about 500 atoms, through ASE, against xnn. Times are CPU times, the best of interleaved repeats.
fit:   the hydrogen-combustion set, fitted with the classical field and with networks grown from it.

Exits with 1 if a target is missed.
"""

from one_core import DATA  # isort: skip

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from ase.md.verlet import VelocityVerlet

import ffengine

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.reaxff import irff_peer
from tests.structures import rattled

FOLDER = DATA / "reaxff-nn"
MOLECULES = ("H2", "H2O", "H2O2", "CO2", "O3", "CH4", "C6H6", "CH3NO2", "CH3CONH2", "C60")
TRAJECTORIES = {
    "CHNO": ("fox7", "tkx"),
    "CarbonSp2": ("graphene",),
    "ch4h2o": ("ch4w2", "h22", "h2o2", "h2o16"),
    "graphene": ("graphene",),
    "tkx_classical": ("tkx2",),
}
LEAST_HEIGHT = 8.0  # Å; I-ReaxFF sees one image of each atom in its bonded terms


def library(name: str) -> str:
    return str(FOLDER / f"libraries/ffield_{name}.json")


def frame(trajectory: str, index: int) -> Atoms:
    return ase.io.read(FOLDER / f"trajectories/{trajectory}.extxyz", index)


def supercell(atoms: Atoms) -> Atoms:
    return atoms.repeat(np.ceil(LEAST_HEIGHT * np.linalg.norm(atoms.cell.reciprocal(), axis=1)).astype(int))


def against_irff() -> bool:
    print("| Library | Structures | Atoms | As it is | In double precision |\n" + "|---" * 5 + "|")
    worst = 0.0
    for name, trajectories in TRAJECTORIES.items():
        elements = {*ffengine.load(library(name)).elements}
        sets = {"molecules": [atoms for atoms in map(rattled, MOLECULES) if {*atoms.symbols} <= elements]}
        sets |= {trajectory: [supercell(frame(trajectory, -1))] for trajectory in trajectories}
        jobs = [(library(name), frames) for frames in sets.values()]
        single, double = (irff_peer.differences(jobs, precision) for precision in ("single", "double"))
        for (label, frames), a, b in zip(sets.items(), single, double, strict=True):
            worst = max(worst, *a.values())
            size = max(map(len, frames))
            print(f"| {name} | {label} | {size} | {max(a.values()):.0e} | {max(b.values()):.0e} |", flush=True)
    print("The largest difference of the energy or any term, in eV per atom (target 1e-4).")
    return worst <= 1e-4


def step_timer(calculator: Calculator, atoms: Atoms, steps: int) -> Callable[[], float]:
    atoms = atoms.copy()
    atoms.calc = calculator
    spread = np.sqrt(atoms.get_masses() * units.kB * 300)[:, None]
    atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, 0.1 * units.fs)
    dynamics.run(steps // 3)

    def seconds_per_step() -> float:
        start = time.process_time()
        dynamics.run(steps)
        return (time.process_time() - start) / steps

    return seconds_per_step


def xnn_calculator(path: str) -> Calculator:
    from xnn.common.deploy import XNNCalculator
    from xnn.common.models.outputs import ForceStressOutput
    from xnn.ffnn.models.reaxff import ReaxFF

    model = ReaxFF(path).requires_grad_(False)
    return XNNCalculator(ForceStressOutput(model).eval(), cutoff=model.cutoff)


def against_xnn() -> bool:
    print("| Library | System | Atoms | ffengine, ms | xnn, ms | Ratio | Force gap |\n" + "|---" * 7 + "|")
    torch.set_default_dtype(torch.float64)
    met = True
    for name, trajectory, counts in (("CHNO", "fox7", (3, 3, 1)), ("ch4h2o", "h2o16", (1, 5, 2))):
        atoms, calculators = (
            frame(trajectory, 0) * counts,
            (ffengine.load(library(name)).calculator(), xnn_calculator(library(name))),
        )
        gap = np.abs(np.subtract(*(calculator.get_forces(atoms) for calculator in calculators))).max()
        timers = [step_timer(calculator, atoms, steps) for calculator, steps in zip(calculators, (60, 2), strict=True)]
        ours, theirs = np.min([[timer() for timer in timers] for _ in range(3)], axis=0) * 1e3
        met &= bool(theirs >= 5 * ours)
        figures = f"{ours:.1f} | {theirs:.0f} | {theirs / ours:.0f} | {gap:.0e} eV/Å"
        print(f"| {name} | {trajectory} | {len(atoms)} | {figures} |", flush=True)
    torch.set_default_dtype(torch.float32)
    print("The target ratio is 5.")
    return met


def combustion_fits(seconds: float) -> bool:
    data, errors = ffengine.read_dataset(DATA / "dft/h2-combustion/train.extxyz"), []
    for networks in (False, True):
        model, start = ffengine.load("CHO_cho_2008", networks=networks), time.process_time()
        result = ffengine.fit(model, data, max_time=seconds, anchor=0)
        errors.append(result.after["validation"].metrics()["force_rmse"])
        print(f"networks={networks}: {time.process_time() - start:.0f} s of CPU time\n{result}", flush=True)
    print(f"Validation force RMSE with networks over that without: {errors[1] / errors[0]:.2f} (target 0.5)")
    return bool(errors[1] <= errors[0] / 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=["irff", "speed", "fit"])
    parser.add_argument("--seconds", type=float, default=300, help="the time limit of each fit")
    arguments = parser.parse_args()
    parts = {"irff": against_irff, "speed": against_xnn, "fit": lambda: combustion_fits(arguments.seconds)}
    met = [parts[name]() for name in arguments.parts or parts]
    sys.exit(not all(met))
