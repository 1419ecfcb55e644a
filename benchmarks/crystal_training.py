"""Crystalformer's validation error on Materials Project crystals, after a fixed number of passes over the data.

    python benchmarks/crystal_training.py formation STEPS    # or gap, or ablation: formation without value encoding

A tenth of the crystals is set aside. The baseline is a linear model of the composition, on the same split.
"""

import sys
import time

import numpy as np
from one_core import DATA

import ffengine

RUNS = {
    "formation": ("mp_formation_energy", "formation_energy_per_atom", {}),
    "ablation": ("mp_formation_energy", "formation_energy_per_atom", {"value_pe_dist_real": 0}),
    "gap": ("mp_band_gap", "band_gap", {}),
}

if __name__ == "__main__":
    file, target, settings = RUNS[sys.argv[1]]
    model, began = ffengine.load("crystalformer", **settings), time.process_time()
    result = ffengine.fit(model, DATA / "crystals" / f"{file}.extxyz.gz", target=target, max_steps=int(sys.argv[2]))
    seconds, frames, size = time.process_time() - began, result.data.frames, len(result.data.training.frames)
    shares = np.array([np.bincount(frame.atoms.numbers, minlength=119) / len(frame.atoms) for frame in frames])
    values = np.array([frame.labels[target].item() for frame in frames])
    linear = shares[size:] @ np.linalg.lstsq(shares[:size], values[:size])[0] - values[size:]
    print(f"{result}\nCPU time {seconds:.0f} s; validation MAE of the linear model {np.abs(linear).mean():.3f}")
