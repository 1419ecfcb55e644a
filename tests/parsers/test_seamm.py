"""SEAMM's published files, and SEAMM's own reader as the reference."""

import pytest

from ffengine.parsers import read_library
from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.reaxff import reaxff_tables, with_values
from ffengine.parsers.reaxff_columns import COLUMNS, GENERAL
from ffengine.parsers.schema import LAYOUTS
from tests.parsers.samples import perturbed_tables, published, saved, seamm_forcefield, shipped
from tests.support import peer_module, shared

FILES = ["oplsaa", "pcff2018", "dreiding", "nacl_water", "lithium_battery", "reaxff/CH_2018", "reaxff/CHNO_RDX_2003"]


def words(text):
    """The words of a file, with numbers by value, less the JSON punctuation whose spacing is free."""
    for word in text.translate(str.maketrans("{}[],:", "      ")).split():
        try:
            yield float(word)
        except ValueError:
            yield word


def assert_seamm_agrees(path, library):
    theirs = seamm_forcefield(path, library.name).ff
    numeric = [kind for kind in library.kinds if kind in LAYOUTS and library.table(kind).columns]
    for kind in numeric:
        if LAYOUTS[kind].follows:
            continue
        assert len(theirs[kind]) == len(library.entries(kind))
        for key, values in theirs[kind].items():
            if kind in ("atom_types", GENERAL):
                key, values = (key,), {name.capitalize(): value for name, value in values.items()}
            for column, ours in library.find(kind, key).file_values.items():
                if isinstance(ours, float) and column != "cutoff":
                    assert float(values[column]) == pytest.approx(ours, rel=1e-6), (kind, key, column)
    for kind in ("templates", "fragments"):
        assert [name for (name,) in library.entries(kind)] == list(theirs.get(kind, ()))


@pytest.mark.parametrize("name", FILES)
def test_published_file_loses_nothing(tmp_path, name):
    library = published(f"frc/{name}.frc")
    copy = saved(read_library(saved(library, "json", tmp_path)), "frc", tmp_path)
    assert list(words(copy.read_text("utf-8"))) == list(words(shared(f"data/frc/{name}.frc").read_text("utf-8")))
    assert_seamm_agrees(copy, library)


def test_counts_of_the_opls_file():
    library = published("frc/oplsaa.frc")
    assert library.defines == ("oplsaa+", "oplsaa+-spc_e", "oplsaa+-tip3p", "oplsaa", "CL&P")
    counts = {kind: len(library.entries(kind)) for kind in ("torsion_opls", "improper_opls", "fragments")}
    assert counts == {"torsion_opls": 803 + 25, "improper_opls": 5 + 4, "fragments": 3}
    assert library.find("tabulated_angle", ("FP", "P", "FP")).values["Eqn"].startswith("K/8*(1-cos(n*Theta))")


def test_dreiding_buckingham_rows_are_per_type():
    library = read_library(shared("data/frc/dreiding.frc"), define="dreiding/X6")
    assert len(library.entries("buckingham")) == 45
    assert library.find("buckingham", ("H_",)).file_values == {"rho": 3.195, "eps": 0.0152, "S": 12.382}


def test_column_names_match_seamms_ffield_order():
    theirs = peer_module("seamm_ff_util.reaxff").metadata
    for ours, columns in zip(list(COLUMNS.values())[:7], theirs.values(), strict=True):
        assert [c.frc_name for c in ours] == [c["parameter"] for c in sorted(columns, key=lambda c: c["id"])]


@pytest.mark.parametrize(
    "name", ["ffield/ffield.reax.FC", "ffield/ffield.reax.lg", "reaxff-training/cobalt/ffield_best"]
)
def test_seamm_reads_fields_converted_from_ffield(tmp_path, name):
    assert_seamm_agrees(saved(published(name), "frc", tmp_path), published(name))


def test_seamm_reads_a_twice_fitted_field_with_our_own_sections(tmp_path):
    library = shipped("CHOFe_FeOH_2010")
    for seed in range(2):
        library = with_values(library, perturbed_tables(library, seed), "fit")
    assert len(reaxff_tables(library)["offsets"].keys) == 4
    assert_seamm_agrees(saved(library, "frc", tmp_path), library)


def test_diff_of_two_defines():
    path = shared("data/frc/oplsaa.frc")
    differences = compare_libraries(read_library(path), read_library(path, define="oplsaa+-spc_e"))
    assert {(d.table, d.column, d.b) for d in differences if d.column} == {
        ("charges", "Q", -0.8476),
        ("charges", "Q", 0.4238),
    }
    assert {d.table for d in differences if d.a is None} == {"rigid_bond", "rigid_angle"}
