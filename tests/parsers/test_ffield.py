"""Reading and writing ffield files, and the ReaxFF tables that come of them."""

import re

import numpy as np
import pytest

from ffengine.parsers import read_library
from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.parsers.reaxff import LOW_GRADIENT_TABLES, ReaxFFRequirements, reaxff_requirements, reaxff_tables
from tests.parsers.samples import (
    FRC,
    KCAL,
    SPELLINGS,
    edited,
    lammps_energies,
    line_of,
    published,
    read_from,
    refusal,
    saved,
    shipped,
    text_of,
)
from tests.support import shared

LAMMPS_FIELDS = ["AB", "AuO", "FC", "Fe_O_C_H", "V_O_C_H", "ZnOH", "budzien", "cho", "mattsson", "rdx"]
TRAINED = [f"{s}/ffield_{k}" for s in ("cobalt", "silica", "disulfide") for k in ("edu", "lit", "best")]
QEQ_FILES = [f"ffield/ffield.reax.{name}" for name in LAMMPS_FIELDS] + [f"reaxff-training/{name}" for name in TRAINED]
BOND = "  1  2 170.2316"
ANGLE = "  1  1  2  65.2527  14.3185"


@pytest.fixture(scope="module")
def cho(tmp_path_factory):
    return text_of(shipped(), "ffield", tmp_path_factory.mktemp("cho"))


def row(table, *key):
    return dict(zip(table.columns, table.values[table.keys.index(key)], strict=True))


def test_columns_hold_the_published_values():
    """Chenoweth, van Duin and Goddard (2008)."""
    tables = reaxff_tables(shipped())
    expected = {
        ("general",): {"k_c2": 70 * KCAL, "p_trip1": -70.1292 * KCAL, "p_val6": 33.8667, "bond_order_cutoff": 0.1},
        ("atoms", "O"): {"r_sigma": 1.2477, "d_vdw": 0.0904 * KCAL, "eta": 8.9989, "p_boc4": 20.414, "p_val5": 2.9225},
        ("bonds", "C", "O"): {"de_pi": 105.1693 * KCAL, "p_bo1": -0.1463, "p_bo2": 5.2913, "p_bo5": -0.1613},
        ("off_diagonal", "C", "O"): {"d_vdw": 0.1131 * KCAL, "r_sigma": 1.2775, "r_pipi": 1.0621},
        ("angles", "O", "C", "O"): {"theta0": 77.1171, "p_coa1": -24.3902 * KCAL, "p_pen1": -42.9758 * KCAL},
        ("torsions", "*", "C", "C", "*"): {"v2": 50 * KCAL, "p_tor1": -4, "p_cot1": -2 * KCAL},
        ("hydrogen_bonds", "O", "H", "O"): {"r_hb": 1.9682, "p_hb1": -4.4628 * KCAL, "p_hb2": 1.7976, "p_hb3": 3},
    }
    for (name, *key), values in expected.items():
        assert {column: row(tables[name], *key)[column] for column in values} == pytest.approx(values)
    assert tables["offsets"].values.shape == (0, 1)
    assert tables["bonds"].units[:4] == ("eV", "eV", "eV", "")


@pytest.mark.parametrize("name", [*QEQ_FILES, "ffield/ffield.reax.lg", "ffield/acks2_ff.water"])
def test_published_field_survives_every_spelling(tmp_path, name):
    library = original = published(name)
    needs = ReaxFFRequirements("acks2" if "acks2" in name else "qeq", name.endswith(".lg"))
    for spelling in SPELLINGS:
        library = read_library(saved(library, spelling, tmp_path))
        assert reaxff_requirements(library) == needs
    assert compare_libraries(original, library, tolerance=0) == []


def test_lammps_gives_the_same_energies_for_our_copies(tmp_path):
    def check(names, **options):
        jobs = []
        for index, name in enumerate(names):
            library = published(name)
            elements = [symbol for (symbol,) in reaxff_tables(library)["atoms"].keys if symbol != "X"][:4]
            jobs += [(shared(f"data/{name}"), elements), (saved(library, "ffield", tmp_path / str(index)), elements)]
        energies = lammps_energies(jobs, tmp_path, **options)
        np.testing.assert_allclose(energies[1::2], energies[::2], rtol=1e-12)

    check([name for name in QEQ_FILES if not name.endswith(("edu", "lit"))])
    check(["ffield/ffield.reax.lg"], pair_options="lgvdw yes")
    check(["ffield/acks2_ff.water"], charges="acks2/reaxff 1 0 10 1e-8 reaxff maxiter 500")


def test_extensions_keep_their_values(tmp_path):
    dispersion = reaxff_tables(published("ffield/ffield.reax.lg"), LOW_GRADIENT_TABLES)
    assert row(dispersion["low_gradient_atoms"], "C") == pytest.approx({"c_lg": 0.0001 * KCAL, "r_lg": 1.9255})
    assert row(dispersion["low_gradient_pairs"], "C", "O") == pytest.approx({"c_lg": 631.85 * KCAL})
    lines = text_of(published("reaxff-training/cobalt/ffield_best"), "ffield", tmp_path).split("\n")
    assert lines[1].split()[0] == "41"


def test_charge_model_is_recognised_from_content(tmp_path, cho):
    def charges(text):
        return reaxff_requirements(read_from(tmp_path, text)).charges

    body = cho.partition("\n")[2]
    assert charges("ACKS2 water\n" + body) == "acks2"
    assert charges("A charge-implicit field\n" + body) == "none"
    assert charges("Water\n" + edited(body, "0.0000 ! bond_softness", "548.6 ! unused")) == "acks2"
    assert charges(text_of(shipped("CH_2018"), "ffield", tmp_path)) == "none"


