import copy
from functools import cache

import numpy as np
import pytest
from ase import Atoms, units
from numpy.testing import assert_allclose

from ffengine import FFEngineError, Region
from ffengine.engines import openmm_opls
from ffengine.opls import OPLS
from tests import contract
from tests.hybrid import samples
from tests.hybrid.samples import network
from tests.opls.samples import conformer, liquid, model
from tests.structures import rattled, wet_crystal
from tests.support import peer_module

ALCOHOL = "[CH2][OH]"  # cuts a C–C bond


@cache
def precise():
    return OPLS(model().library, cutoff=7.0, ewald_tolerance=1e-9)


class TestMechanical(contract.PotentialContract):
    @pytest.fixture
    def model(self):
        return Region(network(), precise(), ALCOHOL)

    @pytest.fixture
    def molecule(self):
        return conformer("CCCO", noise=0.06)

    @pytest.fixture
    def crystal(self):
        return samples.crystal()


class TestElectrostatic(TestMechanical):
    tolerance = 1e-5  # the network's Ewald sum is converged, not exact

    @pytest.fixture
    def model(self):
        return Region(network("BAMBOO"), precise(), ALCOHOL, "electrostatic")


def assert_same(a, b, atoms, atol=1e-9):
    stress = bool(atoms.pbc.all())
    one, other = a.evaluate(atoms, stress=stress), b.evaluate(atoms, stress=stress)
    for name in ["energy", "forces"] + ["stress"] * stress:
        assert_allclose(one[name], other[name], rtol=0, atol=atol)


@pytest.mark.parametrize("embedding", ["mechanical", "electrostatic"])
@pytest.mark.parametrize("periodic", [False, True])
def test_empty_is_classical_and_full_is_the_network(embedding, periodic):
    classical, inner = copy.deepcopy(model()), copy.deepcopy(network("BAMBOO"))
    classical.offsets[[1, 6]], inner.offsets[[1, 8]] = 3.0, -70.0
    atoms = samples.crystal() if periodic else conformer("CCCO")
    assert_same(Region(inner, classical, [], embedding), classical, atoms)
    assert_same(Region(inner, classical, range(len(atoms)), embedding), inner, atoms)


def test_every_way_of_naming_the_atoms_agrees():
    atoms = samples.crystal()
    chosen = Region(network(), model(), ALCOHOL).indices(atoms)
    assert atoms.symbols[chosen].get_chemical_formula() == "CH3O"
    shuffled = [*np.random.default_rng(0).permutation(chosen), chosen[0]]
    for same in (shuffled, np.isin(np.arange(len(atoms)), chosen), set(chosen.tolist())):
        assert_same(Region(network(), model(), same), Region(network(), model(), ALCOHOL), atoms, atol=0)
    for molecules in ("O=CN", [1], ["NC=O"]):
        assert Region(network(), model(), molecules=molecules).indices(atoms).tolist() == list(range(9, 15))


def test_a_link_atom_by_hand():
    """Its place, the three energies, and the force on each atom of the cut bond by finite differences."""
    atoms, region = conformer("CCO", noise=0.05), Region(network(), model(), ALCOHOL)
    inside = region.indices(atoms)
    link = atoms.positions[1] + (0.76 + 0.31) / (0.76 + 0.76) * (atoms.positions[0] - atoms.positions[1])
    methanol = atoms[inside] + Atoms("H", [link])
    assert_allclose(region.capped(atoms).positions, methanol.positions, atol=1e-12)
    parts = [contract.energy_of(m, x) for m, x in ((model(), atoms), (model(), methanol), (network(), methanol))]
    assert contract.energy_of(region, atoms) == pytest.approx(np.dot(parts, [1, -1, 1]), abs=1e-10)
    steps = 1e-5 * np.eye(3 * len(atoms))[:6].reshape(6, -1, 3)
    ahead, behind = (region.evaluate([contract.moved(atoms, s * x) for x in steps])["energy"] for s in (1, -1))
    assert_allclose((behind - ahead) / 2e-5, region.evaluate(atoms)["forces"][:2].flatten(), rtol=0, atol=1e-7)


def test_reaxff_as_environment(cho):
    atoms = wet_crystal()
    assert_same(Region(network(), cho, range(len(atoms))), network(), atoms, atol=1e-6)
    ethanol, region = rattled("CH3CH2OH"), Region(network(), cho, [1, 2, 3, 4, 5])
    capped = region.capped(ethanol)
    parts = [contract.energy_of(m, x) for m, x in ((cho, ethanol), (cho, capped), (network(), capped))]
    assert capped.get_chemical_formula() == "CH4O"
    assert contract.energy_of(region, ethanol) == pytest.approx(np.dot(parts, [1, -1, 1]), abs=1e-8)


