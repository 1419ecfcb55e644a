import copy
import json
from dataclasses import replace

import pytest

from ffengine.parsers import read_library
from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.errors import FFEngineError, FFEngineWarning, ParseError
from ffengine.parsers.reaxff import reaxff_tables, with_values
from tests.reaxff.nn_samples import EVALUATED, grown, published

KCAL = 4.3364432032e-2


def written(tmp_path, change=lambda document: None, encoding="utf-8"):
    document = copy.deepcopy(grown().document)
    change(document)
    (path := tmp_path / "library.json").write_text(json.dumps(document, indent=1), encoding)
    return path


def value(library, table, key, column):
    table = reaxff_tables(library)[table]
    return table.column(column)[table.keys.index(key)]


def changed(library, table, key, column, number):
    old = reaxff_tables(library)[table]
    values = old.values.copy()
    values[old.keys.index(key), old.columns.index(column)] = number
    return with_values(library, {table: replace(old, values=values)}, "a note")


@pytest.mark.parametrize("name", [*EVALUATED, "h22"])
def test_published_library_round_trips_exactly(name, tmp_path):
    library = read_library(published(name))
    with_values(library, reaxff_tables(library), "no change").save_json(tmp_path / "copy")
    original, saved = (json.loads(path.read_text()) for path in (published(name), tmp_path / "copy"))
    assert json.dumps(saved) == json.dumps(original)


def test_tables_have_the_files_values_and_lines():
    library, text = read_library(published("CHNO")), published("CHNO").read_text()
    p, m = (json.loads(text)[part] for part in "pm")
    assert value(library, "bonds", ("C", "H"), "de_sigma") == p["Desi_C-H"] * KCAL
    assert value(library, "offsets", ("N",), "energy") == -p["atomic_N"]
    assert value(library, "message_network", ("O",), "w2_3_5") == m["fmw_O"][1][3][5]
    line = int(library.tables["bonds"].sources[0].rpartition(" ")[2])
    assert '"Desi_C-C"' in text.splitlines()[line - 1]


def test_a_change_touches_only_its_value():
    library = read_library(published("CHNO"))
    revised = changed(library, "bonds", ("C", "H"), "p_bo1", -0.05)
    assert revised.document == library.document | {
        "p": library.document["p"] | {"bo1_C-H": -0.05},
        "provenance": "a note",
    }
    assert [(x.table, x.key, x.column) for x in compare_libraries(library, revised)] == [("bonds", ("C", "H"), "p_bo1")]


def test_angle_without_theta0_is_in_electron_volts_until_it_gets_one():
    library = read_library(published("CarbonSp2"))
    height = library.document["p"]["val1_C-O-O"]
    assert value(library, "angles", ("C", "O", "O"), "p_val1") == height
    p = changed(library, "angles", ("C", "O", "O"), "theta0", 70.0).document["p"]
    assert p["val1_C-O-O"] == p["val1_O-O-C"] == pytest.approx(height / KCAL)


def test_a_change_that_the_format_cannot_hold_is_refused():
    with pytest.raises(FFEngineError, match="cannot hold a change of general taper_upper"):
        changed(grown(), "general", (), "taper_upper", 8.0)


@pytest.mark.parametrize("spelling", ["frc", "ffield"])
def test_networks_are_saved_only_as_json(spelling, tmp_path):
    with pytest.raises(FFEngineError, match=r"has networks, which .* cannot hold\. Save it as JSON"):
        getattr(grown(), f"save_{spelling}")(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(encoding, tmp_path):
    assert compare_libraries(read_library(written(tmp_path, encoding=encoding)), grown()) == []


@pytest.mark.parametrize(
    ("part", "name", "content", "words"),
    [
        ("p", "bo1_H-O", "0,1", '"bo1_H-O" must be a number'),
        ("p", "bo1_H-Zn", 1.0, "Zn has no atomic parameters"),
        ("p", "cutoff", 0.0, '"cutoff" must be positive'),
        ("m", "fmwi_O", [[1.0], [2.0, 3.0]], '"fmwi_O" must hold 7 × 9 numbers'),
        ("m", "febo_C-C", ["1"], '"febo_C-C" must hold 1 numbers'),
        ("rcut", "C-C", 50, "must be from 0 to 10 Å"),
        (None, "mf_layer", [1e9, 1], "a width up to 256"),
        (None, "messages", 1e6, "from 0 to 16"),
    ],
)
def test_a_bad_member_is_named_with_its_place(part, name, content, words, tmp_path):
    path = written(tmp_path, lambda document: (document[part] if part else document).update({name: content}))
    with pytest.raises(ParseError, match=words) as caught:
        read_library(path)
    assert path.read_text().splitlines()[caught.value.line - 1][caught.value.column - 1 :].startswith(f'"{name}"')


@pytest.mark.parametrize(("part", "name"), [("p", "chi_O"), ("p", "Desi_C-H"), ("p", "acut"), ("m", "fewo_H-O")])
def test_a_missing_member_is_never_zero(part, name, tmp_path):
    with pytest.raises(ParseError, match=f'"{part}" lacks "{name}"'):
        read_library(written(tmp_path, lambda document: document[part].pop(name)))


def test_an_angle_that_differs_from_its_reverse_draws_a_warning(tmp_path):
    with pytest.warns(FFEngineWarning, match="H-C-C differs from its reverse"):
        read_library(written(tmp_path, lambda document: document["p"].update({"theta0_H-C-C": 1.0})))
