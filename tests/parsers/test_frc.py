"""Reading .frc files: what they mean, how people save and type them, and their faults."""

import pytest

from ffengine.parsers import read_library
from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.parsers.frc_reader import MAX_INCLUDE_DEPTH
from tests.parsers.samples import FRC, KCAL, edited, line_of, read_from, refusal, saved

ROW = "1.10 1 h+ c-1 1.11 836.8"
HEADING = "!Ver Ref I J R0 K2"


def bond(library, *key):
    return library.find("quadratic_bond", key).values


def test_newest_row_wins_even_when_reversed(tmp_path):
    entry = read_from(tmp_path, FRC).find("quadratic_bond", ("c-1", "h+"))
    assert entry.values == pytest.approx({"R0": 1.11, "K2": 200 * KCAL})
    assert (entry.row.version, entry.row.reference) == ("1.10", "1")
    assert entry.source == f"{tmp_path / 'sample'}, line {line_of(FRC, ROW)}"


def test_later_label_beats_a_newer_row(tmp_path):
    assert bond(read_from(tmp_path, FRC), "c-1", "c-1") == pytest.approx({"R0": 1.54, "K2": 300 * KCAL})


def test_table_has_names_and_units(tmp_path):
    table = read_from(tmp_path, FRC).table("quadratic_bond")
    assert (table.columns, table.units) == (("R0", "K2"), ("Å", "eV/Å^2"))
    assert table.keys == (("h+", "c-1"), ("c-1", "c-1"))
    assert table.column("R0") == pytest.approx([1.11, 1.54])


@pytest.mark.parametrize("spelling", ["frc", "json"])
def test_chosen_define_and_version_are_the_default_once_saved(tmp_path, spelling):
    plain = read_library(saved(read_from(tmp_path, FRC, define="plain"), spelling, tmp_path))
    assert (plain.name, bond(plain, "c-1", "c-1")["R0"]) == ("plain", 1.53)
    old = read_library(saved(read_from(tmp_path, FRC, version="1.9"), spelling, tmp_path))
    assert bond(old, "c-1", "h+")["R0"] == 1.09
    assert old.find("quadratic_bond", ("c-1", "c-1")) is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"define": "mian"}, "choose from main, plain"),
        ({"version": "x"}, "not a version"),
        ({"version": "0.1"}, "later"),
    ],
)
def test_bad_selection(tmp_path, options, words):
    with pytest.raises(FFEngineError, match=words):
        read_from(tmp_path, FRC, **options)


def test_redefined_template_keeps_its_place(tmp_path):
    templates = read_from(tmp_path, FRC).entries("templates")
    assert [(name, entry.values["smarts"]) for (name,), entry in templates.items()] == [
        ("h+", ["[H:1]C"]),
        ("c-1", ["[C:1]"]),
        ("a", ["[O:1]"]),
    ]
    assert templates["c-1",].row.line == line_of(FRC, '"c-1": {')


def test_reversed_key_swaps_bond_increments(tmp_path):
    library = read_from(tmp_path, FRC)
    assert library.find("bond_increments", ("h+", "c-1")).values == {"deltaij": 0.06, "deltaji": -0.06}
    assert library.find("bond_increments", ("c-1", "h+")).values == {"deltaij": -0.06, "deltaji": 0.06}


def test_scale_multiplies_a_column(tmp_path):
    library = read_from(tmp_path, edited(FRC, HEADING, "@scale K2 0.5"))
    assert bond(library, "c-1", "h+")["K2"] == pytest.approx(100 * KCAL)


@pytest.mark.parametrize(
    ("form", "values"),
    [("rmin-eps", f"{2 * 2 ** (1 / 6)} 0.25"), ("A-B", "4096 64"), ("A/r-B/r", "2 2")],
)
def test_lennard_jones_forms(tmp_path, form, values):
    library = read_from(tmp_path, edited(edited(FRC, "sigma-eps", form), "3.5 0.066", values))
    assert library.find("nonbond(12-6)", ("c-1",)).values == pytest.approx({"sigma": 2, "eps": 0.25 * KCAL})
    assert library.combination("nonbond(12-6)") == "geometric"


