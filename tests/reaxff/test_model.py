import contextlib

import ase.build
import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import ffengine
from ffengine import FFEngineError, FFEngineWarning
from ffengine.core import pair_sums
from ffengine.core.fusion import eager
from tests.structures import rattled, wet_crystal


def set_value(model, table, key, column, value):
    loaded = model.loaded[table]
    model.tables[table][loaded.keys.index(key), loaded.columns.index(column)] = value


def force_loss_gradient(model, atoms):
    out = model.requires_grad_(True).evaluate(atoms)
    gradients = torch.autograd.grad(out["forces"].square().sum(), list(model.parameters()), materialize_grads=True)
    return out["forces"].detach().numpy(), torch.cat([gradient.flatten() for gradient in gradients]).numpy()


def straight(name):
    if name == "O-H...O":
        return Atoms("OHOH3", [[0, 0, 0], [0, 0, 0.97], [0, 0, 2.8], [0.9, 0, -0.3], [0, 0.8, 3.4], [0, -0.8, 3.4]])
    return ase.build.molecule({"acetylene": "C2H2", "propyne": "C3H4_C3v", "allene": "C3H4_D2d"}[name])


@pytest.mark.parametrize("route", [contextlib.nullcontext, eager])
@pytest.mark.parametrize("name", ["acetylene", "propyne", "allene", "O-H...O"])
def test_straight_molecules_have_forces_and_gradients_that_turn_with_them(cho, name, route):
    atoms = straight(name)
    with route():
        forces, gradient = force_loss_gradient(cho, atoms)
        assert np.abs(forces).max() < 20
        assert np.abs(gradient).max() < 1e5
        for seed in range(3):
            rotation, turned = Rotation.random(random_state=seed).as_matrix(), atoms.copy()
            turned.positions = (atoms.positions @ rotation.T + seed).round(8)  # as a file would hold them
            turned_forces, turned_gradient = force_loss_gradient(cho, turned)
            assert_allclose(turned_forces, forces @ rotation.T, atol=1e-4)
            assert_allclose(turned_gradient, gradient, rtol=1e-3, atol=1e-2)


def test_angle_of_zero_degrees_is_finite(cho):
    forces, gradient = force_loss_gradient(cho, Atoms("CHH", [[0, 0, 0], [0, 0, 1.0], [0, 0, 1.6]]))
    assert np.isfinite(gradient).all()
    assert_allclose(forces[:, :2], 0, atol=1e-12)


def test_lone_atoms_keep_their_atomic_terms(cho):
    apart = Atoms("C2", [[0, 0, 0], [50, 0, 0]])
    lone, pair = cho.evaluate(Atoms("C")), cho.evaluate(apart)
    assert lone["energy"].item() < -1e-4
    assert pair["energy"].item() == pytest.approx(2 * lone["energy"].item(), abs=1e-10)
    assert not pair["forces"].any()
    assert not force_loss_gradient(cho, apart)[1].any()


def test_slab_and_wire_without_open_vectors(cho):
    for atoms in (rattled(ase.build.graphene() * (2, 1, 1)), ase.build.nanotube(4, 0)):
        padded = atoms.copy()
        padded.center(vacuum=12, axis=tuple(np.flatnonzero(~atoms.pbc)))
        periodic = padded.copy()
        periodic.pbc = True
        assert_allclose(cho.evaluate(atoms)["forces"], cho.evaluate(periodic)["forces"], atol=1e-6)
        assert_allclose(*(cho.evaluate(x, stress=True)["stress"] for x in (padded, periodic)), atol=1e-8)
        with pytest.raises(FFEngineError, match="frame 0 has no volume"):
            cho.evaluate(atoms, stress=True)


def test_dummy_cell_does_not_wrap_a_molecule(cho):
    atoms = rattled("CH3COOH")
    boxed = atoms.copy()
    boxed.cell = [1, 1, 1]
    assert cho.evaluate(boxed)["energy"] == cho.evaluate(atoms)["energy"]


def test_charges_solve_the_equilibration_equations_at_each_total(cho):
    frames = [rattled(name) for name in ("H2O", "OH", "CH3COOH")]
    frames[0].info["total_charge"], frames[1].info["charge"] = 1, -1
    table = cho.loaded["atoms"]
    expected = []
    for atoms, total in zip(frames, [1, -1, 0], strict=True):
        rows = [table.keys.index((symbol,)) for symbol in atoms.symbols]
        chi, eta, gamma = (table.column(name)[rows] for name in ("chi", "eta", "gamma"))
        r = atoms.get_all_distances()
        taper = np.polyval([20, -70, 84, -35, 0, 0, 0, 1], r / 10)
        system = np.ones((len(atoms) + 1,) * 2)
        system[:-1, :-1] = 14.4 * taper / np.cbrt(r**3 + np.outer(gamma, gamma) ** -1.5)
        np.fill_diagonal(system, [*(2 * eta), 0])
        expected += list(np.linalg.solve(system, [*-chi, total])[:-1])
    assert_allclose(cho.evaluate(frames)["charges"], expected, atol=2e-7)
    assert_allclose(cho.requires_grad_(True).evaluate(frames)["charges"].detach(), expected, atol=1e-10)


def test_initial_charges_that_disagree_with_the_total_draw_a_warning(cho):
    atoms = ase.build.molecule("OH")
    atoms.set_initial_charges([-1, 0])
    with pytest.warns(FFEngineWarning, match="initial charges sum to -1"):
        cho.evaluate(atoms)


