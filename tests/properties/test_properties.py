"""Each property against ASE's own optimisers and finite differences, and the check that prints them."""

import json
import sys

import ase.build
import numpy as np
import pytest
from ase import units
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from ase.vibrations import Vibrations
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError
from ffengine.cli import main
from ffengine.properties import health, references, vibrations
from ffengine.properties.relaxation import Effort
from ffengine.properties.species import geometry_of, small_species
from ffengine.properties.structure import Structure
from ffengine.properties.survey import values_where_possible
from tests.fitting.samples import W4_11, atomisation_energy

KCAL = units.kcal / units.mol


@pytest.fixture(scope="module", autouse=True)
def short_runs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(health, "DURATION", 10)
        yield


@pytest.fixture(scope="module")
def silicon():
    model = ffengine.load("CLiSi_Guifo_2023")
    return model, ffengine.check(model, elements=["Si", "C"])


def relaxed(model, atoms, cell=False):
    atoms.calc = model.calculator()
    BFGS(FrechetCellFilter(atoms) if cell else atoms, logfile=None).run(fmax=1e-3, steps=200)
    return atoms


def test_reference_reactions_agree_with_w4_11():
    """Two independent sources: measured enthalpies less calculated zero-point energies, and coupled-cluster theory."""
    for reaction, energy in W4_11.items():
        ours = -sum(count * references.atomisation_energy(name) for count, name in references.terms_of(reaction))
        assert ours / KCAL == pytest.approx(energy, abs=3.5), reaction


