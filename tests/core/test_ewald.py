"""Ewald sums against known constants."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk

from ffengine import Batch, FFEngineError
from ffengine.core import ewald
from ffengine.core.geometry import separations
from ffengine.core.neighbours import Neighbours


def coulomb(atoms, charges, tolerance=1e-7, first_order=False):
    """The energy, and its gradients by positions and cell."""
    method, batch = ewald.Ewald(8.0, tolerance), Batch.from_atoms([atoms])
    batch = replace(batch, first_order=first_order)
    variables, q = (batch.positions.requires_grad_(), batch.cells.requires_grad_()), torch.tensor(charges, dtype=float)
    neighbours = Neighbours(batch, 8.0)
    sites = neighbours.sites(batch)
    pairs = neighbours.select(batch, sites, np.zeros(len(q), int), np.full((1, 1), 8.0))
    near = q[neighbours.atom[pairs]].prod(0) * method.screened(separations(sites.T, torch.tensor(pairs), q.dtype)[1])
    total = near.sum() + method.long_range(batch, q).sum()
    return total.item(), *(gradient.numpy() for gradient in torch.autograd.grad(total, variables))


@pytest.fixture(params=["direct", "mesh", "compiled mesh"])
def route(request, monkeypatch):
    monkeypatch.setattr(ewald, "MAX_DIRECT_TERMS", np.inf if request.param == "direct" else 0)
    return {"first_order": request.param == "compiled mesh"}


@pytest.mark.parametrize(
    ("atoms", "madelung"),
    [
        (bulk("NaCl", "rocksalt", 6.0), 1.747564595),
        (bulk("CsCl", "cesiumchloride", 6 / 3**0.5), 1.762674773),
        (Atoms("NaCl", [(0, 0, 0), (3, 0, 0)], cell=[(3, 3, 0), (3, -3, 0), (0, 0, 0)], pbc=(1, 1, 0)), 1.615542627),
        (Atoms("NaCl", [(0, 0, 0), (0, 3, 0)], cell=[0, 6, 0], pbc=(0, 1, 0)), 2 * np.log(2)),
    ],
    ids=["rock salt", "caesium chloride", "square layer", "chain"],
)
def test_madelung_constants(route, atoms, madelung):
    assert coulomb(atoms, [1, -1], **route)[0] * 3 / ewald.COULOMB == pytest.approx(-madelung, abs=2e-6)


def test_a_net_charge_meets_a_uniform_background(route):
    """The simple cubic Wigner lattice."""
    energy = coulomb(Atoms("Na", cell=[5, 5, 5], pbc=True), [1], **route)[0]
    assert 2 * 5 * energy / ewald.COULOMB == pytest.approx(-2.837297479, abs=2e-6)


def test_a_polar_layer_does_not_feel_its_padding(route):
    """Two opposite sheets of charge are a capacitor: parting them costs 2π q² / area per Å."""
    layers = [Atoms("NaCl", [(0, 0, 0), (0, 0, gap)], cell=[3, 3, 0], pbc=(1, 1, 0)) for gap in (9, 12)]
    near, far = (coulomb(layer, [1, -1], **route)[0] for layer in layers)
    assert (far - near) / 3 / ewald.COULOMB == pytest.approx(2 * np.pi / 9, rel=1e-6)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
@pytest.mark.parametrize("first_order", [False, True])
def test_the_mesh_meets_its_tolerance(monkeypatch, tolerance, first_order):
    rng, atoms = np.random.default_rng(0), bulk("NaCl", "rocksalt", 5.6).repeat(4)
    atoms.rattle(0.4, rng=rng)
    charges = rng.permutation(np.resize([1.0, -1.0], len(atoms)))
    monkeypatch.setattr(ewald, "MAX_DIRECT_TERMS", np.inf)
    exact = coulomb(atoms, charges, 1e-10)
    monkeypatch.setattr(ewald, "MAX_DIRECT_TERMS", 0)
    for found, expected, margin in zip(coulomb(atoms, charges, tolerance, first_order), exact, (2, 2, 5), strict=True):
        assert np.linalg.norm(found - expected) < margin * tolerance * np.linalg.norm(expected)


def test_limits():
    with pytest.raises(FFEngineError, match="charged slab"):
        coulomb(Atoms("Na", cell=[5, 5, 0], pbc=(1, 1, 0)), [1])
    with pytest.raises(FFEngineError, match="Ewald mesh would have"):
        coulomb(Atoms("Na", cell=[5000] * 3, pbc=True), [1])
