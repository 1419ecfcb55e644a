"""BAMBOO against the recorded outputs of upstream, which are in kcal/mol, Å and debye."""

import itertools
import json

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk
from ase.neighborlist import neighbor_list
from ase.stress import full_3x3_to_voigt_6_stress
from scipy.special import erfc

import xnn_ml
from ffengine import Batch, FFEngineError
from ffengine.core.ewald import Ewald
from tests.support import shared
from tests.xnn_ml.support import as_arrays, deviation, rattled, small
from xnn_ml.layers import electrostatics

KCAL, COULOMB, DEBYE = units.kcal / units.mol, 332.06349451357806, 0.20819427381112157
MOLECULAR = [
    *itertools.product(["main", "deep", "pretrained"], ["batch", "spread"]),
    ("main", "cluster7"), ("main", "li_ec_cation"), ("pretrained", "li_ec_cation"),
]  # fmt: skip
PERIODIC = [(variant, "periodic") for variant in ("main", "deep", "pretrained")]


def recorded(variant, case):
    folder = shared("golden/bamboo")
    entry, prefix = json.loads((folder / "config.json").read_text())["variants"][variant], f"{variant}/{case}/"
    with np.load(folder / entry["cases_file"]) as cases, np.load(folder / entry["weights"]) as weights:
        return dict(weights), entry["hyper"], {k.removeprefix(prefix): cases[k] for k in cases if k.startswith(prefix)}


def golden(variant, case, **options):
    """The model in float64, the structures and the recorded tensors."""
    weights, hyper, data = recorded(variant, case)
    structures = [
        Atoms(
            data["Z"][data["batch"] == k], data["pos"][data["batch"] == k], cell=cell, pbc=pbc, info={"total_charge": q}
        )
        for k, (cell, pbc, q) in enumerate(zip(data["cell"], data["pbc"], data["total_charge"], strict=True))
    ]
    return xnn_ml.from_upstream("bamboo", weights, hyper | options).double(), structures, data


def blocks_of(model, structures, data):
    """Our counterpart of each recorded intermediate tensor, and of the inputs and outputs of the layers."""
    batch, seen = Batch.from_atoms(structures), {}
    graph = model.graph(batch)
    for name, module in model.named_modules():
        module.register_forward_hook(lambda _, given, result, name=name: seen.update({name: (given, result)}))
    model(batch)
    envelope, basis = model.radial_basis(torch.tensor(np.linalg.norm(data["edge_vec"], axis=1)))
    x0, _, (by_pair, _, directions), _ = seen["layers.0"][0]
    vectors = directions * graph.lengths[graph.pair, None]
    centres = graph.node_of_atom.argsort()[graph.centre]
    distances = torch.cdist(
        torch.tensor(np.c_[data["edge_index"][0], data["edge_vec"]]), torch.column_stack([centres, vectors])
    )
    assert distances.shape[0] == distances.shape[1]
    edge = distances.argmin(1)  # ours for each of upstream's
    blocks = {
        "envelope": envelope,
        "rbf": basis,
        "edge_vec": vectors[edge],
        "x0": graph.by_atom(x0),
        "edge_feat": by_pair[graph.pair[edge]].mT.flatten(1),
        "x_final": seen["energy_mlp"][0][0],
        "atom_energy_nn": seen["energy_mlp"][1][:, 0],
        "charge_raw": seen["charge_mlp"][1][:, 0],
        "chi_raw": seen["electronegativity_mlp"][1][data["Z"], 0],
        "hardness_raw": seen["hardness_mlp"][1][data["Z"], 0],
    }
    for layer in range(len(model.layers)):
        changes = zip(("dx", "dV"), seen[f"layers.{layer}"][1], strict=True)
        blocks |= {f"layer{layer}_{name}": graph.by_atom(x) for name, x in changes if x is not None}
    return blocks


@pytest.mark.parametrize(("variant", "case"), [pair for pair in MOLECULAR + PERIODIC if pair[0] != "pretrained"])
def test_every_block(variant, case):
    model, structures, data = golden(variant, case)
    blocks = blocks_of(model, structures, data)
    assert {name for name in data if name.startswith("layer")} <= set(blocks)
    assert variant == "deep" or set(blocks) <= set(data)  # fewer were recorded of that one
    assert max(deviation(blocks[name], data[name]) for name in blocks if name in data) < 1e-12


@pytest.mark.parametrize(("variant", "case"), MOLECULAR)
def test_molecules(variant, case):
    model, structures, data = golden(variant, case)
    for atoms in structures:
        atoms.cell = np.eye(3)  # a unit volume makes the stress minus the virial
    out = model.evaluate(structures, stress=True)
    pairs = [
        (out["energy"] / KCAL, data["energy"]),
        (out["energy_nn"] / KCAL, data["energy_nn"]),
        (out["terms"]["energy_elec"] / KCAL, data["energy_coul"] + data["energy_electroneg"]),
        (out["forces"] / KCAL, data["forces_autograd"]),
        (out["stress"] / KCAL, -full_3x3_to_voigt_6_stress(data["virial_autograd"])),
        (out["charges"], data["charges"]),
        (out["dipole"] / DEBYE, data["dipole"]),
    ]
    assert max(deviation(*pair) for pair in pairs) < 1e-12