def solvated():
    water, solute = liquid(["O"], 5, 3.4), conformer("CCO")
    solute.translate([8.5, 8.5, 0.2] - solute.positions.mean(0))
    nearest = [solute.copy() + water[3 * n : 3 * n + 3] for n in range(len(water) // 3)]
    for each in nearest:
        each.cell, each.pbc = water.cell, True
    kept = [x[9:] for x in nearest if x.get_distances(9, range(9), mic=True).min() > 2.7]
    atoms = sum(kept, solute)
    atoms.cell, atoms.pbc = water.cell, True
    return atoms


def test_a_solute_in_water_against_openmm():
    """OpenMM's energy of the whole, less its energy of the solute in the same cell, plus the network's."""
    openmm, atoms, n = peer_module("openmm"), solvated(), 9
    classical = OPLS(model().library, cutoff=8.0, ewald_tolerance=1e-7, tail_correction=False)

    def single_point(structure, system):
        platform = openmm.Platform.getPlatformByName("Reference")
        context = openmm.Context(system, openmm.VerletIntegrator(1e-3), platform)
        context.setPositions(structure.positions / 10)
        state, kj = context.getState(getEnergy=True, getForces=True), units.kJ / units.mol
        return state.getPotentialEnergy()._value * kj, state.getForces(asNumpy=True)._value * kj / 10

    whole = classical.system(atoms).boxed(0)
    energy, forces = single_point(whole.atoms, openmm_opls.build(whole))
    alone = classical.system(atoms[:n]).boxed(0)
    less, inner = single_point(alone.atoms, openmm_opls.build(alone)), network().evaluate(atoms[:n])
    forces[:n] += inner["forces"].numpy() - less[1]
    out = Region(network(), classical, molecules="CCO").evaluate(atoms)
    assert_allclose(out["energy"], energy - less[0] + inner["energy"], rtol=0, atol=1e-4)
    assert_allclose(out["forces"], forces, rtol=0, atol=1e-4)

    # The additive scheme differs only by the solute's dipole among its images, which it keeps classical.
    isolated = alone.atoms.copy()
    isolated.pbc = False
    additive = energy - single_point(isolated, openmm_opls.build(classical.system(isolated)))[0] + inner["energy"]
    dipole = classical.evaluate(isolated)["dipole"][0].numpy()
    images = -2 * np.pi / (3 * atoms.get_volume()) * (dipole @ dipole) * units.Hartree * units.Bohr
    assert_allclose(additive - out["energy"], images, rtol=0.2)


def test_electrostatic_embedding_by_coulombs_law():
    """Across a cut bond, pairs one and two bonds apart are left out and those three apart are halved."""
    atoms = conformer("CCCO") + contract.moved(conformer("O"), [0, 0, 4.5])
    plain, embedded = (Region(network("BAMBOO"), model(), ALCOHOL, kind) for kind in ("mechanical", "electrostatic"))
    inside, capped = plain.indices(atoms), plain.capped(atoms)
    change = (network("BAMBOO").evaluate(capped)["charges"] - model().evaluate(capped)["charges"]).numpy()
    change[list(inside).index(2)] += change[-1]
    distances, classical = atoms.get_all_distances(), model().evaluate(atoms)["charges"].numpy()
    bonded = (distances < 1.7) & np.outer(atoms.numbers > 1, atoms.numbers > 1) | (distances < 1.25)
    steps = bonded.astype(int)
    weights = 1 - 0.5 * (steps @ steps > 0) - 0.5 * (steps @ steps @ steps > 0)
    outside = np.setdiff1d(np.arange(len(atoms)), inside)
    pairs = np.ix_(inside, outside)
    expected = change[:-1] @ (weights[pairs] / distances[pairs]) @ classical[outside] * units.Hartree * units.Bohr
    assert abs(expected) > 1e-3
    assert contract.energy_of(embedded, atoms) - contract.energy_of(plain, atoms) == pytest.approx(expected, abs=1e-9)
    atoms.cell, atoms.pbc = [60, 60, 60], True
    assert embedded.evaluate(atoms)["terms"]["embedding"].item() == pytest.approx(expected, abs=5e-4)


def test_a_bond_inside_may_break_and_its_water_is_not_rigid():
    atoms = conformer("O") + contract.moved(conformer("O"), [0, 0, 3.0])
    region = Region(network(), model("oplsaa-tip3p"), molecules=0)
    assert sorted({*region.constraints(atoms)[0].pairs.ravel()}) == [3, 4, 5]
    atoms.calc = region.calculator()
    atoms.get_forces()
    atoms.set_distance(0, 1, 2.2, fix=0)
    expected = network().evaluate(atoms[:3])["energy"].item()
    assert atoms.get_potential_energy() == pytest.approx(expected, abs=1.0)


def test_the_calculator_follows_another_isomer():
    region = Region(network(), model(), "[OX2]")
    first, second = (conformer(smiles) for smiles in ("CCO", "COC"))
    second, calculator = second[[0, 2, 1, *range(3, 9)]], region.calculator()
    for atoms in (first, second):
        assert calculator.get_potential_energy(atoms) == pytest.approx(contract.energy_of(region, atoms), abs=1e-9)


@pytest.mark.parametrize(
    ("smiles", "chosen", "options", "message"),
    [
        ("CC=O", "[OX1]", {}, "frame 0: between atoms 2 and 1, the region cuts a double"),
        ("Cc1ccccc1", "[CH3]c", {}, "cuts a double, triple or aromatic bond"),
        ("CO", [5], {}, "cuts a hydrogen from its atom"),
        ("CCC", "[CH3]", {}, "caps would collide"),
        ("CC(=O)[O-]", "C(=O)[O-]", {}, "has a charge of -1, but MACE knows only neutral"),
        ("CCCl", "CCl", {}, "the region has Cl, but MACE knows only H, C, N, O"),
        ("CO", [6], {}, "has atom 6, but there are 6"),
        ("CO", [-1], {}, "indices counted from 0"),
        ("CO", "N", {}, "matches no atom"),
        ("CO", "C(", {}, "not a valid SMARTS"),
        ("CO", None, {"molecules": "O"}, "O is not among those present: CO"),
        ("CO", "C", {"embedding": "electrostatic"}, "MACE predicts no charges"),
    ],
)
def test_refusals(smiles, chosen, options, message):
    with pytest.raises(FFEngineError, match=message):
        Region(network(), model(), chosen, **options).evaluate(conformer(smiles, bonds=True))


def test_a_charged_region_reaches_a_network_that_sees_charges():
    region = Region(network("BAMBOO"), model(), "C(=O)[O-]", "electrostatic")
    assert region.evaluate(conformer("CCC(=O)[O-]", bonds=True))["charges"].sum().item() == pytest.approx(-1)