def test_crystal_properties_against_ase(silicon):
    model, table = silicon
    bulk = relaxed(model, ase.build.bulk("Si", cubic=True), cell=True)
    a, per_atom = bulk.cell[0, 0], bulk.get_potential_energy() / 8
    assert table["Si diamond a"].value == pytest.approx(a, abs=1e-3)
    lone = model.evaluate(ase.Atoms("Si"))["energy"].item()
    assert table["Si diamond cohesive energy"].value == pytest.approx(lone - per_atom, abs=1e-4)
    assert table["Si diamond cohesive energy"].reference == 4.63
    vacancy = relaxed(model, bulk.repeat(2)[1:]).get_potential_energy() - 63 * per_atom
    assert table["Si diamond vacancy"].value == pytest.approx(vacancy, abs=0.01)
    slab = relaxed(model, ase.build.diamond111("Si", (1, 1, 10), a=a, vacuum=10)[1:-1])  # one broken bond an atom
    surface = (slab.get_potential_energy() - 8 * per_atom) / (2 * slab.cell.areas()[2])
    assert table["Si diamond (111) surface"].value == pytest.approx(surface * units.m**2 / units.J, rel=0.01)
    carbide = relaxed(model, ase.build.bulk("SiC", "zincblende", a=4.36), cell=True).get_potential_energy() / 2
    diamond = relaxed(model, ase.build.bulk("C"), cell=True).get_potential_energy() / 2
    assert table["SiC zincblende formation energy"].value == pytest.approx(carbide - (per_atom + diamond) / 2, abs=1e-3)

    def modulus(strain):
        """From the energy, with the atoms relaxed."""
        energies = []
        for size in (-0.005, 0.005):
            atoms = bulk.copy()
            atoms.set_cell(bulk.cell @ (np.eye(3) + size * np.array(strain)), scale_atoms=True)
            energies.append(relaxed(model, atoms).get_potential_energy())
        return (sum(energies) - 16 * per_atom) / 0.005**2 / a**3 / units.GPa

    assert table["Si diamond C11"].value == pytest.approx(modulus(np.diag([1, 0, 0])), rel=0.02)
    assert table["Si diamond bulk modulus"].value == pytest.approx(modulus(np.eye(3)) / 9, rel=0.02)
    assert table["Si diamond C44"].value == pytest.approx(modulus([[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]), rel=0.02)


def test_frequencies_against_ase(cho, tmp_path):
    water = relaxed(cho, ase.build.molecule("H2O"))
    modes = Vibrations(water, name=tmp_path / "modes", delta=0.005)
    modes.run()
    found = vibrations.frequencies(Structure("water", ase.build.molecule("H2O")), 3)
    assert_allclose(values_where_possible(cho, found, Effort())[0], modes.get_energies().real[:-4:-1], rtol=2e-3)


def test_a_term_with_steps_shows_as_a_jump(silicon):
    model, table = silicon
    assert table["Si diamond equation of state"].value < 0.01
    stepped = ffengine.load("CLiSi_Guifo_2023")
    bonds = stepped.loaded["bonds"]
    stepped.tables["bonds"][bonds.keys.index(("Si", "Si")), bonds.columns.index("p_bo2")] = 3.0
    ends = stepped.evaluate([ase.Atoms("Si2", [[0, 0, 0], [5 + side, 0, 0]]) for side in (-1e-9, 1e-9)])["energy"]
    jump = health.largest_jumps(stepped, [frozenset(["Si"])], {})["Si-Si curve"]
    assert jump == pytest.approx(abs(ends[0] - ends[1]).item() / 2, rel=1e-3)
    assert jump > 0.02 > health.largest_jumps(model, [frozenset(["Si"])], {})["Si-Si curve"]


def run(monkeypatch, capsys, *words):
    monkeypatch.setattr(sys, "argv", ["ffengine", "check", *map(str, words)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code, capsys.readouterr().out


def test_the_command_passes_a_published_field_and_fails_one_in_which_methane_does_not_burn(
    cho, tmp_path, monkeypatch, capsys
):
    status, text = run(monkeypatch, capsys, "CHO_cho_2008", "--json")
    rows = {row["name"]: row for row in json.loads(text)["properties"]}
    assert status == 0
    assert rows["CH4 + 2 O2 -> CO2 + 2 H2O"]["value"] == pytest.approx(-176, abs=1)
    assert rows["CH3OH atomisation"]["value"] == pytest.approx(atomisation_energy(cho, "CH3OH") / KCAL, abs=0.05)
    cho.tables["bonds"][cho.loaded["bonds"].keys.index(("O", "O")), :2] *= 2
    cho.export_library().save_frc(tmp_path / "bad.frc")
    status, text = run(monkeypatch, capsys, tmp_path / "bad.frc", "--against", "CHO_cho_2008", "--elements", "c,h,o")
    assert status == 1
    assert "Reactions: FAILED" in text
    assert [round(float(x.split()[-4])) for x in text.splitlines() if x.startswith("  CH4 + 2 O2")] == [-176]


def test_a_model_with_fixed_bonds_shows_shapes():
    table = ffengine.check(ffengine.load("oplsaa"), elements=["C", "H"])
    assert table["CH4 C-H"].value == pytest.approx(1.09, abs=0.005)
    assert set(table.sections) == {"Bond lengths", "Angles", "Drift in hot dynamics"}


@pytest.mark.parametrize(
    ("model", "elements", "message"),
    [("CHO_cho_2008", ["Fe"], "has no element 'Fe'"), ("mace", None, "0 elements"), ("d3-pbe", None, "--elements")],
)
def test_refusals(model, elements, message):
    with pytest.raises(FFEngineError, match=message):
        ffengine.check(ffengine.load(model), elements=elements)


@pytest.mark.parametrize("seed", range(4))
def test_any_elements_give_molecules_whose_atoms_are_apart(seed):
    symbols = [
        "B",
        "C",
        "N",
        "O",
        "F",
        "Na",
        "Mg",
        "Al",
        "Si",
        "P",
        "S",
        "Cl",
        "Ti",
        "Fe",
        "Cu",
        "Se",
        "Br",
        "Mo",
        "Sn",
        "I",
        "Pt",
        "Ar",
    ]
    elements = ["H", *np.random.default_rng(seed).choice(symbols, 3, replace=False).tolist()]
    molecules = [geometry_of(species) for species in small_species(elements)]
    assert np.mean([atoms is None for atoms in molecules]) < 0.1
    for atoms in filter(None, molecules):
        assert set(atoms.symbols) <= set(elements)
        assert np.sort(atoms.get_all_distances(), axis=1)[:, 1].min() > 0.6
