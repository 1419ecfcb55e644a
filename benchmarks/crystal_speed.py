"""What Crystalformer gains by skipping images, over the same fixed range of two cells, on Materials Project crystals.

    python benchmarks/crystal_speed.py [CRYSTALS]

The plain sum is the same code with a tolerance of zero. Each takes the better of two batch sizes.
"""

import sys
import time

from one_core import DATA

import ffengine
from ffengine.parsers.structure_files import read_structures

if __name__ == "__main__":
    frames = read_structures(DATA / "crystals" / "mp_formation_energy.extxyz.gz")[: int(next(iter(sys.argv[1:]), 50))]
    print(f"{'':<9}{'plain (ms each)':>17}{'skipping':>10}{'ratio':>7}{'difference':>12}")
    for dtype in ("float64", "float32"):
        model, results = ffengine.load("crystalformer", lattice_range=2, dtype=dtype).prepared(frames), []
        model.evaluate(frames[:10])
        for tolerance in (0.0, None):
            model.tolerance, times = tolerance, []
            for size in (1, 250):
                model.atoms_per_batch, began = size, time.process_time()
                output = model.evaluate(frames)["output"]
                times.append(time.process_time() - began)
            results.append((1e3 * min(times) / len(frames), output))
        (plain, expected), (fast, found) = results
        print(f"{dtype:<9}{plain:>17.1f}{fast:>10.1f}{plain / fast:>7.1f}{(found - expected).abs().max():>12.0e}")