@pytest.mark.parametrize("differentiable", [False, True])
def test_indefinite_charge_problem_stops(cho, differentiable):
    set_value(cho, "atoms", ("H",), "eta", 4.0)
    with pytest.raises(FFEngineError, match=r"frame 1: charge equilibration has no minimum.*eta"):
        cho.requires_grad_(differentiable).evaluate([Atoms("O"), ase.build.molecule("H2")])


def test_sparse_and_dense_solvers_give_the_same_gradients(cho, monkeypatch):
    dense = force_loss_gradient(cho, wet_crystal())
    monkeypatch.setattr(pair_sums, "LARGEST_DENSE", 0)
    for ours, expected in zip(force_loss_gradient(cho, wet_crystal()), dense, strict=True):
        assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("charge_response", [True, False])
def test_tables_match_the_formula(charge_response):
    model = ffengine.load("CHOV_VOH_2008", charge_response=charge_response)
    frames = [wet_crystal(), Atoms("VOH", [[0, 0, 0], [1.6, 0, 0], [2.1, 0.8, 0]])]
    frames += [Atoms("CO", [[0, 0, 0], [r, 0, 0]]) for r in np.linspace(0.6, 10, 57)]
    tabulated, direct = model.evaluate(frames), model.requires_grad_(True).evaluate(frames)
    for name in ("energy", "forces", "charges"):
        assert_allclose(tabulated[name], direct[name].detach(), rtol=0, atol=1e-6)


def test_long_lists_are_evaluated_in_pieces(cho, monkeypatch):
    frames = [rattled("CH3OH", seed=seed) for seed in range(5)]
    whole = cho.evaluate(frames)
    monkeypatch.setattr(cho, "atoms_per_batch", 13)
    pieces = cho.evaluate(frames)
    assert sorted(pieces["bonds"].tolist()) == sorted(whole["bonds"].tolist())
    assert_allclose(pieces["forces"], whole["forces"], atol=1e-6)


def test_bond_orders_of_ethene(cho):
    out = cho.evaluate(ase.build.molecule("C2H4"))
    strong = {
        tuple(bond): order for bond, order in zip(out["bonds"].tolist(), out["bond_orders"], strict=True) if order > 0.3
    }
    assert strong.pop((0, 1)) > 1.5
    assert sorted(strong) == [(0, 2), (0, 3), (1, 4), (1, 5)]


def test_calculator_notices_new_charge_elements_and_parameters(cho):
    atoms = rattled("H2O")
    atoms.calc = cho.calculator()
    seen = {atoms.get_potential_energy()}
    for change in (
        lambda: atoms.info.update(charge=1),
        lambda: atoms.set_chemical_symbols("CHH"),
        lambda: set_value(cho, "atoms", ("C",), "p_ovun5", 2.0),
    ):
        change()
        seen.add(atoms.get_potential_energy())
        assert atoms.get_potential_energy() == pytest.approx(cho.evaluate(atoms)["energy"].item(), abs=1e-7)
    assert len(seen) == 4
    assert atoms.get_potential_energies().sum() == pytest.approx(atoms.get_potential_energy())
    assert atoms.get_charges().sum() == pytest.approx(1)


def test_dynamics_conserves_energy(cho):
    atoms = wet_crystal()
    atoms.calc = cho.calculator()
    dynamics = VelocityVerlet(atoms, 0.1 * units.fs)
    totals = [atoms.get_total_energy() for _ in dynamics.irun(300)]
    assert np.ptp(totals) < 0.02 * atoms.get_kinetic_energy()


def test_missing_elements_and_pairs_are_named(cho):
    with pytest.raises(
        FFEngineError, match=r"frame 0, atom 0: .*CHO_cho_2008 has no parameters for N; it covers C, H, O"
    ):
        cho.evaluate(ase.build.molecule("NH3"))
    model = ffengine.load("CHNOFSClNiPt_FC_2013")
    rows = {frozenset(key) for key in model.loaded["bonds"].keys}
    a, b = next((a, b) for a in model.elements for b in model.elements if a != b and frozenset((a, b)) not in rows)
    assert model.evaluate([Atoms(a), Atoms(b)])["energy"].isfinite().all()
    with pytest.raises(FFEngineError, match=f"no bond parameters for the pair ({a}-{b}|{b}-{a})"):
        model.evaluate(Atoms([a, b], [[0, 0, 0], [2, 0, 0]]))


def test_mixed_van_der_waals_forms_are_reported_by_name():
    with pytest.warns(FFEngineWarning, match="mixes van der Waals forms: that of Si differs"):
        ffengine.load("CHLiOFSi_Yun_2017").evaluate(ase.build.molecule("SiH4"))


def test_field_without_charges():
    model, atoms = ffengine.load("CH_2018"), rattled("CH4")
    out = model.evaluate(atoms)
    assert not out["charges"].any()
    assert out["terms"]["coulomb"] == 0
    atoms.info["charge"] = 1
    with pytest.raises(FFEngineError, match="without charges"):
        model.evaluate(atoms)


def test_float32_does_not_round_the_library(cho):
    assert torch.equal(ffengine.load("CHO_cho_2008", dtype="float32").tables["bonds"], cho.tables["bonds"])


def test_non_finite_parameter_is_not_exported(cho):
    set_value(cho, "atoms", ("O",), "chi", np.nan)
    with pytest.raises(FFEngineError, match="atoms O: chi is not finite"):
        cho.export_library()
