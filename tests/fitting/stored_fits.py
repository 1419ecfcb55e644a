"""The fits whose checkpoints, of format version 1, are in saved/. ffengine 0.1.0 wrote them by running this file."""

import shutil
import sys
from pathlib import Path

import ase.build
import ase.io
import numpy as np

import ffengine

SAVED = Path(__file__).with_name("saved")
FIELD, FRAMES = "CHO_cho_2008", SAVED / "frames.extxyz"
BONDS = [{"table": "bonds", "rows": ["H O"]}]
TINY = {"architecture": {"hidden": [4], "members": 1}, "batch_atoms": 24, "precision": "float64"}
CRYSTALS = {"architecture": {"num_layers": 1, "model_dim": 4, "head_num": 2, "ff_dim": 4, "embedding_dim": [4]}}
FITS = {
    "field": (FIELD, FRAMES, {"max_steps": 3}),
    "opls": ("oplsaa", FRAMES, {"max_steps": 2}),
    "network": ("ani", FRAMES, {"max_steps": 1, "neural": TINY}),
    "sum": (f"{FIELD}+ani", FRAMES, {"max_steps": 1, "rounds": 2, "free": BONDS, "neural": TINY}),
    "trainset": (FIELD, SAVED / "trainset.in", {"max_steps": 1, "starts": 1}),
    "teacher": (
        FIELD,
        FRAMES,
        {"max_steps": 1, "free": BONDS, "active": {"rounds": 1, "frames": 2, "picoseconds": 0.01}},
    ),
    "property": ("crystalformer", SAVED / "crystals.extxyz", {"max_steps": 1, "target": "gap", "neural": CRYSTALS}),
}


def run(name, out, **changes):
    model, data, settings = FITS[name]
    teacher = ffengine.load("HOZn_ZNOH_2010") if name == "teacher" else None
    return ffengine.fit(ffengine.load(model), data, out=out, teacher=teacher, progress=False, **settings | changes)


def predictions(name, model):
    if name == "property":
        return model.evaluate(ase.build.bulk("Cu"))["output"].numpy().ravel()
    return model.evaluate(ase.io.read(FRAMES, ":3"))["forces"].numpy().ravel()


if __name__ == "__main__":
    for name in sys.argv[1:] or FITS:
        shutil.rmtree(SAVED / name, ignore_errors=True)
        result = run(name, SAVED / name)
        for path in result.files:
            path.unlink()
        np.savetxt(SAVED / name / "predictions.txt", predictions(name, result.model))
