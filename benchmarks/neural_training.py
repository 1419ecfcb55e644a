"""Errors of each neural potential, at its default size, on unseen ethanol frames.

    python benchmarks/neural_training.py SECONDS [MODEL...]

Of 1,000 frames, the last 200 are held out. The fit sets a tenth of the others aside for validation.
SECONDS are CPU time.
"""

import sys
import time
from pathlib import Path

import ffengine

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "dft" / "ethanol"

if __name__ == "__main__":
    time.perf_counter = time.process_time  # so that other work on the machine does not shorten a fit
    dataset = ffengine.read_dataset(next(DATA.glob("train*")))
    print(f"{'':<10}{'weights':>9}{'fit (s)':>9}{'CPU (s)':>9}{'energy (meV)':>14}{'forces (meV/Å)':>16}")
    for name in sys.argv[2:] or ["mace", "nequip", "allegro", "ani", "bamboo", "cace", "les", "physnet", "schnet"]:
        began = time.process_time()
        result = ffengine.fit(ffengine.load(name), dataset[:800], max_time=float(sys.argv[1]), progress=False)
        seconds, errors = time.process_time() - began, ffengine.score(result.model, dataset[800:])
        print(
            f"{name:<10}{result.n_parameters:>9}{result.history[-1].seconds:>9.0f}{seconds:>9.0f}"
            f"{1e3 * errors['energy_rmse']:>14.1f}{1e3 * errors['force_rmse']:>16.1f}",
            flush=True,
        )
