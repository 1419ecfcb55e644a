"""The shipped files against their sources."""

import runpy

import numpy as np
import pytest

from ffengine.libraries import catalogue, find_library
from ffengine.parsers import read_library
from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.reaxff import reaxff_requirements, reaxff_tables
from tests.parsers.samples import lammps_energies, published, saved, seamm_forcefield, shipped
from tests.support import shared

REAXFF = [entry for entry in catalogue() if entry.form == "reaxff"]
BUILD = runpy.run_path(str(REAXFF[0].path.with_name("build.py")))
RESTORED_ANGLES = {
    "CHOFe_FeOH_2010": {("Fe", "Fe", "H")},
    "CHNO_RDX_2003": {("C", "H", "N")},
    "CHNOFSClNiPt_FC_2013": {("C", "H", "N"), ("H", "Ni", "Ni"), ("H", "Pt", "Pt")},
}
each_field = pytest.mark.parametrize("entry", REAXFF, ids=lambda entry: entry.name)


def test_catalogue_lists_every_file():
    assert len(REAXFF) == 12
    assert {entry.path for entry in catalogue()} == set(REAXFF[0].path.parents[1].glob("*/*.frc"))


@each_field
def test_entry_describes_its_file(entry):
    library = read_library(entry.path)
    assert (library.name, library.form) == (f"reaxff/{entry.name}", "reaxff")
    assert sorted(symbol for (symbol,) in reaxff_tables(library)["atoms"].keys) == sorted(entry.elements)
    assert reaxff_requirements(library).charges == ("none" if entry.name == "CH_2018" else "qeq")
    assert entry.citation in library.references["1"]
    assert "Paul Saxe, MolSSI" in library.references["1"]


@each_field
def test_differs_from_seamms_copy_only_in_restored_angles(entry):
    differences = compare_libraries(published(f"frc/reaxff/{entry.name}.frc"), read_library(entry.path), tolerance=0)
    assert {difference.key[:3] for difference in differences} == RESTORED_ANGLES.get(entry.name, set())
    assert seamm_forcefield(entry.path).ff_form == "reaxff"


@pytest.mark.filterwarnings("ignore:.*1 2 5 names an element")
@each_field
def test_build_script_reproduces_the_file(tmp_path, entry):
    built = BUILD["shipped_library"](entry, shared("data/frc/reaxff"), shared("data/ffield"))
    assert saved(built, "frc", tmp_path).read_text("utf-8") == entry.path.read_text("utf-8")


def test_lammps_gives_the_energies_of_the_originals(tmp_path):
    jobs = []
    for entry in REAXFF:
        ours = saved(shipped(entry.name), "ffield", tmp_path / entry.name)
        original = BUILD["LAMMPS_ORIGINALS"].get(entry.name)
        theirs = published(f"frc/reaxff/{entry.name}.frc")
        reference = shared(f"data/ffield/{original}") if original else saved(theirs, "ffield", ours.parent / "seamm")
        jobs += [(reference, entry.elements), (ours, entry.elements)]
    energies = lammps_energies(jobs, tmp_path)
    np.testing.assert_allclose(energies[1::2], energies[::2], rtol=1e-12)


@pytest.mark.parametrize("name", ["CHO_cho_2008", "cho_CHO_2008", "reaxff/CHO_cho_2008", "CHO_cho_2008.frc"])
def test_names_are_forgiving(name):
    assert find_library(name).name == "CHO_cho_2008.frc"


def test_existing_file_wins_but_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "CH_2018").write_text("mine")
    (tmp_path / "CHO_cho_2008").mkdir()
    assert find_library("CH_2018").read_text() == "mine"
    assert find_library("CHO_cho_2008").suffix == ".frc"


@pytest.mark.parametrize(("name", "hint"), [("CHO_cho_2009", "CHO_cho_2008"), ("rdx", "CHNO_RDX_2003"), ("", "lists")])
def test_unknown_name_suggests_others(name, hint):
    with pytest.raises(FFEngineError, match=hint):
        find_library(name)
