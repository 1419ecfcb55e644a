"""CPU time of each neural potential, at its default size in float32, through Python, ASE and the command line.

python benchmarks/neural_interfaces.py [MODEL...]
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
from neural import ELEMENTS, read

import ffengine


def best(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return min(times)


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(name: str, atoms: ase.Atoms, folder: Path) -> None:
    model, repeats = ffengine.load(name, elements=ELEMENTS, dtype="float32"), 20 if len(atoms) < 100 else 2
    atoms.calc = model.calculator()
    direct = best(lambda: model.evaluate(atoms), repeats)
    step = best(lambda: (atoms.translate(1e-3), atoms.get_forces()), repeats)
    model.save(saved := folder / "model.safetensors")
    ase.io.write(structure := folder / "structure.extxyz", atoms.copy())
    began = children_seconds()
    subprocess.run([sys.executable, "-m", "ffengine", "energy", saved, structure], check=True, capture_output=True)
    print(f"{name:<10}{len(atoms):>7}{1e3 * direct:>15.1f}{1e3 * step:>17.1f}{children_seconds() - began:>13.1f}")


if __name__ == "__main__":
    print(f"{'':<10}{'atoms':>7}{'evaluate (ms)':>15}{'calculator (ms)':>17}{'command (s)':>13}")
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or [
            "mace",
            "nequip",
            "allegro",
            "ani",
            "bamboo",
            "cace",
            "les",
            "physnet",
            "schnet",
        ]:
            for frame in (read("3bpa/train_300K*", 1)[0], read("water/train*", 1)[0].repeat(2)):
                measure(chosen, frame, Path(scratch))
