"""A small clean file of each format that we read, and what reading one gives, in a form that can be compared."""

import json
import random
import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np

from ffengine.opls import reading
from ffengine.parsers import read_library
from ffengine.parsers.ffield_writer import ffield_text
from ffengine.parsers.geo import read_geo
from ffengine.parsers.json_format import json_text
from ffengine.parsers.nn_library import NetworkLibrary
from ffengine.parsers.nn_networks import Shape, row_members
from ffengine.parsers.nn_parameters import NAMES
from ffengine.parsers.params import read_params
from ffengine.parsers.reading import parse_library
from ffengine.parsers.reaxff import reaxff_tables
from ffengine.parsers.trainset import read_trainset
from tests.parsers.samples import FRC, shipped

# Chloroacetate: a two-letter element, a charge and a double bond.
SYMBOLS = ["Cl", "C", "C", "O", "O", "H", "H"]
POSITIONS = [
    (-1.652, 0.215, 0.031), (-0.021, -0.512, -0.024), (1.154, 0.471, 0.012), (0.931, 1.703, 0.055),
    (2.262, -0.127, -0.015), (0.021, -1.187, 0.836), (0.003, -1.109, -0.941),
]  # fmt: skip
BONDS = [(1, 2, 1), (2, 3, 1), (3, 4, 2), (3, 5, 1), (2, 6, 1), (2, 7, 1)]
_ATOMS = [(i + 1, symbol, *position) for i, (symbol, position) in enumerate(zip(SYMBOLS, POSITIONS, strict=True))]
_TRIPOS = ["Cl", "C.3", "C.2", "O.co2", "O.co2", "H", "H"]
_CHARGES = [-0.25, -0.15, 0.8, -0.75, -0.75, 0.05, 0.05]

XYZ = "7\nchloroacetate\n" + "".join(f"{s:2} {x:9.4f} {y:9.4f} {z:9.4f}\n" for _, s, x, y, z in _ATOMS)
SDF = (
    "chloroacetate\n  ffengine          3D\n\n  7  6  0  0  0  0  0  0  0  0999 V2000\n"
    + "".join(f"{x:10.4f}{y:10.4f}{z:10.4f} {s:3} 0  0  0  0  0  0\n" for _, s, x, y, z in _ATOMS)
    + "".join(f"{i:3}{j:3}{order:3}  0\n" for i, j, order in BONDS)
    + "M  CHG  1   5  -1\nM  END\n$$$$\n"
)
MOL2 = (
    "@<TRIPOS>MOLECULE\nchloroacetate\n7 6 1\nSMALL\nUSER_CHARGES\n\n@<TRIPOS>ATOM\n"
    + "".join(
        f"{i:4} {s + str(i):4} {x:9.4f} {y:9.4f} {z:9.4f} {_TRIPOS[i - 1]:6} 1 MOL {_CHARGES[i - 1]:8.4f}\n"
        for i, s, x, y, z in _ATOMS
    )
    + "@<TRIPOS>BOND\n"
    + "".join(f"{n:4} {i:4} {j:4} {order}\n" for n, (i, j, order) in enumerate(BONDS, 1))
)
PDB = (
    "CRYST1   12.000   13.000   14.000  90.00 100.00  90.00 P 1           1\n"
    + "".join(
        f"HETATM{i:5} {s.upper():>2}{i}  MOL A   1    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00          {s.upper():>2}"
        + "1-" * (i == 5)
        + "\n"
        for i, s, x, y, z in _ATOMS
    )
    + "".join(f"CONECT{i:5}{j:5}\n" for i, j, _ in BONDS)
    + "END\n"
)
CIF = """\
data_silica
_cell_length_a 4.9160(2)
_cell_length_b 4.9160(2)
_cell_length_c 5.4054
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 120
_symmetry_space_group_name_H-M 'P 32 2 1'
_symmetry_cell_setting trigonal
loop_
_symmetry_equiv_pos_as_xyz
'x, y, z'
'y, x, 2/3-z'
'-y, x-y, 2/3+z'
'-x, -x+y, 1/3-z'
'-x+y, -x, 1/3+z'
'x-y, -y, -z'
loop_
_atom_site_label
_atom_site_type_symbol
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Si1 Si 0.4697 0.0000 0.0000 1.0
O1 O 0.4135 0.2669 0.1191 1.0
"""
SMI = "CCO ethanol\nClCC(=O)[O-] chloroacetate\nc1ccccc1C#N benzonitrile\n"
CSV = "name,smiles,mass\nethanol,CCO,46.07\nchloroacetate,ClCC(=O)[O-],93.49\nbenzonitrile,c1ccccc1C#N,103.12\n"