SAME_MEANING = {
    "CRLF": FRC.replace("\n", "\r\n"),
    "CR": FRC.replace("\n", "\r"),
    "tabs": FRC.replace(" 1 ", "\t1\t"),
    "indented": FRC.replace("\n", "\n  "),
    "non-breaking spaces": FRC.replace(" 1 ", "\u00a01\u00a0"),
    "byte-order mark": FRC.encode("utf-8-sig"),
    "Latin-1": FRC.encode("latin-1"),
    "UTF-16": FRC.encode("utf-16"),
    "decomposed Å": edited(FRC, "Å^2", "A\u030a^2"),
    "D exponent": edited(FRC, "836.8", "8.368D+02"),
    "typographic minus": edited(FRC, "-0.06", "−0.06"),
    "! note under the heading": edited(FRC, HEADING, HEADING + "\n! a b c d e f"),
    "# note": edited(FRC, ROW, "# check this\n" + ROW),
    "#note": edited(FRC, ROW, "#taken from the second paper\n" + ROW),
    "# disabled row": edited(FRC, ROW, "#9.0 1 c-1 h+ 9 9\n" + ROW),
    "note after a row": edited(FRC, ROW, ROW + " ! refitted"),
    "note after a header": edited(FRC, "#quadratic_bond patch", "#quadratic_bond patch ! mine"),
    "number after a header": edited(FRC, "#quadratic_bond patch", "#quadratic_bond patch 200"),
    "note in JSON": edited(FRC, ' "c-1": {', '! carbon\n "c-1": {'),
    "exact repeat": edited(FRC, ROW, f"{ROW}\n1.10 1 c-1 h+ 1.11 836.8"),
    "no first line, no #end": FRC.partition("\n")[2].removesuffix("#end\n"),
}


@pytest.mark.parametrize("variant", SAME_MEANING)
def test_variant_reads_and_saves_like_the_clean_file(tmp_path, variant):
    clean, library = read_from(tmp_path, FRC), read_from(tmp_path, SAME_MEANING[variant])
    assert compare_libraries(clean, library, tolerance=0) == []
    assert library.references["1"] == "@Author Ångström\n@Date 2020-01-01\nRésumé of the sources"
    assert compare_libraries(clean, read_library(saved(library, "frc", tmp_path)), tolerance=0) == []


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("1,11", "decimal point"),
        ("*****", "overflowed"),
        ("nan", "finite"),
        ("1e999", "finite"),
        ("1.1183.6", "together"),
    ],
)
def test_bad_number_names_line_and_column(tmp_path, cell, words):
    message = refusal(tmp_path, edited(FRC, "1.11", cell))
    assert f"sample, line {line_of(FRC, ROW)}, column 15: R0" in message
    assert words in message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (ROW, "1.10 1 h+ c-1 1.11", "has 3 cells"),
        (ROW, ROW + " 7", "has 5 cells"),
        (ROW, "1.10 1 h+ 1.11 836.8", "has 3 cells"),
        (ROW, "h+ c-1 1.11 836.8", "must begin with a version"),
        (ROW, "1.x 1 h+ c-1 1.11 836.8", "not a version"),
        (ROW, "1.9 1 h+ c-1 1.11 836.8", f"line {line_of(FRC, ROW) - 1}; remove one"),
        (ROW, "#TODO check\n" + ROW, "take the rows after it"),
        (ROW, "# charges updated\n" + ROW, "begin a note with '!'"),
        ("1.008 H 1", "1.008 H ! hydrogen", "has 3 cells"),
        ("@units R0 nm", "@units R1 nm", "no numeric column 'R1'"),
        ("@units R0 nm", "@units R0 furlong", "unknown unit 'furlong'"),
        ("@units R0 nm", "@units R0 kJ/mol", "does not convert to Å"),
        ("@units R0 nm", "@units R0 __import__('os')", "unit"),
        ("@units R0 nm", "@units R0 9**(9**9)", "cannot read the unit"),
        ("@units R0 nm", "@unit R0 nm", "does not take the modifier"),
        ("@type sigma-eps", "@type C6-C12", "choose from sigma-eps"),
        ("@type sigma-eps", "@scale eps 2", "does not take"),
        ("#quadratic_bond patch", "#quadratic_bond base", "already appears"),
        ("#quadratic_bond patch", "#quadratic_bond", "exactly one label"),
        ("1.0 1 atom_types base", "1.0 1 atom_types bsae", "listed here but missing"),
        ('["[C:1]"]', '["[C:1]",]', "invalid JSON"),
        ('["[C:1]"]', '"[C:1]"', "a list of strings"),
        ('"c-1": {', '"h+": {', "appears twice"),
    ],
)
def test_fault_names_its_line(tmp_path, old, new, words):
    message = refusal(tmp_path, edited(FRC, old, new))
    assert f"sample, line {line_of(FRC, old)}" in message
    assert words in message