def with_row(text, table, new):
    """The ffield with one more row at the head of a table."""
    pattern = rf"(\d+)( +! Number of {table}.*\n)"
    return re.sub(pattern, lambda found: f"{int(found[1]) + 1}{found[2]}{new}\n", text)


def test_repeated_rows_count_as_in_lammps(tmp_path, cho):
    text = with_row(cho, "angles", "2 1 1  50 9 2 0 1 0 1.5")
    text = with_row(text, "torsions", "2 1 1 1  9 9 9 -2 -2 0 0")
    text = with_row(text, "off diagonal", "2 1  0.5 1.9 9 1.3 1.05 1.01")
    text = with_row(text, "hydrogen bonds", "3 2 3  2 -9 2 9")
    library = read_from(tmp_path, text)
    tables = reaxff_tables(library)
    angles = tables["angles"]
    assert angles.column("theta0")[[key == ("H", "C", "C") for key in angles.keys]].tolist() == [50, 65.2527]
    assert [len(tables[name].keys) for name in ("torsions", "off_diagonal", "hydrogen_bonds")] == [26, 3, 1]
    assert row(tables["off_diagonal"], "C", "H")["r_pi"] == 1.05  # the later row leaves it unset
    jobs = [(path, "CHO") for path in (tmp_path / "sample", saved(library, "ffield", tmp_path))]
    np.testing.assert_allclose(*lammps_energies(jobs, tmp_path), rtol=1e-12)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("  ", "\t").replace(" !", "\u00a0!"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.partition("\n")[2],
        lambda text: "2019 refit\n" + text.partition("\n")[2],
        lambda text: re.sub(r"!.*", "", text),
        lambda text: re.sub(r"\n {12}[a-z].*", "", text),
        lambda text: text.replace("de_sigma de_pi", "de_pi de_sigma"),
        lambda text: text.replace(" -", " −").replace("170.2316", "1.702316D2"),
        lambda text: edited(text, "2.5403 -24.3902", "2.5403-24.3902"),
        lambda text: edited(text, "\n O ", "\n o "),
        lambda text: edited(text, ANGLE, "# a note\n" + ANGLE),
    ],
)
def test_variant_gives_the_clean_numbers(tmp_path, cho, change):
    assert compare_libraries(shipped(), read_from(tmp_path, change(cho), "field.frc"), tolerance=0) == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("170.2316", "170,2316", "column 8: a value of row 2 of the 6 bonds must be a finite number"),
        ("170.2316", "********", "overflowed"),
        ("170.2316", "NaN", "finite"),
        ("156.5953 100.0397", "156.5953100.0397", "run together"),
        (ANGLE, "  1  1  2  65.2527", "needs 7 values on this line, not 6"),
        (ANGLE, ANGLE + " 1.0", "needs 7 values on this line, not 8"),
        (ANGLE, "  1  1  65.2527  14.3185", "element number"),
        (BOND, "  1  4 170.2316", "outside 1 to 3"),
        (" O    1.2477", " H    1.2477", "new symbol"),
        (" 39  ", " 38  ", "at least 39"),
        ("UNITS: real", "UNITS: metal", "'real' units"),
    ],
)
def test_fault_names_its_line(tmp_path, cho, old, new, words):
    message = refusal(tmp_path, edited(cho, old, new))
    assert f"sample, line {line_of(cho, old)}" in message
    assert words in message


def test_wrong_counts_and_truncation_are_refused(tmp_path, cho):
    for count in re.finditer(r"\d+(?= +! Number of)", cho):
        for wrong in (int(count[0]) - 1, int(count[0]) + 1):
            assert "sample, line" in refusal(tmp_path, f"{cho[: count.start()]}{wrong}{cho[count.end() :]}")
    lines = cho.splitlines(keepends=True)
    for length in range(3, len(lines), 4):
        assert "truncated" in refusal(tmp_path, "".join(lines[:length]))


def test_rows_that_lammps_reads_in_its_own_way_draw_warnings(tmp_path, cho):
    with pytest.warns(FFEngineWarning, match="1 2 5 names an element outside 1 to 3"):
        assert compare_libraries(shipped(), read_from(tmp_path, with_row(cho, "angles", "1 2 5" + " 1" * 7))) == []
    with pytest.warns(FFEngineWarning, match="0 at one end only"):
        library = read_from(tmp_path, with_row(cho, "torsions", "0 1 3 2  1 30 1 -3 -1 0 0"))
    assert row(reaxff_tables(library)["torsions"], "*", "C", "O", "*")["p_tor1"] == -3


@pytest.mark.parametrize(
    ("pattern", "new", "words"),
    [
        (r"1\.0 +1 +C +H +0 +0 +6 .*\n", "", "C H has a row here but none in #reaxff_bond_parameters_9-16"),
        (r"O +H +O +-4.4628", "O H N -4.4628", "the element N has no atomic parameters"),
        (r"\* +C +C +\*", "* C C H", "both ends"),
        (r".*Pboc,1.*\n", "", "Pboc,1 is missing"),
        (r"Pboc,1 +50", "Pboc,1 50 60", "two values"),
        (r"qeq/reaxff", "point", "no charge model 'point'"),
    ],
)
def test_inconsistent_reaxff_frc(tmp_path, pattern, new, words):
    message = refusal(tmp_path, re.sub(pattern, new, text_of(shipped(), "frc", tmp_path), count=1))
    assert words in message
    assert "sample, line" in message


def test_other_forms_have_no_ffield(tmp_path):
    with pytest.raises(FFEngineError, match=r"was not written: .* has the form oplsaa"):
        read_from(tmp_path, FRC).save_ffield(tmp_path / "out")
    assert not (tmp_path / "out").exists()