def _bgf(name, *records):
    rows = [f"HETATM {i:5} {s:<17}{x:10.5f}{y:10.5f}{z:10.5f} {s:>5}  0 0  0.00000" for i, s, x, y, z in _ATOMS]
    return "\n".join(["BIOGRF 200", f"DESCRP {name}", "REMARK a note", *records, *rows, "END", "", ""])


GEO = (
    _bgf("Anion", "RUTYPE SINGLE POINT", "MOLCHARGE   1    7 -1.00")
    + _bgf("pulled", "BOND RESTRAINT    1   2  2.2000 7500.00  5.0000  0.0000000", "FIXATOMS 3 4")
    + _bgf("solid", "RUTYPE CELL OPT 0", "CRYSTX    6.10000    7.20000    8.30000   90.00000  100.00000   90.00000")
)
TRAINSET = """\
CHARGE
Anion 0.1 1 -0.25
ENDCHARGE
GEOMETRY
pulled 0.01 2 3 1.53
pulled 1.0 1 2 3 112.5
ENDGEOMETRY
FORCES
Anion 5.0 2 1.5 -2.0 3.25
ENDFORCES
CELL PARAMETERS
solid 0.05 a 6.125
ENDCELL PARAMETERS
HEATFO
Anion 2.0 -57.8
ENDHEATFO
ENERGY
1.0 + pulled/1 - Anion/1 20.5
2.0 solid /2 - Anion /2 -4.25
ENDENERGY
"""
PARAMS = "3 2 1 0.1 220.5 140.25\n5 3 1 0.1 60.0 90.0\n2 1 14 0.01 5.5 10.0\n1 4 1 0.1 -2.5 80.0\n"


def _network_json():
    """A ReaxFF-nn library for carbon, with made-up numbers."""
    keys = {"general": "", "thresholds": "", "atoms": "_C", "bonds": "_C-C", "angles": "_C-C-C", "torsions": "_X-C-C-X"}
    names = [name + suffix for table, suffix in keys.items() for name in NAMES[table].values()]
    document = {"p": {name: round(0.5 + place / 37, 4) for place, name in enumerate(names)}, "m": {}}
    document |= {"MessageFunction": 3, "EnergyFunction": 1, "BOFunction": 0, "messages": 1}
    document |= {"mf_layer": [2, 1], "be_layer": [2, 0], "rcut": {"C-C": 2.5}, "rcutBond": {"C-C": 1.9}}
    for shape, key in ((Shape.of("fm", [2, 1], 3, 3), ("C",)), (Shape.of("fe", [2, 0], 3, 1), ("C", "C"))):
        document["m"] |= row_members(shape, key, np.linspace(-1, 1, sum(shape.sizes)).round(4))
    return json.dumps(document, indent=1) + "\n"


@cache
def samples():
    """The text of each sample, by its file name."""
    return {
        "library.frc": FRC, "ffield": ffield_text(shipped("CH_2018")), "network.json": _network_json(),
        "library.json": json_text(parse_library(FRC, "sample").sections), "geo": GEO, "trainset.in": TRAINSET,
        "params": PARAMS, "list.smi": SMI, "table.csv": CSV, "ion.sdf": SDF * 2, "ion.mol2": MOL2 * 2, "ion.pdb": PDB,
        "ion.xyz": XYZ * 2, "quartz.cif": CIF,
    }  # fmt: skip


