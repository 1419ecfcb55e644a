"""A force field, a network and their sum, each trained for the same CPU time on 100 frames at 300 K.

    python benchmarks/hybrid_fits.py [--seconds 40] [--seed 0] [--sets acetylacetone 3bpa]

The errors are on 200 hotter frames. Exits with 1 unless a sum beats both its parts on acetylacetone.
"""

from one_core import DATA  # isort: skip

import argparse
import sys
import time

import numpy as np

import ffengine

SETS = {
    "acetylacetone": (["CHO_cho_2008", "oplsaa"], "train_600K.extxyz"),
    "3bpa": (["oplsaa"], "train_mixedT.extxyz"),
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--models", nargs="+", help="others to compare, such as schnet oplsaa+schnet")
    arguments, met = parser.parse_args(), True
    time.perf_counter = time.process_time  # so that other work on the machine shortens no fit
    for name in arguments.sets:
        fields, hotter = SETS[name]
        cold, hot = (ffengine.read_dataset(DATA / "dft" / name / file) for file in ("train_300K.extxyz", hotter))
        training = cold[np.random.default_rng(arguments.seed).permutation(len(cold))[:100]]
        seen = {frame.atoms.positions.tobytes() for frame in cold}
        hot = hot[[frame.atoms.positions.tobytes() not in seen for frame in hot]]
        hot, errors = hot[np.random.default_rng(0).permutation(len(hot))[:200]], {}
        print(f"{name:<24}{'training (s)':>14}{'300 K':>8}{'hotter':>8} meV/Å{'hotter':>8} meV")
        for model in arguments.models or ("mace", *fields, *(f"{field}+mace" for field in fields)):
            settings = {"max_time": arguments.seconds, "seed": arguments.seed, "progress": False}
            result = ffengine.fit(ffengine.load(model), training, anchor=0, **settings)
            scores, metrics = ffengine.score(result.model, hot), result.metrics
            errors[model], cold_error = scores["force_rmse"], metrics["after"]["validation"]["force_rmse"]
            print(
                f"  {model:<22}{metrics['seconds']:>14.0f}{1e3 * cold_error:>8.0f}{1e3 * errors[model]:>8.0f}"
                f"{1e3 * scores['energy_rmse']:>14.0f}",
                flush=True,
            )
        sums = [model for model in errors if "+" in model]
        met &= name != "acetylacetone" or any(
            all(errors[model] < errors.get(part, 0) for part in model.split("+")) for model in sums
        )
    return met


if __name__ == "__main__":
    sys.exit(not main())
