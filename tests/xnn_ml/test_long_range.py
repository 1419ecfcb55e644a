"""D3, PhysNet in a cell, and the physics of latent Ewald summation."""

import copy

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk
from scipy.special import erf

import ffengine
import xnn_ml
from ffengine import Batch, FFEngineError, FFEngineWarning
from tests.support import peer_module
from tests.xnn_ml.support import SMALL, as_arrays, crystal, deviation, frames, labelled, rattled, small
from xnn_ml.layers.latent_sums import EwaldSettings, latent_energy

COULOMB = units.Hartree * units.Bohr


def dftd3(atoms, **parameters):
    atoms = atoms.copy()
    atoms.calc = peer_module("dftd3.ase").DFTD3(damping="d3bj", **parameters)
    return atoms


@pytest.mark.parametrize("functional", ["pbe", "b3lyp"])
def test_d3_against_dftd3(functional):
    salt = bulk("NaCl", "rocksalt", 5.6)
    salt.rattle(0.1)
    heavy = Atoms("UF2Au", [[0, 0, 0], [2, 0, 0], [0, 2.1, 0], [0.3, 0.2, 2.9]])
    structures, model = [salt, rattled("CH3SH"), heavy, Atoms("Ar"), crystal()], ffengine.load(f"d3-{functional}")
    out, expected = model.evaluate(structures), [dftd3(atoms, method=functional) for atoms in structures]
    assert deviation(out["energy"], [atoms.get_potential_energy() for atoms in expected]) < 1e-8
    assert deviation(out["forces"], np.concatenate([atoms.get_forces() for atoms in expected])) < 1e-8
    assert deviation(model.evaluate(salt, stress=True)["stress"][0], expected[0].get_stress()) < 1e-8


def test_d3_adds_to_a_model_and_is_saved(tmp_path):
    network, d3, atoms = small("SchNet"), xnn_ml.D3(s8=1.2, a1=0.4, a2=5.0), rattled("C2H6")
    (network + d3).save(tmp_path / "sum.safetensors")
    expected = dftd3(atoms, params_tweaks={"s8": 1.2, "a1": 0.4, "a2": 5.0, "s9": 0.0}).get_potential_energy()
    total = ffengine.load(tmp_path / "sum.safetensors").evaluate(atoms)["energy"]
    assert deviation(total, network.evaluate(atoms)["energy"] + expected) < 1e-8
    with pytest.raises(FFEngineError, match="D3 has no parameters to fit"):
        ffengine.fit(d3, labelled(3))


def test_physnet_in_a_large_box_is_the_molecule():
    model, molecule, ion = small("PhysNet", lr_cut=None), rattled("CH4"), rattled("OH")
    boxed, ion.info["total_charge"] = molecule.copy(), -1
    boxed.cell, boxed.pbc = [[0, 25, 25], [25, 0, 25], [25, 25, 0]], True
    out = model.evaluate([molecule, boxed, ion])
    assert abs(out["terms"]["energy_elec"][0]) > 1e-3 and abs(out["energy"][0] - out["energy"][1]) < 1e-6
    assert deviation(out["forces"][:5], out["forces"][5:10]) < 1e-6
    assert deviation(out["energy"][2:], model.evaluate(ion)["energy"]) < 1e-12
    assert out["charges"][10:].sum() == pytest.approx(-1, abs=1e-12)


def test_physnet_takes_tensorflow_names():
    weights, hyper = small("PhysNet").float().to_upstream(), small("PhysNet").upstream_hyper()
    named = {f"{name.replace('neural_network', 'scope')}:0": x for name, x in weights.items()}
    returned = xnn_ml.from_upstream("physnet", named, hyper).to_upstream()
    assert returned.keys() == named.keys() and all(type(x) is np.ndarray for x in returned.values())


def energy_of(atoms, charges, **settings):
    charges = torch.tensor(charges, dtype=torch.float64).reshape(len(atoms), -1)
    return latent_energy(Batch.from_atoms([atoms]), charges, EwaldSettings(sigma=1, **settings)).sum().item()