def _library(path):
    library = read_library(path)
    if isinstance(library, NetworkLibrary) or library.form == "reaxff":
        return {name: (table.keys, table.values.tolist()) for name, table in reaxff_tables(library).items()}
    return {kind: {key: dict(entry.values) for key, entry in library.entries(kind).items()} for kind in library.kinds}


def _atoms(atoms):
    where = (atoms.positions.round(9) + 0.0).tolist(), (atoms.cell.array.round(9) + 0.0).tolist(), atoms.pbc.tolist()
    return list(atoms.symbols), where, atoms.info.get("total_charge"), atoms.info.get("mapped_smiles")


def _geo(path):
    return [(*_atoms(g.atoms), {**vars(g), "atoms": None, "source": None}) for g in read_geo(path).values()]


def _trainset(path):
    (geo := path.with_name("clean.geo")).write_text(GEO)
    lines, left_out = read_trainset(path, read_geo(geo))
    for note in left_out:
        warnings.warn(note, stacklevel=1)
    return [line[:4] for line in lines]


def _params(path):
    library = shipped("CH_2018")
    return [(each.place, each.bounds, each.linked) for each in read_params(path, library, _tables())]


@cache
def _tables():
    return reaxff_tables(shipped("CH_2018"))


def _smiles(path):
    return [record.mixture().smiles for record in reading.read_molecules(path)]


def _structures(path):
    return [_atoms(atoms) for atoms in reading.read_structures(path)]


_READERS = {"library.frc": _library, "ffield": _library, "network.json": _library, "geo": _geo, "params": _params}
_READERS |= {"library.json": _library, "trainset.in": _trainset, "list.smi": _smiles, "table.csv": _smiles}


def meaning(sample, path):
    """All that matters of the file at ``path``, read as a file of the sample's format."""
    return _READERS.get(sample, _structures)(Path(path))


def meaning_of(sample, content, folder):
    (path := folder / sample).write_bytes(content if isinstance(content, bytes) else content.encode())
    return meaning(sample, path)


_JUNK = [
    *"#!@>{}[]()\",':;*/\\=-+.0 \t\n\0\x0c\u2028é²٣", "-1", "0.0", "999999999", "9" * 400, "9" * 5000, "1e308",
    "1e-320", "1e999", "nan", "-inf", "null", "true", "[]", "{}", "\\ud800", "X", "Uup", "END", "#end", "#include ",
    "@units", "\n1.0 1 x", " " * 20_000, "(" * 3000, "a" * 20_000, "1." * 5000,
    "Properties=species:S:1:pos:R:999999999",
]  # fmt: skip


def damaged(text, seed):
    """The text after one to four random edits of its characters, words or lines; now and then, of its bytes."""
    rng = random.Random(seed)
    for _ in range(rng.choice([1, 1, 2, 4])):
        split = rng.choice([list, re.compile(r"[\w.]+|.", re.DOTALL).findall, re.compile(r".*\n?").findall])
        parts = split(text) or [""]
        filled = [i for i, part in enumerate(parts) if part.strip()] or [0]
        here, there, junk = rng.choice(filled), rng.choice(filled), rng.choice(_JUNK)
        match rng.randrange(13):
            case 0 | 1:
                del parts[here : here + rng.choice([1, 1, 3, 30])]
            case 2 | 3:
                parts.insert(here, rng.choice([parts[here], parts[there]]))
            case 4 | 5:
                parts[here], parts[there] = parts[there], parts[here]
            case 6:
                del parts[here:]
            case 7 | 8:
                parts.insert(here, junk)
            case _:
                parts[here] = junk
        text = "".join(parts)
    data = bytearray(text.encode())
    if data and rng.random() < 0.05:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)
