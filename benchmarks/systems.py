"""Structures for the benchmarks, and a timer of dynamics."""

import time
from collections.abc import Callable
from typing import Any

import ase.build
import numpy as np
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet

from ffengine.opls.reading import embedded

WARM_UP = 20  # steps


def on_grid(molecule: Atoms | str, counts: int | tuple[int, int, int], spacing: float) -> Atoms:
    """Copies of a molecule or SMILES on a periodic grid, each turned at random."""
    one, shape = embedded(molecule) if isinstance(molecule, str) else molecule.copy(), np.broadcast_to(counts, 3)
    rng, positions = np.random.default_rng(0), []
    for place in np.ndindex(*shape):
        one.euler_rotate(*rng.uniform(0, 360, 3), center="COP")
        positions.append(one.positions - one.positions.mean(0) + np.array(place) * spacing)
    return Atoms(np.tile(one.numbers, shape.prod()), np.concatenate(positions), cell=shape * spacing, pbc=True)


def zinc_oxide_slab(along: int, across: int) -> Atoms:
    crystal = ase.build.bulk("ZnO", "wurtzite", a=3.25, c=5.21)
    return ase.build.surface(crystal, (1, 0, 0), 6, vacuum=10).repeat((along, across, 1))


def dynamics_timer(model: Any, atoms: Atoms, steps: int, femtoseconds: float) -> Callable[[], float]:
    """Each call takes more steps of ASE's velocity Verlet, and gives the seconds per step. It starts from 300 K."""
    atoms = atoms.copy()
    atoms.calc = model.calculator()
    if not atoms.has("momenta"):
        spread = np.sqrt(atoms.get_masses() * units.kB * 300)[:, None]
        atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, femtoseconds * units.fs)
    dynamics.run(WARM_UP)
    return lambda: seconds(lambda: dynamics.run(steps)) / steps


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
