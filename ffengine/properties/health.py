"""Checks that a model behaves: curves without holes or jumps, and dynamics that keep their energy."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet

from ffengine.core.potential import Potential
from ffengine.parsers.errors import FFEngineError
from ffengine.properties.phases import Pair, dimer
from ffengine.properties.prototypes import scaled

DIMER_RANGE = np.linspace(0.4, 2.5, 85)  # in units of the sum of covalent radii
CORE = 0.65  # in the same units: no bond is shorter
CRYSTAL_RANGE = np.linspace(0.9, 1.15, 51)  # times the relaxed lattice
SUSPECTS, HALVINGS = 4, 12  # the intervals of a curve that are searched for a jump, and how finely
DURATION, MOST_ATOMS = 100.0, 250  # fs
EXAMPLES = 20
LARGEST_DRIFT = 0.01  # eV per atom


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{self.name}: {'ok' if self.passed else 'FAILED'} ({self.detail})"


def verdict(name: str, faults: Sequence[str], fault: str, otherwise: str) -> Check:
    listed = ", ".join(faults[:6]) + (f" and {len(faults) - 6} more" if len(faults) > 6 else "")
    return Check(name, not faults, f"{fault}: {listed}" if faults else otherwise)


def examples_of(structures: Iterable[Atoms]) -> list[Atoms]:
    """The first few of each formula."""
    seen: Counter[tuple[bytes, bool]] = Counter()
    examples = []
    for atoms in structures:
        kind = np.sort(atoms.numbers).tobytes(), bool(atoms.pbc.any())
        seen[kind] += 1
        if seen[kind] <= EXAMPLES:
            examples.append(atoms)
    return examples


def pairs_in(structures: Iterable[Atoms]) -> set[Pair]:
    """The pairs of elements that meet. A periodic atom meets its own images."""
    pairs = set()
    for atoms in structures:
        counts = Counter(atoms.symbols[atoms.numbers > 0])
        for first, second in itertools.combinations_with_replacement(counts, 2):
            if first != second or counts[first] > 1 or atoms.pbc.any():
                pairs.add(frozenset((first, second)))
    return pairs


def pair_name(pair: Pair) -> str:
    return "-".join(dimer(pair).symbols)


def deepest_points(model: Potential, pairs: Collection[Pair]) -> dict[Pair, float | None]:
    """Where in ``DIMER_RANGE`` each dimer's energy is lowest, or None if its curve cannot be evaluated."""
    found: dict[Pair, float | None] = {}
    for pair in sorted(pairs, key=lambda pair: dimer(pair).numbers.tolist()):
        try:
            energies = model.evaluate([dimer(pair, factor) for factor in DIMER_RANGE], forces=False)["energy"]
            found[pair] = float(DIMER_RANGE[int(energies.argmin())])
        except FFEngineError:
            found[pair] = None
    return found


def check_dimers(model: Potential, pairs: Collection[Pair]) -> list[Check]:
    deepest = deepest_points(model, pairs)
    unstable = [pair_name(pair) for pair, factor in deepest.items() if factor is None]
    holes = [
        f"{pair_name(pair)} at {dimer(pair, factor).get_distance(0, 1):.2f} Å"
        for pair, factor in deepest.items()
        if factor is not None and factor < CORE
    ]
    return [
        verdict(
            "Dimer curves", holes, "lowest inside the core", f"{len(deepest) - len(unstable)} have a repulsive core"
        ),
        verdict("Charge problem", unstable, "no minimum for close pairs of", "positive definite for every dimer"),
    ]


def largest_jumps(model: Potential, pairs: Collection[Pair], crystals: Mapping[str, Atoms]) -> dict[str, float]:
    """In eV per atom, in each dimer's curve and each crystal's equation of state. NaN if it cannot be evaluated."""
    curves = {
        f"{pair_name(x)} curve": (dimer(x), DIMER_RANGE[DIMER_RANGE > CORE]) for x in sorted(pairs, key=pair_name)
    }
    curves |= {f"{name} equation of state": (atoms, CRYSTAL_RANGE) for name, atoms in crystals.items()}
    jumps = {}
    for name, (atoms, factors) in curves.items():
        try:
            jumps[name] = _largest_jump(_under_scaling(model, atoms), factors) / len(atoms)
        except FFEngineError:
            jumps[name] = np.nan
    return jumps


def _under_scaling(model: Potential, atoms: Atoms) -> Callable[[np.ndarray], np.ndarray]:
    """A function that gives [factors, 3]: the factor on all lengths, the energy, and its slope."""
    periodic = bool(atoms.pbc.any())

    def curve(factors: np.ndarray) -> np.ndarray:
        out = model.evaluate([scaled(atoms, factor) for factor in factors], stress=periodic)
        if periodic:
            slopes = out["stress"].numpy(force=True)[:, :3].sum(1) * atoms.cell.volume * factors**2
        else:
            slopes = -out["forces"].numpy(force=True).reshape(len(factors), -1) @ atoms.positions.ravel()
        energies = (out["energy"] - out["terms"]["offset"]).numpy(force=True)
        return np.column_stack([factors, energies, slopes])

    return curve


def _largest_jump(curve: Callable[[np.ndarray], np.ndarray], factors: np.ndarray) -> float:
    """The change of energy that the slopes do not account for. Halving an interval removes all of it but a jump."""

    def unexplained(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.abs(right[:, 1] - left[:, 1] - (right[:, 0] - left[:, 0]) * (left[:, 2] + right[:, 2]) / 2)

    points = curve(factors)
    left, right = points[:-1], points[1:]
    for halving in range(HALVINGS):
        middle = curve((left[:, 0] + right[:, 0]) / 2)
        left, right = np.vstack([left, middle]), np.vstack([middle, right])
        worst = np.argsort(-unexplained(left, right))[: max(SUSPECTS, len(factors) >> halving + 1)]
        left, right = left[worst], right[worst]
    return float(unexplained(left, right).max())


class Run(NamedTuple):
    """A short run at constant energy."""

    description: str
    drift: float  # the range of the total energy, eV per atom; NaN if the run failed
    passed: bool


def run_dynamics(model: Potential, atoms: Atoms, kelvin: float, time_step: float = 0.25) -> Run:
    from ffengine.simulate.working import working_copy  # the simulations are slow to import

    what = f"{atoms.get_chemical_formula()}, {DURATION:g} fs from {kelvin:g} K"
    try:
        atoms = working_copy(model, atoms)
        spread = np.sqrt(atoms.get_masses() * units.kB * kelvin)[:, None]
        atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
        steps = VelocityVerlet(atoms, time_step * units.fs).irun(round(DURATION / time_step))
        totals = [atoms.get_total_energy() for _ in steps]
    except FFEngineError as error:
        return Run(f"{what}: {error}", np.nan, False)
    drift, final = float(np.ptp(totals) / len(atoms)), atoms.get_temperature()
    description = f"{what}: energy kept to {1e3 * drift:.2g} meV per atom, ends at {final:.0f} K"
    return Run(description, drift, bool(drift < LARGEST_DRIFT and final < kelvin + 4500))
