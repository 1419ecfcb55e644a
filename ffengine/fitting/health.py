"""Checks that a fitted reactive field behaves away from its training data."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from ase.md.verlet import VelocityVerlet

from ffengine.core.potential import Potential
from ffengine.parsers.errors import FFEngineError

DIMER_RANGE = np.linspace(0.4, 2.5, 85)  # in units of the sum of covalent radii
CORE = 0.65  # in the same units: no bond is shorter
KELVIN, TIME_STEP, N_STEPS, MOST_ATOMS = 500, 0.25, 400, 250  # K, fs
EXAMPLES = 20
LARGEST_DRIFT = 0.01  # eV per atom


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


def check_health(model: Potential, structures: Iterable[Atoms]) -> list[Check]:
    """The training ``structures`` say which pairs of elements meet, and one starts the dynamics."""
    examples = examples_of(structures)
    curves, holes, unstable = dimer_curves(model, examples), [], []
    for name, (distances, deepest) in curves.items():
        if deepest is None:
            unstable.append(name)
        elif DIMER_RANGE[deepest] < CORE:
            holes.append(f"{name} at {distances[deepest]:.2f} Å")
    return [
        _verdict(
            "Dimer curves", holes, "lowest inside the core", f"{len(curves) - len(unstable)} have a repulsive core"
        ),
        _verdict("Charge problem", unstable, "no minimum for close pairs of", "positive definite for every dimer"),
        _dynamics(model, examples),
    ]


def examples_of(structures: Iterable[Atoms]) -> list[Atoms]:
    """The first few of each formula."""
    seen: Counter[tuple[bytes, bool]] = Counter()
    examples = []
    for atoms in structures:
        seen[kind := (np.sort(atoms.numbers).tobytes(), bool(atoms.pbc.any()))] += 1
        examples += [atoms] * (seen[kind] <= EXAMPLES)
    return examples


def dimer_curves(model: Potential, structures: Sequence[Atoms]) -> dict[str, tuple[np.ndarray, int | None]]:
    """For each pair of elements that meet, such as "H-O": distances, and the place of the lowest energy among them,
    or None if the curve cannot be evaluated."""
    pairs = {
        pair
        for numbers in {tuple(np.sort(atoms.numbers).tolist()) * (1 + atoms.pbc.any()) for atoms in structures}
        for pair in itertools.combinations(sorted(z for z in set(numbers) for _ in range(min(numbers.count(z), 2))), 2)
        if all(pair)
    }
    curves: dict[str, tuple[np.ndarray, int | None]] = {}
    for pair in sorted(pairs):
        distances, name = DIMER_RANGE * covalent_radii[list(pair)].sum(), "-".join(Atoms(pair).symbols)
        try:
            energies = model.evaluate([Atoms(pair, [[0, 0, 0], [r, 0, 0]]) for r in distances], forces=False)["energy"]
            curves[name] = distances, int(energies.argmin())
        except FFEngineError:
            curves[name] = distances, None
    return curves


def _verdict(name: str, faults: list[str], fault: str, otherwise: str) -> Check:
    return Check(name, not faults, f"{fault}: {', '.join(faults)}" if faults else otherwise)


def _dynamics(model: Potential, structures: Sequence[Atoms]) -> Check:
    """From the largest structure that is quick to run; among equals, the one with the gentlest forces."""
    real = [atoms for atoms in structures if atoms.numbers.all()] or structures
    size = max((len(atoms) for atoms in real if len(atoms) <= MOST_ATOMS), default=min(map(len, real)))
    candidates = [atoms for atoms in real if len(atoms) == size][:EXAMPLES]
    what = f"{N_STEPS * TIME_STEP:g} fs from {KELVIN} K"
    try:
        atoms = candidates[
            int(model.evaluate(candidates)["forces"].view(len(candidates), -1).norm(dim=1).argmin())
        ].copy()
        atoms.calc, what = model.calculator(), f"{atoms.get_chemical_formula()}, {what}"
        spread = np.sqrt(atoms.get_masses() * units.kB * KELVIN)[:, None]
        atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(size, 3)))
        totals = [atoms.get_total_energy() for _ in VelocityVerlet(atoms, TIME_STEP * units.fs).irun(N_STEPS)]
    except FFEngineError as error:
        return Check("Dynamics", False, f"{what}: {error}")
    drift, kelvin = np.ptp(totals) / size, atoms.get_temperature()
    passed = bool(drift < LARGEST_DRIFT and kelvin < 10 * KELVIN)
    return Check("Dynamics", passed, f"{what}: energy kept to {1e3 * drift:.2g} meV per atom, ends at {kelvin:.0f} K")