@pytest.mark.parametrize(("variant", "case"), MOLECULAR + PERIODIC)
def test_dispersion(variant, case):
    (plain, structures, data), model = golden(variant, case), golden(variant, case, dispersion=True)[0]
    without, out = plain.evaluate(structures), model.evaluate(structures)
    assert "energy_disp" not in without["terms"]
    assert deviation(out["terms"]["energy_disp"] / KCAL, data["energy_disp"]) < 1e-12
    assert deviation((out["forces"] - without["forces"]) / KCAL, data["forces_disp"]) < 1e-12


def textbook_ewald(atoms, charges, alpha=0.45, reach=14.0, most=14):
    """In e²/Å, for a neutral cell."""
    i, j, r = neighbor_list("ijd", atoms, reach)
    waves = np.array([n for n in itertools.product(range(-most, most + 1), repeat=3) if any(n)])
    waves = 2 * np.pi * waves @ atoms.cell.reciprocal()
    squares, factors = (waves**2).sum(1), np.abs(np.exp(1j * waves @ atoms.positions.T) @ charges) ** 2
    reciprocal = 2 * np.pi / atoms.cell.volume * (np.exp(-squares / (4 * alpha**2)) / squares) @ factors
    return (
        (charges[i] * charges[j]) @ (erfc(alpha * r) / r) / 2 + reciprocal - alpha / np.sqrt(np.pi) * charges @ charges
    )


@pytest.mark.parametrize(("variant", "case"), PERIODIC)
def test_crystals(variant, case):
    """The recorded Coulomb energy lacks the reciprocal part, so the whole sum is checked against another."""
    model, (atoms,), data = golden(variant, case)
    out, charges = model.evaluate(atoms), data["charges"]
    assert deviation(out["energy_nn"] / KCAL, data["energy_nn"]) < 1e-12
    assert deviation(out["charges"], charges) < 1e-12
    (i, j, r), beta, rho = (
        neighbor_list("ijd", atoms, 8.0),
        model.config.coul_damping_beta,
        model.config.coul_damping_r0,
    )
    damping = (charges[i] * charges[j]) @ (1 / (rho * (1 + np.logaddexp(0, beta * (r / rho - 1)) / beta)) - 1 / r) / 2
    expected = COULOMB * (textbook_ewald(atoms, charges) + damping) + data["energy_electroneg"]
    assert deviation(out["energy_elec"] / KCAL, expected) < 1e-5
    converged = golden(variant, case, ewald_tolerance=1e-12)[0].evaluate(atoms)
    assert deviation(converged["energy_elec"] / KCAL, expected) < 1e-8


def test_madelung_constant_in_a_batch_with_a_molecule():
    batch = Batch.from_atoms([bulk("NaCl", "rocksalt", 2.0), Atoms("NaCl", [[0, 0, 0], [0, 0, 2]])])
    charges = torch.tensor([1.0, -1.0, 1.0, -1.0], dtype=torch.float64)
    energies = electrostatics.coulomb_sum(batch, charges, torch.reciprocal, Ewald(5.0, 1e-10))
    assert batch.sum_by_structure(energies).tolist() == pytest.approx([-1.747564594633, -0.5], abs=1e-8)


@pytest.mark.parametrize("variant", ["main", "deep", "pretrained"])
def test_weights_come_back_unchanged(variant):
    weights, hyper, _ = recorded(variant, "batch")
    model = xnn_ml.from_upstream("bamboo", weights, hyper)
    assert model.dtype == (torch.float32 if variant == "pretrained" else torch.float64)
    assert model.upstream_hyper() == hyper
    np.testing.assert_equal(as_arrays(model.to_upstream()), weights)


def test_a_new_model_has_upstreams_tensors():
    weights, hyper, _ = recorded("deep", "batch")
    given = xnn_ml.BAMBOO(["H"], **hyper).to_upstream()
    assert {name: x.shape for name, x in given.items()} == {name: x.shape for name, x in weights.items()}


def test_limits(monkeypatch):
    with pytest.raises(FFEngineError, match="dispersion needs the C6 tables"):
        small("BAMBOO", dispersion=True).evaluate(rattled("H2O"))
    monkeypatch.setattr(electrostatics, "MAX_UNCUT_ATOMS", 4)
    with pytest.raises(FFEngineError, match=r"frame 1 has 5 atoms .* periodic cell"):
        small("BAMBOO").evaluate([rattled("H2O"), rattled("CH4")])
