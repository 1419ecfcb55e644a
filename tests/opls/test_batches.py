"""The quick routes through many conformers and through liquids give what the plain ones do."""

import ase.build
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ffengine
from ffengine.core.fusion import eager, fused
from ffengine.opls.frames import type_frames
from ffengine.opls.reading import embedded
from tests.opls.samples import model
from tests.structures import rattled, wet_crystal


def bare(smiles):
    """Without its stated bonds, and with the atoms in the order of their elements."""
    atoms = ase.build.sort(embedded(smiles))
    atoms.info.clear()
    return atoms


def test_an_isomer_among_conformers_keeps_its_own_bonds():
    frames = [rattled(bare("CCO"), 0.02, seed) for seed in range(30)]
    frames[17] = bare("COC")
    typed = type_frames(model().typer, frames, [""] * 30)
    assert [index for index, structure in enumerate(typed) if structure is not typed[0]] == [17]
    expected = [model().evaluate(atoms)["energy"].item() for atoms in frames]
    assert_allclose(model().evaluate(frames)["energy"], expected, atol=1e-12)


def test_overlapping_atoms_among_conformers_are_named():
    frames = [rattled(bare("CCO"), 0.02, seed) for seed in range(30)]
    frames[22].positions[3] = frames[22].positions[7]
    with pytest.raises(ffengine.FFEngineError, match=r"frame 22, atoms [37] and [37]"):
        model().evaluate(frames)


def test_an_edit_between_two_batches_of_conformers_counts():
    edited, atoms = ffengine.load("oplsaa"), rattled(embedded("CCO"))
    before = edited.evaluate(atoms)["terms"]["bond"]
    edited.tables["quadratic_bond"].data[:, edited.loaded["quadratic_bond"].columns.index("K2")] *= 2
    assert_allclose(edited.evaluate(atoms)["terms"]["bond"], 2 * before)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
def test_blocks_of_sites_against_plain_torch(dtype, tolerance):
    frames = [wet_crystal() * (4, 4, 3), embedded("CCO"), wet_crystal(1)]
    with eager():
        expected = ffengine.load("oplsaa").requires_grad_().evaluate(frames)
    found = ffengine.load("oplsaa", dtype=dtype).evaluate(frames)
    for key in ("node_energy", "forces"):
        assert_allclose(found[key], expected[key].detach(), atol=tolerance)


def test_the_compiled_erfc_and_its_slope():
    x = torch.tensor(np.concatenate([np.linspace(0, 8, 4001), [30.0, 1e6]]), requires_grad=True)
    ours, theirs = fused(lambda x: x.erfc())(x), x.erfc()
    assert_allclose(ours.detach(), theirs.detach(), rtol=0, atol=1e-14)
    assert_allclose(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, theirs)), rtol=0, atol=1e-15)


@pytest.mark.parametrize("size", [1, 3])  # a direct Ewald sum, and a mesh
def test_like_crystals_are_summed_together_to_the_same_result(size):
    frames = [wet_crystal(0) * size, embedded("CCO"), wet_crystal(1) * size, wet_crystal(2) * size]
    frames[2].set_cell(1.001 * frames[2].cell, scale_atoms=True)
    trained = ffengine.load("oplsaa").requires_grad_()
    together, apart = trained.evaluate(frames), [trained.evaluate(atoms) for atoms in frames]
    results = together["forces"], torch.cat([out["forces"] for out in apart])
    assert_allclose(*(forces.detach() for forces in results), atol=1e-11)
    slopes = [torch.autograd.grad(forces.square().sum(), trained.tables["charges"])[0] for forces in results]
    assert_allclose(*slopes, atol=1e-8)
