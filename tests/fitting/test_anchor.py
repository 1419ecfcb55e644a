"""A fit is judged by chemistry that was not in its data."""

import sys
from importlib.resources import files

import ase.build
import ase.io
import numpy as np
import pytest

import ffengine
from ffengine.cli import main
from ffengine.cli.fitting import DEMO_STEPS
from ffengine.fitting.results.health import check_dimers
from ffengine.properties import health
from tests.fitting.samples import TINY, W4_11, atomisation_energy, fit, free_fit
from tests.structures import labelled_by, rattled
from tests.support import shared

FIELD, KCAL = "CHO_cho_2008", 23.0605
STEPPED = {"atoms": ["p_lp2"], "angles": ["p_coa1"], "torsions": ["v1", "v2", "v3", "p_cot1"]}


@pytest.fixture(autouse=True)
def short_dynamics(monkeypatch):
    monkeypatch.setattr(health, "DURATION", 5)


def frames(path, count):
    return ffengine.read_dataset(shared(f"data/dft/{path}"))[:count]


def reaction_error(result):
    return np.mean([abs(result.check[name].value - energy) for name, energy in W4_11.items()])


def force_gain(result):
    return result.metrics["before"]["validation"]["force_rmse"] / result.metrics["after"]["validation"]["force_rmse"]


def test_a_fit_to_ethanol_keeps_the_reactions_and_molecules_outside_the_anchor():
    result = fit(FIELD, frames("ethanol/train.extxyz", 100), max_steps=12)
    assert force_gain(result) > 8
    assert result.passed
    assert reaction_error(result) < 13
    assert result.check["CH4 + 2 O2 -> CO2 + 2 H2O"].value == pytest.approx(-176, abs=15)
    assert result.check["H2O -> OH + H"].value == pytest.approx(114, abs=5)
    for name in ("trans-butane", "CH3COCH3", "HCOOCH3"):
        assert abs(atomisation_energy(result.model, name) - atomisation_energy(result.start, name)) * KCAL < 10


def test_a_free_fit_drifts_and_the_command_fails_but_keeps_its_files(tmp_path, monkeypatch, capsys):
    ase.io.write(tmp_path / "ethanol.extxyz", ase.io.read(shared("data/dft/ethanol/train.extxyz"), ":60"))
    monkeypatch.chdir(tmp_path)
    command = f"ffengine fit {FIELD} ethanol.extxyz --anchor 0 --max-steps 15 --out fit"
    monkeypatch.setattr(sys, "argv", command.split())
    with pytest.raises(SystemExit, match=r"failed its health check \(Drift\)"):
        main()
    assert "Drift: FAILED" in "".join(capsys.readouterr())
    assert "CH4 + 2 O2" in (tmp_path / "fit/report.html").read_text(encoding="utf-8")
    assert not ffengine.check(ffengine.load("fit/fitted.frc")).passed


def test_a_fit_to_the_demo_s_data_keeps_the_reactions():
    result = fit(FIELD, str(files("ffengine.libraries") / "demo/cho.extxyz"), max_steps=DEMO_STEPS)
    assert result.passed
    assert reaction_error(result) < 13
    assert result.check["2 CO + O2 -> 2 CO2"].value == pytest.approx(-150, abs=20)


@pytest.mark.parametrize("network", ["", "+mace"])
def test_a_fit_to_acetylacetone_keeps_the_reactions(network):
    settings = {"max_steps": 8}
    if network:
        settings = {"max_steps": 3, "rounds": 1, "neural": {"architecture": {"hidden_irreps": "8x0e"}}}
    result = fit(FIELD + network, frames("acetylacetone/train_300K.extxyz", 100), **settings)
    assert force_gain(result) > 3
    assert reaction_error(result) < 13
    assert result.check["C2H6 -> 2 CH3"].value / KCAL == pytest.approx(3.9, abs=0.4)


def test_a_fit_to_silicon_keeps_its_cohesion_and_its_carbide_and_adds_no_steps():
    result = fit("CLiSi_Guifo_2023", ffengine.read_dataset(shared("data/dft/elements/Si.extxyz.gz"))[::8], max_steps=8)
    assert result.metrics["after"]["training"]["loss"] < 0.3 * result.metrics["before"]["training"]["loss"]
    assert result.check["Si diamond cohesive energy"].value == pytest.approx(4.41, abs=0.3)
    assert result.check["SiC zincblende formation energy"].value == pytest.approx(-0.36, abs=0.15)
    assert result.check["Si diamond equation of state"].value < 2
    assert not [x for x in result.changes if x.start == 0 and x.column in STEPPED.get(x.table, ())]


@pytest.mark.usefixtures("no_check")
def test_a_term_with_steps_stays_off_unless_it_is_named():
    teacher = ffengine.load("CLiSi_Guifo_2023")
    loaded = teacher.loaded["atoms"]
    place = loaded.keys.index(("Si",)), list(loaded.columns).index("p_lp2")
    teacher.tables["atoms"][place] = 0.5
    data = labelled_by(teacher, [rattled(ase.build.bulk("Si"), 0.2, seed) for seed in range(8)])
    assert free_fit("CLiSi_Guifo_2023", data, max_steps=2).model.tables["atoms"][place] == 0
    named = free_fit("CLiSi_Guifo_2023", data, max_steps=8, free=[{"rows": "Si", "columns": "p_lp2"}])
    assert named.model.tables["atoms"][place].item() == pytest.approx(0.5, abs=0.02)


def test_broad_data_repairs_a_bad_field(cho):
    """The O-H bond is 2 eV too weak. The data has no alcohol, and methanol is mended with the rest."""
    names = ["H2O", "OH", "H2", "O2", "H2O2", "CH4", "CO2", "H2CO"]
    structures = [rattled(ase.build.molecule(name), 0.05, seed) for name in names for seed in range(8)]
    data = labelled_by(cho, [*structures, *map(ase.Atoms, "HCO")])
    bad = ffengine.load(FIELD)
    bad.tables["bonds"][bad.loaded["bonds"].keys.index(("H", "O")), 0] *= 0.65
    result = fit(bad, data, max_steps=12)
    for name in ("H2O", "CH3OH", "C2H6"):
        assert atomisation_energy(result.model, name) == pytest.approx(atomisation_energy(cho, name), abs=0.4), name
    assert atomisation_energy(cho, "CH3OH") - atomisation_energy(bad, "CH3OH") > 1.5
    assert result.passed


@pytest.mark.usefixtures("no_check")
def test_a_field_with_networks_is_anchored():
    model, data = ffengine.load(FIELD, networks=True), frames("ethanol/train.extxyz", 40)
    start, *ends = model, *(fit(model, data, max_steps=4, anchor=anchor).model for anchor in (1, 0))
    held, free = (
        sum(abs(atomisation_energy(end, name) - atomisation_energy(start, name)) for name in ("O2", "H2O", "CH4", "CO"))
        for end in ends
    )
    assert held < min(1, free / 3)


@pytest.mark.usefixtures("no_check")
def test_the_network_beside_opls_is_fitted_with_its_anchor():
    data = frames("ethanol/train.extxyz", 40)
    assert force_gain(fit("oplsaa+ani", data, max_steps=2, rounds=1, neural=TINY)) > 1.5


def test_a_fault_of_the_starting_field_is_named_but_does_not_fail_the_fit():
    field = ffengine.load("CHNO_RDX_2003")
    assert not health.check_dimers(field, [frozenset("N")])[1].passed
    assert check_dimers(field, field, [frozenset("N")])[1][1:] == (
        True,
        "no minimum for close pairs of: N-N; as before the fit",
    )
