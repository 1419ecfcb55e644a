"""The OPLS energy."""

import copy
import pickle

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.optimize import BFGS
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import ffengine
from ffengine import FFEngineError
from ffengine.core.fusion import eager
from ffengine.opls import OPLS, nonbonded
from ffengine.opls.formulas import Formula
from tests import contract
from tests.opls import samples
from tests.opls.samples import CAFFEINE, KCAL, PF6, conformer, energy, liquid, model


class TestContract(contract.PotentialContract):
    @pytest.fixture
    def model(self):
        return samples.model()

    @pytest.fixture
    def molecule(self):
        return conformer("NC(=O)CC(=S)C", noise=0.06)

    @pytest.fixture
    def crystal(self):
        """Far smaller than the cutoff: each molecule meets its own images."""
        atoms = conformer("NC=O") + contract.moved(conformer("CO"), [0.3, 0.2, 3.9])
        atoms.cell, atoms.pbc = [[5.3, 0, 0], [0.6, 5.1, 0], [0.3, -0.4, 7.6]], True
        atoms.wrap()
        return atoms

    def test_supercell_against_cell(self, model, crystal):
        super().test_supercell_against_cell(OPLS(model.library, ewald_tolerance=1e-8), crystal)


def test_terms_of_butane_by_hand():
    atoms = conformer("CCCC", noise=0.05)
    terms = {name: value.item() / KCAL for name, value in model().evaluate(atoms)["terms"].items()}
    distances = atoms.get_all_distances()
    bonded = (distances < 1.75) & np.add.outer(atoms.numbers == 6, atoms.numbers == 6) & (distances > 0)
    bond = torsion = 0.0
    for j, k in np.argwhere(np.triu(bonded)):
        rest, stiffness = (1.529, 268) if k < 4 else (1.09, 340)
        bond += stiffness * (distances[j, k] - rest) ** 2
        for i in set(np.flatnonzero(bonded[j])) - {k}:
            for m in set(np.flatnonzero(bonded[k])) - {j}:
                phi, (v1, v2, v3) = (
                    np.radians(atoms.get_dihedral(i, j, k, m)),
                    (1.3, -0.05, 0.2) if max(i, m) < 4 else (0, 0, 0.3),
                )
                torsion += (v1 * (1 + np.cos(phi)) + v2 * (1 - np.cos(2 * phi)) + v3 * (1 + np.cos(3 * phi))) / 2
    assert_allclose([terms["bond"], terms["torsion"]], [bond, torsion], rtol=1e-10)


@pytest.mark.parametrize(("name", "gauche"), [("oplsaa-1996", 1.04), ("oplsaa", 0.8)])
def test_gauche_butane(name, gauche):
    """1.04 kcal/mol in the paper of 1996; the later torsions lower it."""
    atoms, energies = conformer("CCCC", bonds=True), []
    for angle in (180, 65):
        atoms.set_dihedral(0, 1, 2, 3, angle, indices=[3, 9, 10, 11, 12, 13])
        atoms.calc = model(name).calculator()
        BFGS(atoms, logfile=None).run(fmax=0.003)
        energies.append(atoms.get_potential_energy() / KCAL)
    assert energies[1] - energies[0] == pytest.approx(gauche, abs=0.05)


@pytest.mark.parametrize("smiles", ["CC(C)=O", "NC=O", "NC(N)=S", "CC(=O)N(C)C", "[O-][N+](=O)[O-]", "c1ccccc1"])
def test_impropers_do_not_depend_on_atom_order(smiles):
    atoms = conformer(smiles, noise=0.08)
    frames = [atoms[np.random.default_rng(seed).permutation(len(atoms))] for seed in range(6)]
    out = model().evaluate(frames)
    assert out["terms"]["improper"][0] > 1e-5
    assert_allclose(out["energy"], out["energy"][0].item(), rtol=0, atol=1e-10)


