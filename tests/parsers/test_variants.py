"""Each format as people really save and type it: the clean file's result, or a message that names the cause."""

import gzip
import re
import warnings

import numpy as np
import pytest

from ffengine import FFEngineError
from ffengine.opls.reading import read_structures
from tests.parsers.formats import BONDS, CIF, MOL2, PDB, POSITIONS, SDF, SYMBOLS, meaning, meaning_of, samples

NEGATIVE = re.compile(r"(?<=[\s\[])-(?=\d)")
DECIMAL = re.compile(r"(?<![\w.\"])(\d+)\.(\d\d+)(?![\w.\"])")

# Every format must read these.
SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": lambda text: text.replace("chloroacetate", "chloroacétate").encode("cp1252"),
    "no last line end": lambda text: text.rstrip("\n"),
    "blank lines at the end": lambda text: text + "\n \n\n",
    "blank first line": lambda text: "\n" + text,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "typographic minus": lambda text: NEGATIVE.sub("\u2212", text),
}
# These break the rules of some formats, which may then refuse them.
TYPED = {
    "tabs": lambda text: re.sub("  +", "\t", text),
    "single spaces": lambda text: re.sub("  +", " ", text),
    "indented": lambda text: re.sub("(?m)^(?=.)", "  ", text),
    "not indented": lambda text: re.sub("(?m)^ +", "", text),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "title row": lambda text: "Results of the second run\n" + text,
    "note first": lambda text: "# checked on Monday\n" + text,
    "note last": lambda text: text + "# checked on Monday\n",
    "note inside": lambda text: re.sub(r"\n(?=(.*\n){3}$)", "\n# checked on Monday\n", text, count=1),
    "decimal commas": lambda text: DECIMAL.sub(r"\1,\2", text),
    "Fortran exponents": lambda text: DECIMAL.sub(r"\1.\2D+00", text),
    "exponents": lambda text: DECIMAL.sub(r"\1.\2E+00", text),
    "plus signs": lambda text: re.sub(r"(?<= ) (?=\d+\.\d\d)", "+", text),
    "no leading zeros": lambda text: re.sub(r"(?<= )0(?=\.\d\d)", " ", text),
    "curly quotes": lambda text: re.sub(r'"([^"]*)"', "\u201c\\1\u201d", text),
    "upper case": str.upper,
    "lower case": str.lower,
}
# In SMILES and in type names, the case of a letter is part of the meaning; so are the names in a geo file.
CASE_MATTERS = {"list.smi", "table.csv", "geo"}

PDB_NAMES = re.sub(r"(?m)^(HETATM.{48}).*", r"\1", PDB)
GAFF = {"Cl": "cl", "C.3": "c3", "C.2": "c", "O.co2": "o", "H": "h1"}
V3000 = "\n".join(
    ["chloroacetate", "", "", "  0  0  0  0  0  0  0  0  0  0999 V3000", "M  V30 BEGIN CTAB", "M  V30 COUNTS 7 6 0 0 0"]
    + ["M  V30 BEGIN ATOM"]
    + [f"M  V30 {i + 1} {SYMBOLS[i]} {x} {y} {z} 0{' CHG=-1' * (i == 4)}" for i, (x, y, z) in enumerate(POSITIONS)]
    + ["M  V30 END ATOM", "M  V30 BEGIN BOND"]
    + [f"M  V30 {n} {order} {i} {j}" for n, (i, j, order) in enumerate(BONDS, 1)]
    + ["M  V30 END BOND", "M  V30 END CTAB", "M  END", "$$$$", ""]
)
OPERATIONS = CIF[CIF.index("loop_") : CIF.rindex("loop_")]


def retyped(spell):
    return re.sub(r"(?<=\d )(\S+)(?= +1 MOL)", lambda found: spell(GAFF[found[1]]), MOL2) * 2


