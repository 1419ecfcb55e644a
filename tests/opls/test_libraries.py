"""The shipped OPLS files against their sources."""

import subprocess
import sys

import pytest

from ffengine.libraries import catalogue, find_library
from ffengine.parsers.diff import compare_libraries
from tests.opls.samples import KCAL, PF6, TFSI, records, seamm_typer, seamm_types, typer
from tests.parsers.samples import seamm_forcefield
from tests.support import shared

KJ = KCAL / 4.184


def test_jorgensens_numbers_are_those_of_seamms_file():
    numeric = [
        d for d in compare_libraries(seamm_typer().library, typer().library) if d.column and d.table != "templates"
    ]
    assert [d for d in numeric if all(name.startswith("opls_") or name == "*" for name in d.key) and d.key] == []


def test_no_template_is_taken_from_seamm_and_every_type_exists():
    ours, theirs = (
        {smarts for e in t.library.entries("templates").values() for smarts in e.values["smarts"]}
        for t in (typer(), seamm_typer())
    )
    assert [smarts for smarts in ours & theirs if len(smarts) > 20] == []
    assert all(name in typer().lookup.elements for (name,) in typer().library.entries("templates"))


@pytest.mark.parametrize(
    ("smiles", "family", "key", "published"),
    [
        (PF6, "bond", {"P", "FP"}, 3100), ("F[B-](F)(F)F", "bond", {"B", "FB"}, 3235),
        ("F[B-](F)(F)F", "angle", {"B", "FB"}, 669.5), (TFSI, "bond", {"Sbt", "Nbt"}, 3137),
        (TFSI, "angle", {"Sbt", "Obt"}, 969), ("FS(=O)(=O)[N-]S(=O)(=O)F", "bond", {"Sbt", "Fsi"}, 1879),
        ("CCCCn1cc[n+](C)c1", "bond", {"CR", "NA"}, 3992), ("CCn1cc[n+](C)c1", "angle", {"NA", "opls_18"}, 488.3),
    ],
)  # fmt: skip
def test_clp_force_constants_are_half_of_the_published_k(smiles, family, key, published):
    typed = typer("CL&P")(smiles)
    (row,) = {row for _, row, _ in typed.assignments[0].terms[family] if {*row.key} == key}
    assert (typed.status, 2 * row.values[1] / KJ) == ("exact", pytest.approx(published))


def test_variants():
    assert typer("CL&P")("[Li+]").assignments[0].lennard_jones[0].values[0] == 2.126
    chain = typer("L-OPLS")("CCCC=CCCCO")
    assert (chain.status, chain.charges[:4].tolist()) == ("exact", pytest.approx([-0.222, -0.148, -0.148, -0.16]))
    assert typer()("[Zn+2]").status == "exact"


@pytest.mark.parametrize("entry", [entry for entry in catalogue() if entry.form == "oplsaa"], ids=lambda e: e.name)
def test_seamm_reads_each_file(entry):
    assert seamm_forcefield(entry.path).current_forcefield == entry.name


def test_seamms_assigner_agrees_with_ours_on_our_library():
    seamm = seamm_forcefield(find_library("oplsaa"))
    smiles = [record["smiles"] for record in records("foyer_oplsaa") + records("seamm_clp")][::2]
    exact = [typed.assignments[0] for typed in map(typer(), [*smiles, "CC", "C1CC1", PF6]) if typed.status == "exact"]
    assert len(exact) > 40
    assert [a.molecule.smiles for a in exact if seamm_types(seamm, a.molecule) != a.types] == []


def test_the_build_script_reproduces_the_files(tmp_path):
    folder = find_library("oplsaa").parent
    subprocess.run([sys.executable, folder / "build.py", shared("data/frc/oplsaa.frc"), tmp_path], check=True)
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {
        p.name: p.read_bytes() for p in folder.glob("*.frc")
    }