def test_pair_row_that_lacks_a_type_is_not_taken_for_a_dreiding_row(tmp_path):
    text = edited(FRC, "#reference", "#buckingham base\n@type A-Rho-C\n1.0 1 c-1 1329.8 0.31 0\n#reference")
    assert "name 2 types" in refusal(tmp_path, text)


def test_rows_after_a_stray_end_are_not_dropped(tmp_path):
    assert "outside any section" in refusal(tmp_path, edited(FRC, ROW, "#end\n" + ROW))


def test_every_truncation_before_the_references_is_refused(tmp_path):
    for length in range(0, FRC.index("#reference") - 2, 5):
        assert "sample" in refusal(tmp_path, FRC[:length])


def test_unknown_section_survives_and_warns_when_listed(tmp_path):
    text = edited(FRC, "#reference", "#morse_bond base\n@units D eV\n1.0 1 c-1   h+ 4.3 1.8 1.09\n#reference")
    for spelling in ("frc", "json"):
        sections = read_library(saved(read_from(tmp_path, text), spelling, tmp_path)).sections
        (kept,) = (section for section in sections if section.kind == "morse_bond")
        assert [line.text for line in kept.body] == ["@units D eV", "1.0 1 c-1   h+ 4.3 1.8 1.09"]
    with pytest.warns(FFEngineWarning, match="#morse_bond base is of an unknown kind"):
        library = read_from(tmp_path, edited(text, "#define main", "#define main\n1.0 1 morse_bond base"))
    assert "morse_bond" in library.kinds


def test_unknown_section_with_a_heading_may_look_like_the_table_before_it(tmp_path):
    text = edited(FRC, "#quadratic_bond patch", f"#cubic_bond base\n{HEADING}\n9.0 1 c-1 h+ 2 3\n#quadratic_bond patch")
    assert bond(read_from(tmp_path, text), "c-1", "h+")["R0"] == 1.11


def test_includes_are_read_once_and_flattened_on_saving(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.frc").write_text("#include b.frc\n")
    (tmp_path / "parts/b.frc").write_text("#quadratic_bond extra\n1.0 1 h+ h+ 0.74 400\n#end\n")
    text = FRC + "#include parts/a.frc\n#include parts/b.frc\n#include saved.frc missing_ok\n"
    library = read_from(tmp_path, text)
    assert library.find("quadratic_bond", ("h+", "h+")).source == f"{tmp_path / 'parts/b.frc'}, line 2"
    assert bond(read_library(saved(library, "frc", tmp_path / "elsewhere")), "h+", "h+")["R0"] == 0.74


def test_include_can_splice_rows_into_a_table(tmp_path):
    (tmp_path / "rows").write_text(ROW)
    assert bond(read_from(tmp_path, edited(FRC, ROW, "#include rows")), "c-1", "h+")["R0"] == 1.11


def test_local_include_looks_in_the_seamm_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = edited(FRC, ROW, "#include local:mine.frc missing_ok")
    assert "#include local:mine.frc missing_ok" in saved(read_from(tmp_path, text), "frc", tmp_path).read_text()
    (tmp_path / "SEAMM/data/Forcefields").mkdir(parents=True)
    (tmp_path / "SEAMM/data/Forcefields/mine.frc").write_text(ROW)
    assert bond(read_from(tmp_path, text), "c-1", "h+")["R0"] == 1.11


def test_include_faults(tmp_path):
    (tmp_path / "other").write_text("#include sample\n")
    chain = " -> ".join(str(tmp_path / name) for name in ("sample", "other", "sample"))
    assert chain in refusal(tmp_path, FRC + "#include other\n")
    assert "missing_ok" in refusal(tmp_path, FRC + "#include absent\n")
    for depth in range(MAX_INCLUDE_DEPTH + 1):
        (tmp_path / f"{depth}").write_text(f"#include {depth + 1}\n")
    assert "nested more than" in refusal(tmp_path, FRC + "#include 0\n")
