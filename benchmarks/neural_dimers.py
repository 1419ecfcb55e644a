"""What latent Ewald summation gains on dimers of charged (C), polar (P) and apolar (A) molecules, far apart.

    python benchmarks/neural_dimers.py SECONDS [--model NAME] [--energy-weight W] [--joint]

Each of six curves has ten frames. A model is fitted to the first seven of a curve, or with --joint of all six, and
scored on the three largest separations. With LatentEwald it gets SECONDS of CPU time, and without it half of that,
which is about as many updates.
"""

import argparse
import time

import numpy as np
from one_core import DATA

import ffengine
import xnn_ml


def errors(model: xnn_ml.NeuralPotential, frames: list[int], seconds: float) -> list[float]:
    near, far = (dataset[[i for i in frames if (i % 10 < 7) == is_near]] for is_near in (True, False))
    settings = {"max_time": seconds, "validation_fraction": 0, "weights": {"energy": options.energy_weight}}
    fitted = ffengine.fit(model, near, progress=False, **settings).model
    scores = ffengine.score(fitted, far)
    return [1e3 * scores["energy_rmse"], 1e3 * scores["force_rmse"]]


if __name__ == "__main__":
    time.perf_counter = time.process_time  # so that other work on the machine does not shorten a fit
    parser = argparse.ArgumentParser()
    parser.add_argument("seconds", type=float)
    parser.add_argument("--model", default="schnet")
    parser.add_argument("--energy-weight", type=float, default=xnn_ml.LatentEwald.energy_weight)
    parser.add_argument("--joint", action="store_true")
    options = parser.parse_args()
    dataset, rows = ffengine.read_dataset(DATA / "dft" / "charged-dimers" / "train.extxyz"), []
    curves = {dataset[first].atoms.info["label"]: list(range(first, first + 10)) for first in range(0, 60, 10)}
    print(f"{'':<8}{'without: meV':>14}{'meV/Å':>14}{'with: meV':>14}{'meV/Å':>14}")
    for label, frames in ({"joint": list(range(60))} if options.joint else curves).items():
        plain = errors(ffengine.load(options.model), frames, options.seconds / 2)
        rows.append(plain + errors(xnn_ml.LatentEwald(options.model), frames, options.seconds))
        print(f"{label:<8}" + "".join(f"{x:>14.1f}" for x in rows[-1]), flush=True)
    print(f"{'all':<8}" + "".join(f"{x:>14.1f}" for x in np.sqrt(np.mean(np.square(rows), axis=0))))