@pytest.mark.parametrize("rotation", [Rotation.identity(), Rotation.random(random_state=0)], ids=["axis", "turned"])
def test_straight_molecules(rotation):
    ring = [(1.03 * np.cos(a), 1.03 * np.sin(a), -1.85) for a in np.radians([0, 120, 240])]
    upright = Atoms("CCCHHHH", [(0, 0, -1.47), (0, 0, 0), (0, 0, 1.2), (0, 0, 2.27), *ring])
    atoms = Atoms(upright.numbers, rotation.apply(upright.positions))
    trained = copy.deepcopy(model()).requires_grad_(True)
    forces = trained.evaluate(atoms)["forces"]
    assert_allclose(forces.detach(), rotation.apply(model().evaluate(upright)["forces"].numpy()), atol=1e-8)
    gradients = torch.autograd.grad(forces.square().sum(), list(trained.parameters()), materialize_grads=True)
    assert max(gradient.abs().max() for gradient in gradients if gradient.numel()) < 1e3
    contract.PotentialContract().test_second_derivatives(model(), atoms)


def test_pf6_is_octahedral_and_as_stiff_as_published():
    """CL&P's k is 1165 kJ/mol/rad² in k/2 (θ − θ0)². Bending one F towards another changes three angles."""
    atoms = conformer(PF6, noise=0)
    bent = atoms.copy()
    bent.positions[1] = 1.6 * np.array([np.cos(0.01), np.sin(0.01), 0])
    assert np.diff(energy(model(), [atoms, bent]))[0] / KCAL * 4.184 == pytest.approx(3 * 1165 / 2 * 1e-4, rel=0.01)


@pytest.mark.parametrize("text", ["__import__('os')", "K.real", "K*Phi", "cos(Theta, 2)", "[K]", "K+" * 300 + "K"])
def test_formulas_are_parsed_not_run(text):
    with pytest.raises(FFEngineError, match="cannot read the formula"):
        Formula(text, "tabulated_angle")


def test_one_batch_of_unlike_molecules_and_ions():
    frames = [conformer(smiles) for smiles in ("[Li+]", CAFFEINE, PF6, "O", "CC(=O)[O-]")] + [liquid(["O"], 2, 3.3)]
    together = model().evaluate(frames)
    assert together["energy"][0] == 0
    assert_allclose(together["energy"], np.concatenate([energy(model(), atoms) for atoms in frames]), atol=1e-9)
    with eager():
        assert_allclose(model().evaluate(frames)["forces"], together["forces"], atol=1e-9)


def test_molecules_have_no_cutoff_and_ignore_a_dummy_cell():
    pair = Atoms("NaCl", [(0, 0, 0), (60, 0, 0)], cell=[5, 5, 5])
    assert energy(model(), pair)[0] == pytest.approx(-14.39964 / 60, rel=1e-5)


def test_many_pairs_are_summed_in_blocks(monkeypatch):
    cluster = liquid(["O", "CO"], 3, 4.2)
    cluster.positions += model().system(cluster).boxed(0).atoms.positions - cluster.positions
    cluster.pbc = False
    whole = model().evaluate(cluster)
    monkeypatch.setattr(nonbonded, "PAIRS_PER_BLOCK", 700)
    for name in ("energy", "forces"):
        assert_allclose(model().evaluate(cluster)[name], whole[name], atol=1e-10)


def test_a_periodic_ion_pair_has_no_step_at_the_cutoff():
    frames = [Atoms("NaCl", [(0, 0, 0), (10 + gap, 0, 0)], cell=[30] * 3, pbc=True) for gap in (-1e-6, 1e-6)]
    assert abs(np.diff(energy(model(), frames))[0]) < 1e-4