# By sample: the text to replace (None: all of it), its replacement, and the message (None: the clean file's result).
PARTICULAR = {
    "library.frc": [("#quadratic_bond base\n@", "#Quadratic_Bond base\n@", "listed here but missing|unknown section")],
    "network.json": [
        ('"boc1": 0.5', '"boc1": NaN', "line 3, column 11: .*must be finite"),
        ('"boc1": 0.5', '"boc1": 1e999', "line 3.*too large"),
        ('"boc1": 0.5', '"boc1": 0,5', "line 3.*decimal points"),
        ('"boc1": 0.5', '"boc1": 0.5, "boc1": 0.5', None),
        ('"boc1": 0.5', '"boc1": 0.5, "boc1": 0.6', "line 3.*appears twice"),
        ('"boc1": 0.5', '"boc1": "0.5"', "must be a number"),
    ],
    "geo": [
        ("BIOGRF 200", "XTLGRF200", None),
        ("HETATM", "hetatm", None),
        (" Cl   ", " CL1  ", None),
        ("  -0.02100  -0.51200", "  -0.02100-0.51200", None),
        ("   0.03100", "   0", "three finite coordinates"),
        ("   0.21500   0.03100", "   0.215000.03100", "three finite coordinates"),
        ("     2 C ", "     2 CA", "CA would be Ca, but its type says C"),
        ("FIXATOMS 3 4", "FIXATOMS 4 3", None),
    ],
    "trainset.in": [
        ("ENDCELL PARAMETERS", "end cell parameters", None),
        ("+ pulled/1 - Anion/1", "+pulled -Anion", None),
        ("/2 -4.25", "/2 - 4.25", "found '-' where a structure's name belongs"),
        ("20.5", "20.5 21.5", "found '20.5' where a structure's name belongs"),
        ("20.5", "20.5 kcal/mol", "line 18"),
        ("Anion 0.1", "anion 0.1", "but has Anion; letter case counts"),
    ],
    "params": [("220.5 140.25", "140.25 220.5 ! De", None), ("3 2 1", "3.0 2 1", "whole number")],
    "list.smi": [
        ("CCO ethanol", "SMILES Name\nCCO ethanol", None),
        ("CCO ethanol", "CCO from_smiles", None),
        ("CCO ethanol", '"CCO","ethanol"', None),
        ("CCO ethanol", "CCO;ethanol", None),
        ("CCO ethanol", "OCC |$;;$| ethanol", None),
        ("ClCC", "smiles name\nClCC", None),
    ],
    "table.csv": [
        (",", ";", None),
        (",", "\t", None),
        (",", " | ", None),
        ("name,", "sep=,\nname,", None),
        ("name,", "A table of SMILES\n\nname,", None),
        ("smiles", "Canonical SMILES", None),
        ("smiles", "SMILES (neutral form)", None),
        ("ethanol", '"ethanol, dry\n99%"', None),
    ],
    "ion.xyz": [
        ("Cl ", "17 ", None),
        ("Cl ", "Cl1 ", None),
        ("Cl ", "CL1 ", "label CL1"),
        ("chloroacetate", "=== Anne's \"best [one", None),
        ("chloroacetate", "", None),
        ("chloroacetate", " i =        0, time =        0.000, E =      -688.1", None),
        ("chloroacetate\n", "", "frame 0"),
        ("7\n", "6\n", "expected the number of atoms"),
        ("    0.2150", "", "atom 0 has 3 values"),
    ],
    "ion.sdf": [
        (None, V3000 * 2, None),
        (None, V3000.replace("0.215", "0,215"), "decimal point"),
        ("chloroacetate\n", "", None),
        ("chloroacetate", "converted to V2000", None),
        ("M  END\n", "M  END\n>  <energy>\n-1,5\n\n", None),
        ("$$$$\n", "", "put a line \\$\\$\\$\\$ between"),
        (" Cl  0  0  0  0  0  0", " Cl  0  0  0  0  0  0  0  0  0  9", None),
        (None, re.sub(r"(?m)^(.{20}).{10}(?= [A-Z][l ] )", r"\1    0.0000", SDF), "flat drawing"),
        (None, SDF[:300], "line 1: chloroacetate cannot be read"),
    ],
    "ion.mol2": [
        (None, retyped(str.lower), None),
        (None, retyped(str.upper), None),
        ("chloroacetate", "", None),
        ("chloroacetate", "1234", None),
        ("7 6 1", "7", None),
        ("O.co2 ", "LP    ", "names no element"),
        (None, MOL2[:-40], "gives 6 bonds, but"),
    ],
    "ion.pdb": [
        (None, PDB_NAMES, None),
        (None, PDB_NAMES.replace(" C2  MOL", " CA  ALA").replace(" H6 ", "HO12"), None),
        (None, PDB_NAMES.replace(" C2 ", " CA "), "CA may be C or Ca"),
        (None, PDB_NAMES.replace(" H6 ", " MW "), "virtual site"),
        (None, "MODEL        1\n" + PDB.replace("CONECT", "ENDMDL\nCONECT", 1), None),
        (None, re.sub(r"(HETATM    7.{5}) (.*\n)", r"\1A\2HETATM    8  H7 B\2", PDB), None),
        ("CRYST1", "ORIGX1      2.000000  0.000000  0.000000        1.00000\nCRYST1", None),
        ("END\n", "", None),
        ("CONECT    1    2", "CONECT 1 2 2", None),
        ("CONECT    1    2", "CONECT    1    9", "there is no atom 9"),
        ("P 1       ", "P 1 21 1  ", "space group is P 1 21 1"),
        (None, PDB[:200], "cut short"),
    ],
    "quartz.cif": [
        ("Si1 Si ", "SI1 SI ", None),
        ("Si1 Si ", "Si1 Si4+ ", None),
        ("_symmetry_space_group_name_H-M 'P 32 2 1'\n", "", None),
        ("data_silica", "data_global\n_journal_year 1980\ndata_silica", None),
        ("0.1191 1.0", "0.1191 0.5", "site 2 has the occupancy 0.5"),
        ("0.0000 1.0", "0.0000 1.0 d", "Wrong number 7 of tokens"),
        ("_cell_length_c 5.4054\n", "", "_cell_length_c is missing"),
        (None, CIF.replace("_atom_site_type_symbol\n", "").replace("Si1 Si", "SI1").replace("O1 O", "O1"), "S or Si"),
        (None, CIF.replace(OPERATIONS, "").replace("P 32 2 1", "F d -3 m"), "227 has several settings"),
    ],
}


