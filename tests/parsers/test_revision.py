"""Putting fitted values into a library."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from packaging.version import Version

from ffengine.parsers import read_library
from ffengine.parsers.diff import Difference, compare_libraries
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.reaxff import reaxff_requirements, reaxff_tables, with_values
from ffengine.parsers.revision import revise
from tests.parsers.samples import (
    FRC,
    KCAL,
    SPELLINGS,
    edited,
    lammps_energies,
    perturbed_tables,
    read_from,
    saved,
    seamm_forcefield,
    shipped,
    text_of,
)

IRON = "CHOFe_FeOH_2010"
HOSTILE_NOTE = (
    "fit\n#include x\n#end\r@bibtex {\u2028#charges y\n 39 ! UNITS: metal CHARGES: none ACKS2 \ud800\0" + "é" * 900
)


def with_bond_energy(library, energy):
    bonds = reaxff_tables(library)["bonds"]
    bonds.values[1, 0] = energy
    return with_values(library, {"bonds": bonds}, "Fitted to methane")


def test_unchanged_tables_change_nothing():
    library = shipped(IRON)
    assert with_values(library, reaxff_tables(library), "no change").sections == library.sections


def test_changed_row_gets_a_version_and_reference_and_the_old_one_stays(tmp_path):
    before = date.today()
    once = with_bond_energy(shipped(), 7.0)
    twice = read_library(saved(with_bond_energy(once, 7.5), "frc", tmp_path))
    (section,) = twice.selected("reaxff_bond_parameters_1-8")
    old, first, second = (row for row in section.rows if row.key == ("C", "H"))
    assert Version(f"{before:%Y.%m.%d}") <= first.age < second.age
    assert (old.reference, first.reference, second.reference) == ("1", "2", "3")
    assert second.values[:3] + second.values[4:] == old.values[:3] + old.values[4:]
    assert "Fitted to methane" in twice.references["3"]
    assert compare_libraries(shipped(), read_library(twice.path, version=old.version)) == []
    assert compare_libraries(shipped(), twice) == [
        Difference("bonds", ("C", "H"), "de_sigma", pytest.approx(170.2316 * KCAL), pytest.approx(7.5), "eV")
    ]


@pytest.mark.parametrize("seed", range(3))
def test_random_fits_survive_every_spelling(tmp_path, seed):
    library = shipped((IRON, "CH_2018", "CHNO_RDX_2003")[seed])
    start, tables = reaxff_tables(library), perturbed_tables(library, seed)
    fitted = with_values(library, tables, "random")
    for spelling in SPELLINGS:
        for name, table in reaxff_tables(read_library(saved(fitted, spelling, tmp_path))).items():
            if (spelling, name) != ("ffield", "offsets"):
                assert table.keys == tables[name].keys
                np.testing.assert_allclose(table.values, tables[name].values, rtol=3e-16, atol=0)
            if name != "offsets":
                untouched = tables[name].values == start[name].values
                assert (table.values[untouched] == start[name].values[untouched]).all()
    title = text_of(fitted, "ffield", tmp_path).partition("\n")[0]
    assert "OMITTED" in title
    assert f"{tables['offsets'].keys[0][0]}={tables['offsets'].values.item(0)!r}" in title


def test_notes_stay_inert_for_us_seamm_and_lammps(tmp_path):
    library = shipped(IRON)
    tables = perturbed_tables(library, 0)
    plain, hostile = (with_values(library, tables, note) for note in ("fit", HOSTILE_NOTE))
    for spelling in SPELLINGS:
        copy = read_library(saved(hostile, spelling, tmp_path))
        assert {difference.table for difference in compare_libraries(plain, copy)} <= {"offsets"}
        assert reaxff_requirements(copy).charges == "qeq"
    assert seamm_forcefield(tmp_path / "saved.frc").ff_form == "reaxff"
    jobs = [
        (path, ["C", "H", "O", "Fe"]) for path in (saved(plain, "ffield", tmp_path / "a"), tmp_path / "saved.ffield")
    ]
    np.testing.assert_allclose(*lammps_energies(jobs, tmp_path), rtol=1e-12)


def test_values_that_no_file_can_hold_are_refused():
    library = shipped()
    with pytest.raises(FFEngineError, match="bonds C H de_sigma is nan"):
        with_bond_energy(library, np.nan)
    with pytest.raises(FFEngineError, match="not finite"):
        with_bond_energy(library, 1e308)
    tables = reaxff_tables(library)
    with pytest.raises(FFEngineError, match="must keep the rows"):
        with_values(library, {"bonds": replace(tables["bonds"], keys=tables["bonds"].keys[::-1])}, "")
    with pytest.raises(FFEngineError, match="element Xe has no atomic parameters"):
        with_values(library, {"offsets": replace(tables["offsets"], keys=(("Xe",),), values=np.ones((1, 1)))}, "")


def test_overlay_that_replaces_an_angle_replaces_its_repeats(tmp_path):
    saved(shipped(IRON), "frc", tmp_path)
    define = text_of(shipped(IRON), "frc", tmp_path).split("#")[1].replace(f"reaxff/{IRON}", "mine")
    overlay = f"#{define}2.0 1 reaxff_angle_parameters {IRON} mine\n#include saved.frc\n#reaxff_angle_parameters mine\n"
    for row, count in (("C C C", 37), ("H Fe Fe", 36)):
        library = read_from(tmp_path, f"{overlay}1.0 1 {row} 0 0 1 1 1 1 90\n#end\n")
        assert len(reaxff_tables(library)["angles"].keys) == count


@pytest.mark.parametrize("form", ["sigma-eps", "rmin-eps", "A-B", "A/r-B/r"])
def test_revise_writes_in_the_units_and_form_of_each_section(tmp_path, form):
    changes = {
        "quadratic_bond": {("c-1", "h+"): {"K2": 10.0}, ("h+", "h+"): {"R0": 0.74, "K2": 18.0}},
        "bond_increments": {("c-1", "h+"): {"deltaij": -0.1}},
        "nonbond(12-6)": {("c-1",): {"eps": 0.004}},
        "ffengine_energy_offsets": {("C",): {"energy": -1000.5}},
    }
    library = read_from(tmp_path, edited(FRC, "sigma-eps", form))
    revised = read_library(saved(revise(library, changes, "by hand"), "frc", tmp_path))
    for kind, rows in changes.items():
        for key, values in rows.items():
            old = library.find(kind, key)
            assert revised.find(kind, key).values == pytest.approx({**(old.values if old else {}), **values})
