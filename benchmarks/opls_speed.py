"""OPLS energies and forces beside OpenMM's CPU platform on the same core, and the command line's start-up.

Usage: OMP_NUM_THREADS=1 python benchmarks/opls_speed.py
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
import openmm
from ase import Atoms
from opls_accuracy import nci_smiles

import ffengine
from ffengine.engines import openmm_opls
from ffengine.opls.reading import embedded

IBUPROFEN = "CC(C)Cc1ccc(cc1)C(C)C(=O)O"


def seconds(action: Callable[[], object], repeats: int) -> float:
    """The mean over the quickest of three rounds, after one call to warm up."""
    action()
    rounds = []
    for _ in range(3):
        began = time.perf_counter()
        for _ in range(repeats):
            action()
        rounds.append((time.perf_counter() - began) / repeats)
    return min(rounds)


def liquid(smiles: str, n: int, spacing: float) -> Atoms:
    rng, one, positions = np.random.default_rng(0), embedded(smiles), []
    for place in np.ndindex(n, n, n):
        one.euler_rotate(*rng.uniform(0, 360, 3), center="COP")
        positions.append(one.positions - one.positions.mean(0) + np.array(place) * spacing)
    return Atoms(np.tile(one.numbers, n**3), np.concatenate(positions), cell=[n * spacing] * 3, pbc=True)


def openmm_forces(model: ffengine.OPLS, atoms: Atoms) -> Callable[[np.ndarray], object]:
    platform = openmm.Platform.getPlatformByName("CPU" if len(atoms) > 100 else "Reference")
    options = {"Threads": "1"} if len(atoms) > 100 else {}
    context = openmm.Context(openmm_opls.build(model.system(atoms)), openmm.VerletIntegrator(1e-3), platform, options)

    def forces(positions: np.ndarray) -> object:
        context.setPositions(positions / 10)
        return context.getState(getEnergy=True, getForces=True).getForces(asNumpy=True)

    return forces


def steps(name: str, model: ffengine.OPLS, atoms: Atoms) -> None:
    rng, theirs, repeats = np.random.default_rng(0), openmm_forces(model, atoms), max(3, 3000 // len(atoms))
    atoms.calc = model.calculator()

    def moved() -> np.ndarray:
        atoms.positions += rng.normal(0, 0.002, atoms.positions.shape)
        return atoms.positions

    ours, peer = seconds(lambda: (moved(), atoms.get_forces()), repeats), seconds(lambda: theirs(moved()), repeats)
    fresh = seconds(lambda: model.evaluate(atoms), 1)
    print(
        f"{name:<24}{len(atoms):>6} atoms: calculator {1e3 * ours:7.2f} ms, OpenMM {1e3 * peer:7.2f} ms "
        f"({peer / ours:.2f}x); evaluate, with typing and lists, {1e3 * fresh:.1f} ms"
    )


def conformers(model: ffengine.OPLS, count: int) -> None:
    first = embedded(IBUPROFEN)
    frames, theirs = [first.copy() for _ in range(count)], openmm_forces(model, first)
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.02, seed=seed)
    ours, peer = seconds(lambda: model.evaluate(frames), 1), seconds(lambda: [theirs(a.positions) for a in frames], 1)
    print(f"{count} ibuprofen conformers: {ours:.2f} s, an OpenMM loop {peer:.2f} s ({peer / ours:.2f}x)")


def commands(folder: Path) -> None:
    (folder / "nci.smi").write_text("\n".join(nci_smiles()[:1000]))
    ase.io.write(folder / "water.extxyz", liquid("O", 12, 3.1))
    for line in (
        f"type {IBUPROFEN}",
        "type nci.smi --json",
        "type water.extxyz",
        "energy oplsaa water.extxyz",
        "export oplsaa water.extxyz --to gromacs -o out --overwrite",
    ):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "ffengine", *line.split()], cwd=folder, check=True, capture_output=True)
        print(f"ffengine {line}: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    loose = ffengine.load("oplsaa", ewald_tolerance=5e-4)
    steps("ibuprofen", loose, embedded(IBUPROFEN))
    for title, box in (("water", ("O", 12, 3.1)), ("water", ("O", 25, 3.1)), ("ethanol", ("CCO", 8, 4.9))):
        steps(f"{title}, tolerance 5e-4", loose, liquid(*box))
    steps("water, tolerance 1e-5", ffengine.load("oplsaa"), liquid("O", 12, 3.1))
    conformers(loose, 3000)
    with tempfile.TemporaryDirectory() as name:
        commands(Path(name))