def test_a_slab_or_wire_needs_no_cell_vector_on_open_axes():
    for pbc in ([True, True, False], [False, False, True]):
        atoms = conformer("CO")
        atoms.cell, atoms.pbc = np.diag(pbc) * 4.5, pbc
        contract.PotentialContract().test_forces_are_the_gradient(model(), atoms)
        doubled = atoms.repeat([1 + periodic for periodic in pbc])
        assert energy(model(), doubled) / len(doubled) == pytest.approx(energy(model(), atoms) / len(atoms), abs=2e-5)
        with pytest.raises(FFEngineError, match="no volume"):
            model().evaluate(atoms, stress=True)


def test_compiled_and_torch_routes_agree_in_a_liquid():
    box = liquid(["O", "CO"], 5, 4.1)
    plain, quick = (
        copy.deepcopy(model()).requires_grad_(True).evaluate(box, stress=True),
        model().evaluate(box, stress=True),
    )
    for name in ("energy", "forces", "stress", "node_energy"):
        assert_allclose(quick[name], plain[name].detach(), rtol=0, atol=1e-5)


def test_a_frame_in_another_order_than_its_smiles_is_caught():
    atoms = conformer("CCO", bonds=True)
    atoms.positions[[3, 8]] = atoms.positions[[8, 3]]
    with pytest.raises(FFEngineError, match=r"frame 1, atoms . and . are bonded, but .* order of the map numbers"):
        model().evaluate([conformer("O"), atoms])


def test_coincident_atoms_are_refused_when_the_bonds_are_given():
    geminal, pair = conformer("CCO", bonds=True), Atoms("NaCl", info={"mapped_smiles": "[Na+:1].[Cl-:2]"})
    geminal.positions[3] = geminal.positions[4]
    for atoms in (geminal, pair):
        with pytest.raises(FFEngineError, match="are at the same place"):
            model().evaluate(atoms)


def test_a_molecule_bonded_to_its_image_is_refused():
    sites = [(0, 0, 0), (1.27, 0.85, 0), (0, -0.63, 0.88), (0, -0.63, -0.88), (1.27, 1.48, 0.88), (1.27, 1.48, -0.88)]
    chain = Atoms("C2H4", sites, cell=[2.54, 9, 9], pbc=True).repeat((3, 1, 1))
    with pytest.raises(FFEngineError, match="joins a molecule to its image"):
        model().evaluate(chain)


def test_calculator_follows_wrapping_and_isomers():
    box = liquid(["O"], 2, 3.3)
    box.calc = model().calculator()
    before = box.get_potential_energy()
    box.translate([1.1, 2.0, 0.7])
    box.wrap()
    assert box.get_potential_energy() == pytest.approx(before, abs=1e-7)
    calculator = model().calculator()
    for smiles in ("CCCO", "CC(C)O"):
        assert calculator.get_potential_energy(conformer(smiles)) == pytest.approx(
            energy(model(), conformer(smiles))[0]
        )


@pytest.mark.parametrize(
    ("name", "length", "angle", "charge"), [("spce", 1.0, 109.47, 0.4238), ("tip3p", 0.9572, 104.52, 0.417)]
)
def test_rigid_water(name, length, angle, charge):
    rigid, water = model(f"oplsaa-{name}"), conformer("O")
    assert energy(rigid, water)[0] == 0
    assert rigid.evaluate(water)["charges"][1] == pytest.approx(charge)
    water.set_constraint(rigid.constraints(water))
    water.set_positions(water.positions)
    assert_allclose([water.get_distance(0, 1), water.get_angle(1, 0, 2)], [length, angle], atol=1e-6)


def test_options_strict_and_pickling():
    strict = pickle.loads(pickle.dumps(ffengine.load(model().library, strict=True)))
    assert energy(strict, conformer("CCO")) == energy(model(), conformer("CCO"))
    with pytest.raises(FFEngineError, match="frame 0: oplsaa does not cover ClCCl"):
        strict.evaluate(conformer("ClCCl"))
    with pytest.raises(FFEngineError, match="cutoff must be between"):
        OPLS(model().library, cutoff=-1)