@pytest.fixture(params=list(samples()))
def sample(request):
    return request.param


def outcome(sample, content, folder):
    """'same', 'misread', or the message."""
    clean = meaning_of(sample, samples()[sample], folder)
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            return "same" if meaning_of(sample, content, folder) == clean else "misread"
    except (FFEngineError, UserWarning) as error:
        return str(error)


def changed(sample, ways):
    """Each way that makes a difference to the sample, with its result."""
    text = samples()[sample]
    ways = {name: way for name, way in ways.items() if not (name.endswith("case") and sample in CASE_MATTERS)}
    return {name: way(text) for name, way in ways.items() if way(text) != text}


def test_every_way_of_saving_reads_the_same(sample, tmp_path):
    found = {name: outcome(sample, content, tmp_path) for name, content in changed(sample, SAVED).items()}
    assert found == dict.fromkeys(found, "same")


def test_no_way_of_typing_is_misread(sample, tmp_path):
    found = {name: outcome(sample, content, tmp_path) for name, content in changed(sample, TYPED).items()}
    assert [name for name, result in found.items() if result == "misread"] == []


def test_compressed_and_awkwardly_named(sample, tmp_path):
    path = tmp_path / "résultats (copy 2) @home" / f"{sample.upper()}.gz"
    path.parent.mkdir()
    path.write_bytes(gzip.compress(samples()[sample].encode()))
    assert meaning(sample, path) == meaning_of(sample, samples()[sample], tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [pytest.param(name, *case, id=f"{name}-{i}") for name, cases in PARTICULAR.items() for i, case in enumerate(cases)],
)
def test_what_is_particular_to_a_format(name, old, new, message, tmp_path):
    content = new if old is None else samples()[name].replace(old, new)
    assert content != samples()[name]
    assert re.search(message or "^same$", outcome(name, content, tmp_path))


@pytest.mark.parametrize("name", ["ion.sdf", "ion.mol2", "ion.pdb"])
def test_the_clean_files_hold_the_ion(name, tmp_path):
    (tmp_path / name).write_text(samples()[name])
    for bonds in (True, False):
        atoms = read_structures(tmp_path / name, bonds)[-1]
        assert (list(atoms.symbols), atoms.info["total_charge"]) == (SYMBOLS, -1)
        np.testing.assert_allclose(atoms.positions, POSITIONS)


def test_quartz_has_its_density_and_bond_length(tmp_path):
    (tmp_path / "quartz.cif").write_text(CIF)
    (quartz,) = read_structures(tmp_path / "quartz.cif")
    assert quartz.get_masses().sum() / quartz.get_volume() * 1.66054 == pytest.approx(2.646, abs=0.002)
    assert np.sort(quartz.get_all_distances(mic=True)[0])[1:5] == pytest.approx(1.61, abs=0.01)


@pytest.mark.parametrize(("cell", "n_atoms"), [("4.546 4.546 11.862 90 90 120", 6), ("4.746 " * 3 + "57.23 " * 3, 2)])
def test_rhombohedral_axes_follow_from_the_cell(cell, n_atoms, tmp_path):
    tags = [line.split()[0] for line in CIF.splitlines()[1:7]]
    site = "Bi 0 0 0.2339" if n_atoms == 6 else "Bi 0.2339 0.2339 0.2339"
    columns = "\n".join(f"_atom_site_{name}" for name in ("label", "fract_x", "fract_y", "fract_z"))
    text = "".join(f"{tag} {value}\n" for tag, value in zip(tags, cell.split(), strict=True))
    text += f"_symmetry_Int_Tables_number 166\n_symmetry_cell_setting trigonal\nloop_\n{columns}\n{site}\n"
    (tmp_path / "bismuth.cif").write_text("data_Bi\n" + text)
    (bismuth,) = read_structures(tmp_path / "bismuth.cif")
    assert (len(bismuth), bismuth.get_volume() / len(bismuth)) == (n_atoms, pytest.approx(35.38, abs=0.02))
