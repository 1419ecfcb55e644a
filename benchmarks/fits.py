"""Fit CHO_cho_2008 to three public DFT sets with default settings, then run 10 ps of dynamics with each result.

    python benchmarks/fits.py [--sets ethanol combustion water] [--optimizers] [--picoseconds 10]

A run is sane if energy is conserved to 5 meV per atom, no atoms come within 0.6 Å, no charge passes 1.5 e, the mean
temperature stays under twice the starting one, and, where nothing should react, the same molecules remain.
Exits with 1 if one is not.
"""

from one_core import DATA  # isort: skip

import argparse
import sys
from collections import Counter

import ase.build
import numpy as np
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import ffengine
from ffengine.fitting import Dataset

FIELD, TIME_STEP = "CHO_cho_2008", 0.25  # fs


def hydrogen_and_oxygen() -> Atoms:
    """18 H2 and 9 O2 in a 12 Å box."""
    rng, gas = np.random.default_rng(0), Atoms(cell=[12.0] * 3, pbc=True)
    for site, name in zip(np.ndindex(3, 3, 3), rng.permutation(["H2", "H2", "O2"] * 9), strict=True):
        molecule = ase.build.molecule(name)
        molecule.euler_rotate(*rng.uniform(0, 360, 3))
        molecule.translate(4.0 * np.array(site))
        gas += molecule
    return gas


# name: (data, time limit in s, starting structure or None for the first frame, temperature in K, whether it may react)
SETS = {
    "ethanol": ("ethanol/train.extxyz", None, None, 500, False),
    "combustion": ("h2-combustion/train.extxyz", None, hydrogen_and_oxygen, 1500, True),
    "water": ("water/train.extxyz", 120, None, 300, False),
}


def molecules(model: ffengine.Potential, atoms: Atoms) -> Counter[str]:
    out = model.evaluate(atoms, forces=False)
    bonds = out["bonds"][out["bond_orders"] > 0.3].numpy().T
    labels = connected_components(coo_array((np.ones(bonds.shape[1]), bonds), shape=(len(atoms),) * 2))[1]
    return Counter(atoms[labels == label].get_chemical_formula() for label in np.unique(labels))


def stays_sane(model: ffengine.Potential, atoms: Atoms, kelvin: float, reactive: bool, picoseconds: float) -> bool:
    atoms, samples = atoms.copy(), []
    atoms.calc, before = model.calculator(), molecules(model, atoms)
    spread = np.sqrt(atoms.get_masses() * units.kB * kelvin)[:, None]
    atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, TIME_STEP * units.fs)
    for _ in range(round(10 * picoseconds)):
        dynamics.run(round(100 / TIME_STEP))
        closest = (atoms.get_all_distances(mic=True) + 9 * np.eye(len(atoms))).min()
        samples.append((atoms.get_total_energy(), atoms.get_temperature(), closest, np.abs(atoms.get_charges()).max()))
    energy, temperature, closest, charge = np.transpose(samples)
    drift, after = np.ptp(energy) / len(atoms), molecules(model, atoms)
    print(
        f"  {picoseconds:g} ps: drift {1e3 * drift:.2f} meV/atom, mean {temperature.mean():.0f} K, closest pair "
        f"{closest.min():.2f} Å, largest charge {charge.max():.2f} e, molecules {dict(before)} -> {dict(after)}"
    )
    unchanged = reactive or (before == after and temperature.mean() < 2 * kelvin)
    return drift < 5e-3 and closest.min() > 0.6 and charge.max() < 1.5 and unchanged


def fitted(data: Dataset, **settings: object) -> ffengine.Potential:
    result = ffengine.fit(ffengine.load(FIELD), data, progress=False, **settings)
    metrics = result.metrics
    before, after = (metrics[when]["validation"]["force_rmse"] for when in ("before", "after"))
    print(
        f"  {settings}: force RMSE {before:.3f} -> {after:.3f} eV/Å, {result.stop_reason} at {metrics['seconds']:.0f} s"
    )
    return result.model


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--optimizers", action="store_true", help="compare the optimisers at 20 s instead")
    parser.add_argument("--picoseconds", type=float, default=10)
    arguments, met = parser.parse_args(), True
    for name in arguments.sets:
        path, max_time, build, kelvin, reactive = SETS[name]
        data = ffengine.read_dataset(DATA / "dft" / path)
        print(name, flush=True)
        if arguments.optimizers:
            for optimizer in ("lm", "lbfgs", "adam"):
                fitted(data, optimizer=optimizer, max_time=20, anchor=0)
            continue
        model = fitted(data, max_time=max_time)
        met &= stays_sane(model, build() if build else data[0].atoms, kelvin, reactive, arguments.picoseconds)
    return met


if __name__ == "__main__":
    sys.exit(not main())
