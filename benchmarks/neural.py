"""Speed and peak memory of the neural potentials beside their upstream codes: one core, float32, the same weights.

.ci/neural-peers FOLDER
FFENGINE_PEERS=FOLDER python benchmarks/neural.py [MODEL...]
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ase.io
import numpy as np

import xnn_ml

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "dft"
ELEMENTS = ["H", "C", "N", "O"]
_ANI_2X = {"H": [256, 192, 160], "C": [224, 192, 160], "N": [192, 160, 128], "O": [192, 160, 128]}
_ANI_2X |= {symbol: [160, 128, 96] for symbol in ("S", "F", "Cl")}

# Class, the environment of its upstream code if it can be installed, elements and hyper-parameters.
MODELS: dict[str, tuple[str, str, list[str], dict[str, Any]]] = {
    "mace": ("MACE", "mace", ELEMENTS, {"hidden_irreps": "128x0e+128x1o", "max_ell": 3, "avg_num_neighbors": 50}),
    "nequip": ("NequIP", "nequip", ELEMENTS, {"avg_num_neighbors": 50}),
    "nequip-l2": ("NequIP", "nequip", ELEMENTS, {"avg_num_neighbors": 50, "l_max": 2}),
    "allegro": ("Allegro", "nequip", ELEMENTS, {"avg_num_neighbors": 50}),
    "ani-2x": ("ANI", "mace", list(_ANI_2X), {"hidden": _ANI_2X, "activation": "celu", "members": 8}),
    "ani-member": ("ANI", "mace", ELEMENTS, {"hidden": [160, 128, 96], "activation": "celu"}),
    "schnet": ("SchNet", "schnet", ELEMENTS, {}),
    "cace": ("CACE", "", ELEMENTS, {}),
    "les": ("LatentEwald", "", ELEMENTS, {}),
    "physnet": ("PhysNet", "", ELEMENTS, {}),
    "bamboo": ("BAMBOO", "", ELEMENTS, {}),
}


def read(pattern: str, count: int) -> list[ase.Atoms]:
    frames = ase.io.read(next(DATA.glob(pattern)), f":{count}")
    return [ase.Atoms(x.numbers, x.positions, cell=x.cell, pbc=x.pbc) for x in frames]


def compare(name: str) -> None:
    model_class, environment, elements, hyper = MODELS[name]
    model = getattr(xnn_ml, model_class)(elements=elements, **hyper).float()
    cases = {"27 atoms": (read("3bpa/train_300K*", 1), False), "192 atoms": (read("water/train*", 1), False)}
    if name == "mace":
        cases["training step"] = read("3bpa/train_300K*", 5), True
    description: Any = (model,)
    if environment:
        description = model.name, model.upstream_hyper(), {key: x.numpy() for key, x in model.to_upstream().items()}
    pythons = {"ours": sys.executable, "theirs": Path(os.environ["FFENGINE_PEERS"], environment, "bin", "python")}
    with tempfile.TemporaryDirectory() as folder:
        request, results = Path(folder, "request"), []
        request.write_bytes(pickle.dumps((description, cases)))
        for side, python in list(pythons.items())[: 1 + bool(environment)]:
            worker = Path(__file__).with_name("neural_worker.py")
            subprocess.run([python, worker, side, request], check=True, stdout=subprocess.DEVNULL)
            results.append(pickle.loads(request.with_suffix(f".{side}").read_bytes()))
    for label in cases:
        if not environment:
            ours = results[0][label]
            print(f"{name:<12}{label:<15}{1e3 * ours['seconds']:>9.1f}{ours['megabytes']:>27.0f}", flush=True)
            continue
        ours, theirs = (result[label] for result in results)
        mismatch = np.abs(ours["forces"] - theirs["forces"]).max() / np.abs(theirs["forces"]).max()
        print(
            f"{name:<12}{label:<15}{1e3 * ours['seconds']:>9.1f}{1e3 * theirs['seconds']:>10.1f}"
            f"{theirs['seconds'] / ours['seconds']:>8.1f}{ours['megabytes']:>9.0f}{theirs['megabytes']:>10.0f}"
            f"{mismatch:>10.0e}",
            flush=True,
        )


if __name__ == "__main__":
    print(f"{'':<27}{'ms':>9}{'upstream':>10}{'ratio':>8}{'peak MB':>9}{'upstream':>10}{'forces':>10}")
    for chosen in sys.argv[1:] or MODELS:
        compare(chosen)
