"""Active learning from five frames of acetylacetone at 300 K, with ANI-2x as the teacher and the reference.

    python benchmarks/active_learning.py [--seed 0]

The errors are on 200 frames from dynamics at 600 K, against the teacher and against their own DFT labels.
Exits with 1 unless active learning lowers the force error by a fifth.
"""

from one_core import DATA  # isort: skip

import argparse
import sys

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import ffengine

THIN, STEPS = 5, 25  # frames; steps of each fit


def labelled(teacher: ffengine.Potential, frames: list[Atoms]) -> list[Atoms]:
    out, copies = teacher.evaluate(frames), [Atoms(atoms.numbers, atoms.positions) for atoms in frames]
    for atoms, energy, forces in zip(copies, out["energy"], out["forces"].view(len(frames), -1, 3), strict=True):
        atoms.calc = SinglePointCalculator(atoms, energy=energy.item(), forces=forces.numpy())
    return copies


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    teacher = ffengine.load(DATA.parent / "golden" / "ani" / "ani-2x_8x.info")
    cold, hot = (ase.io.read(DATA / "dft" / "acetylacetone" / f"train_{kelvin}K.extxyz", ":") for kelvin in (300, 600))
    cold = labelled(teacher, [cold[i] for i in np.random.default_rng(seed).permutation(len(cold))[: THIN + 60]])
    taught, errors = labelled(teacher, hot[:200]), []
    print(f"{'':<34}{'teacher':>9}{'DFT':>6} meV/Å{'teacher':>9} meV")
    for name, data, options in (
        (f"{THIN} frames", cold[:THIN], {}),
        ("and 60 more at 300 K", cold, {}),
        ("and 60 by active learning", cold[:THIN], {"teacher": teacher}),
    ):
        settings = {"max_steps": STEPS, "validation_fraction": 0, "seed": seed, "progress": False}
        model = ffengine.fit(ffengine.load("CHO_cho_2008"), data, anchor=0, **settings, **options).model
        scores, dft = ffengine.score(model, taught), ffengine.score(model, hot[:200])["force_rmse"]
        errors.append(scores["force_rmse"])
        print(f"{name:<34}{1e3 * errors[-1]:>9.0f}{1e3 * dft:>6.0f}{1e3 * scores['energy_rmse']:>15.0f}", flush=True)
    return errors[2] < 0.8 * errors[0]


if __name__ == "__main__":
    sys.exit(not main())
