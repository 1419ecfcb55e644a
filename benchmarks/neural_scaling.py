"""CPU time and peak memory of each model at its default size in float64, for 576 and 5,760 atoms of liquid water.

    python benchmarks/neural_scaling.py [MODEL...]

Each size runs twice, in a process of its own. The growth in memory is that of the peak over the process's own after a
single molecule. It fails if ten times the atoms cost over twelve times as much, or over 8 GB. Linux only.
"""

import re
import resource
import subprocess
import sys
from pathlib import Path

from one_core import DATA

MODELS = ["mace", "nequip", "allegro", "ani", "bamboo", "cace", "schnet", "physnet", "les", "d3", "crystalformer"]
SETTINGS = {"mace:large": {"hidden_irreps": "128x0e+128x1o", "max_ell": 3, "r_max": 6.0}}  # a foundation model's size
SETTINGS["crystalformer:block"] = {"num_layers": 1}  # run on cells that are wider than its reach
REPEATS = {"small": (3, 1, 1), "large": (3, 5, 2)}
WIDE = {"small": (2, 2, 2), "large": (10, 4, 2)}


def peak() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, size: str) -> None:
    import ase.io

    import ffengine

    water = ase.io.read(DATA / "dft" / "water" / "train.extxyz", 0)
    model, atoms, times = (
        ffengine.load(name.partition(":")[0], **SETTINGS.get(name, {})).prepared([water]),
        water.repeat((WIDE if name == "crystalformer:block" else REPEATS)[size]),
        [],
    )
    model.evaluate(water[:3])
    before = peak()
    for _ in range(2):
        began = resource.getrusage(resource.RUSAGE_SELF)
        model.evaluate(atoms)
        ended = resource.getrusage(resource.RUSAGE_SELF)
        times.append((sum(ended[:2]) - sum(began[:2]), ended.ru_utime - began.ru_utime))
    print(*min(times), peak(), peak() - before)


def run(name: str, size: str) -> list[float]:
    output = subprocess.run([sys.executable, __file__, "--one", name, size], check=True, stdout=subprocess.PIPE).stdout
    return [float(word) for word in output.split()]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        sys.exit(measure(*sys.argv[2:]))
    print(f"{'':<15}{'576 (s)':>9}{'5,760 (s)':>11}{'ratio':>7}{'user time':>11}{'peak MB':>9}{'ratio of growth':>17}")
    failed = False
    for chosen in sys.argv[1:] or MODELS:
        (short, own, _, little), (long, more, most, much) = (run(chosen, size) for size in REPEATS)
        print(
            f"{chosen:<15}{short:>9.2f}{long:>11.2f}{long / short:>7.1f}"
            f"{more / own:>11.1f}{most:>9.0f}{much / little:>17.1f}",
            flush=True,
        )
        failed |= max(long / short, much / little) > 12 or most > 8000
    sys.exit(failed)
