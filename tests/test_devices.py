"""Every kind of model, and fitting, on a stand-in for a GPU. The contract suite also runs on a real one."""

import copy
import subprocess
import sys
from pathlib import Path

import torch
from numpy.testing import assert_allclose

import ffengine
import xnn_ml
from tests.structures import labelled_by, rattled, wet_crystal

ELEMENTS = ["H", "C", "O"]
NETWORKS = ["MACE", "NequIP", "Allegro", "ANI", "BAMBOO", "CACE", "PhysNet", "SchNet"]
MOST_WAITS = 12  # for the device, in a step of dynamics


def potentials():
    yield from (ffengine.load(name) for name in ("CHO_cho_2008", "oplsaa", "d3-pbe"))
    yield ffengine.load("CHO_cho_2008", networks=True)
    yield from (getattr(xnn_ml, name)(ELEMENTS) for name in NETWORKS)
    yield xnn_ml.LatentEwald(xnn_ml.SchNet(ELEMENTS))
    yield ffengine.load("oplsaa") + xnn_ml.SchNet(ELEMENTS)
    yield ffengine.Region(xnn_ml.SchNet(ELEMENTS), ffengine.load("oplsaa"), atoms=[0, 1, 2])


def check_potential(model, other):
    frames, atoms = [rattled("CH3CH2OH"), wet_crystal(), wet_crystal(1)], wet_crystal()
    if isinstance(model, ffengine.Region):
        frames, atoms = frames[:1], frames[0].copy()
    expected = model.evaluate(frames)["forces"]
    with other.present():
        moved = copy.deepcopy(model).to(other.DEVICE)
        atoms.calc = moved.calculator()
        atoms.get_forces()
        atoms.rattle(0.01)
        other.transfers.clear()
        atoms.get_forces()
        assert other.transfers.total() <= MOST_WAITS, (model, other.transfers)
        forces = moved.requires_grad_().evaluate(frames)["forces"]
        assert forces.device == other.DEVICE
        assert_allclose(forces.numpy(force=True), expected, atol=1e-6)


def check_fit(model, other, **settings):
    frames = labelled_by(ffengine.load("CHNO_RDX_2003"), [rattled("CH3OH", seed=seed) for seed in range(4)])
    settings |= {"max_steps": 1, "progress": False}
    expected = ffengine.fit(model, frames, **settings).model.evaluate(frames)["forces"]
    with other.present():
        fitted = ffengine.fit(copy.deepcopy(model).to(other.DEVICE), frames, **settings).model
        assert fitted.device == other.DEVICE
        assert_allclose(fitted.evaluate(frames)["forces"].numpy(force=True), expected, atol=1e-3)


def main():
    from tests import other_device as other

    for model in potentials():
        check_potential(model, other)
    crystals = xnn_ml.Crystalformer(ELEMENTS)
    expected = crystals.evaluate(wet_crystal())["output"]
    with other.present():
        assert torch.allclose(crystals.to(other.DEVICE).evaluate(wet_crystal())["output"].cpu(), expected)
    check_fit(ffengine.load("oplsaa"), other)
    check_fit(xnn_ml.SchNet(ELEMENTS), other)


def test_on_another_device():
    """In a process of its own, since the stand-in stays registered with torch."""
    command = [sys.executable, "-c", "from tests.test_devices import main; main()"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