def test_madelung_constants():
    """The primitive fcc cell has a zero diagonal; a net charge has a background; channels add."""
    salt, mirrored = bulk("NaCl", "rocksalt", 20.0), bulk("NaCl", "rocksalt", 20.0)
    mirrored.cell = salt.cell[[1, 0, 2]]
    for atoms in (salt, mirrored):
        assert energy_of(atoms, [[1, 2], [-1, -2]]) == pytest.approx(-5 * 1.747564595 * COULOMB / 10, rel=1e-5)
    wigner = -2.837297479 / 2 * COULOMB / 12
    assert energy_of(Atoms("H", cell=[12] * 3, pbc=True), [1]) == pytest.approx(wigner, rel=1e-5)


def test_a_molecule_is_known_by_its_flags():
    pair = Atoms("H2", [[0, 0, 0], [0, 0, 1.5]], cell=[4, 4, 4])
    expected = -COULOMB * erf(1.5 / 2**0.5) / 1.5
    assert energy_of(pair, [1, -1]) == pytest.approx(expected, rel=1e-12)
    own = 2 * COULOMB / (2 * np.pi) ** 0.5
    assert energy_of(pair, [1, -1], remove_self_interaction=False) == pytest.approx(expected + own, rel=1e-12)


@pytest.mark.parametrize("name", SMALL)
def test_latent_ewald_on_every_network(name, tmp_path):
    network = small(name).float()
    network.offsets[1] = -13.6
    model, structures = xnn_ml.LatentEwald(network), [rattled("CH3CONH2"), rattled("H2O")]
    model.save(tmp_path / "les.safetensors")
    out = ffengine.load(tmp_path / "les.safetensors").evaluate(structures)
    assert deviation(out["energy"] - out["energy_lr"], network.evaluate(structures)["energy"]) < 1e-12
    alone = model.evaluate(structures[1][[2, 0, 1]])["latent_charges"]
    assert deviation(alone, out["latent_charges"][[-1, -3, -2]]) < 1e-6 and abs(alone[0] - alone[2]) > 1e-7


def test_charge_is_conserved_when_the_data_states_it():
    data, options = labelled(6), {"neural": {"architecture": SMALL["SchNet"]}, "progress": False}
    neutral = ffengine.fit(ffengine.load("les-schnet"), data, max_steps=0, **options).model
    data[0].info["total_charge"] = 1
    with pytest.warns(FFEngineWarning, match="does not see total charges"):
        assert "charges" not in neutral.evaluate(data[0])
    model = ffengine.fit(ffengine.load("les-schnet"), data, max_steps=1, **options).model
    assert model.evaluate(data[0])["charges"].sum() == pytest.approx(1, abs=1e-12)
    with pytest.raises(FFEngineError, match="upstream cannot run this"):
        model.to_upstream()


def test_born_charges_are_the_slope_of_the_dipole():
    model, atoms = xnn_ml.LatentEwald(small("SchNet"), conserve_charge=True), rattled("H2O")
    ahead, behind, slab = atoms.copy(), atoms.copy(), atoms.copy()
    ahead.positions[1, 2], behind.positions[1, 2] = atoms.positions[1, 2] + np.array([1e-5, -1e-5])
    slab.cell, slab.pbc = [3000, 3000, 0], [True, True, False]
    born, dipoles = model.born_charges([atoms, slab]), model.evaluate([ahead, behind])["dipole"]
    assert deviation(born[1, :, 2], (dipoles[0] - dipoles[1]) / 2e-5) < 1e-8
    assert deviation(born[3:], born[:3]) < 1e-5


@pytest.mark.parametrize("flavour", ["cace", "les"])
def test_a_model_of_an_upstream_flavour_goes_there_and_back(flavour):
    model = xnn_ml.LatentEwald(small("CACE"), ewald={"flavour": flavour}, charge_head={"n_out": 2})
    returned = xnn_ml.from_upstream("les", as_arrays(model.to_upstream()), model.upstream_hyper())
    assert deviation(returned.evaluate(frames())["forces"], model.evaluate(frames())["forces"]) < 1e-13
    loss = copy.deepcopy(model).requires_grad_().evaluate(crystal())["forces"].square().sum()
    loss.backward()
    assert loss > 0
