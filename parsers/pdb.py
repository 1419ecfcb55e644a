"""PDB files. ASE's reader takes the name CA for calcium, keeps alternate locations, and drops bonds and charges."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from ffengine.parsers.connected import Connected, atoms_of, cell_of
from ffengine.parsers.errors import ParseError
from ffengine.parsers.records import Record

_COLUMNS = "PDB columns have fixed widths, with x, y and z in columns 31 to 54"
_CELL_COLUMNS = ((6, 15), (15, 24), (24, 33), (33, 40), (40, 47), (47, 54))
_TWO_READINGS = {"CA", "CD", "CE", "CM", "NA", "NB", "ND", "NE", "NH", "NO", "OG", "OS", "PA", "PB", "SG"}
_POLYMER_RESIDUE = re.compile(
    r"[NC]?(ALA|ARG|AS[NPH]|CY[SXM]|GL[NUHY]|HI[SDEP]|HS[DEP]|ILE|LEU|LY[SN]|MET|PHE|PRO|SER|THR|TRP|TYR|VAL)"
)
_CHARMM_IONS = {"SOD": "Na", "POT": "K", "CLA": "Cl", "CAL": "Ca", "LIT": "Li", "CES": "Cs", "RUB": "Rb", "BAR": "Ba"}
_CHARGE = re.compile(r"([1-9])([-+])|([-+])([1-9])")


class _Atom(NamedTuple):
    serial: str
    name: str
    residue: str
    symbol: str
    position: list[float]
    charge: int


def pdb_frames(text: str, file: str) -> list[Connected]:
    """Every model. The bonds are those of all CONECT records, and a cell holds until the next one."""
    models: list[tuple[list[Record], np.ndarray | None]] = []
    rows: list[Record] = []
    links: list[Record] = []
    cell = None
    for number, line in enumerate([*text.split("\n"), "END"], 1):
        record, keyword = Record(line, file, number), line[:6].upper()
        if keyword.startswith(("ATOM", "HETATM")):
            rows.append(record)
        elif keyword.startswith(("END", "MODEL", "CRYST1")) and rows:
            models.append((rows, cell))
            rows = []
        elif keyword == "CONECT":
            links.append(record)
        elif re.match(r"(?i)\s+(ATOM|HETATM|CRYST1|CONECT)[\s\d]", line):
            raise record.error(f"this record is indented, but {_COLUMNS}")
        if keyword == "CRYST1":
            cell = _cell(record)
    if len(models) == 1:  # some programs write the cell last
        models = [(models[0][0], cell)]
    pairs = {pair: record for record in links for pair in _pairs(record)}
    return [_frame(rows, cell, pairs) for rows, cell in models]


def _frame(rows: list[Record], cell: np.ndarray | None, pairs: dict[tuple[str, str], Record]) -> Connected:
    listed = list(map(_atom, _first_locations(rows)))
    atoms: Atoms = atoms_of([atom.symbol for atom in listed], [atom.position for atom in listed])
    atoms.set_array("atomtypes", np.array([atom.name for atom in listed]))
    atoms.set_array("residuenames", np.array([atom.residue for atom in listed]))
    if cell is not None:
        atoms.cell, atoms.pbc = cell, True
    if any(atom.charge for atom in listed):
        atoms.info["total_charge"] = sum(atom.charge for atom in listed)
    index, serials = {atom.serial: i for i, atom in enumerate(listed)}, {row.text[6:11].strip() for row in rows}
    if len(index) < len(listed):  # numbers have wrapped round, so bonds cannot be told apart
        return Connected.of(atoms, [])
    for pair, record in pairs.items():
        if missing := set(pair) - serials:
            raise record.error(f"there is no atom {min(missing)}; remove its bonds, or check that the file is complete")
    return Connected.of(atoms, [(index[a], index[b]) for a, b in pairs if a in index and b in index])


def _first_locations(rows: list[Record]) -> Iterator[Record]:
    """Of a residue's alternate locations, the first."""
    chosen: dict[str, str] = {}
    for row in rows:
        location = row.text[16:17].strip()
        if not location or chosen.setdefault(row.text[21:27], location) == location:
            yield row


def _atom(record: Record) -> _Atom:
    text = record.text
    fields = [text[start : start + 8].strip() for start in (30, 38, 46)]
    if len(text) < 54 or "\t" in text[:54] or (text[54:55].strip().isdigit() and text[55:56] != "."):
        raise record.error(f"this record is cut short or shifted; {_COLUMNS}")
    try:
        position = [record.number(field, "a coordinate") for field in fields]
    except ParseError as error:
        raise record.error(f"{error.cause}; {_COLUMNS}") from None
    sign = _CHARGE.fullmatch(text[78:80])
    charge = int((sign[2] or sign[3]) + (sign[1] or sign[4])) if sign else 0
    name, residue = text[12:16].strip(), text[17:21].strip()
    return _Atom(text[6:11].strip(), name, residue, _element(record, name, residue), position, charge)


def _element(record: Record, name: str, residue: str) -> str:
    """That of columns 77 and 78, or else what the atom's name leaves no doubt about."""
    stated = re.findall(r"(?<![A-Za-z])[A-Za-z]{1,2}(?=\s*$|[1-9][-+]\s*$|[-+][1-9]?\s*$)", record.text[66:].rstrip())
    letters, residue = re.sub("[^A-Za-z].*", "", name.lstrip("0123456789")), re.sub("[^A-Z]", "", residue.upper())
    one, two = letters[:1].upper(), letters[:2].capitalize()
    if stated and len(record.text.rstrip()) > 76:
        symbol = stated[-1].capitalize()
    elif letters.upper() == residue and (residue in _CHARMM_IONS or letters.capitalize() in atomic_numbers):
        symbol = _CHARMM_IONS.get(residue, letters.capitalize())
    elif two not in atomic_numbers or (letters[:2] != two and (one == "H" or _POLYMER_RESIDUE.fullmatch(residue))):
        symbol = one
    elif letters[:2] in _TWO_READINGS:
        raise record.error(f"the atom {name} may be {one} or {two}; give the elements in columns 77 and 78")
    else:
        symbol = two
    if symbol != "D" and not atomic_numbers.get(symbol):
        raise record.error(f"the atom {name!r} has no element; give it in columns 77 and 78, or remove a virtual site")
    return symbol


def _cell(record: Record) -> np.ndarray | None:
    """Edges of 1 Å or of none are the format's way of saying that there is no cell."""
    words = [record.text[start:stop] for start, stop in _CELL_COLUMNS]
    if any(len(word.split()) != 1 for word in words):
        raise record.error("CRYST1 has fixed columns: three edges of nine characters, then three angles of seven")
    if all(record.number(word.strip(), "a cell's edge") <= 1 for word in words[:3]):
        return None
    if (group := record.text[55:66].strip()).replace(" ", "").upper() not in ("", "P1"):
        raise record.error(
            f"the space group is {group}, so the atoms do not fill the cell. For the crystal, give a CIF or a PDB "
            "file in P 1; for these atoms alone, remove this line"
        )
    return cell_of(record, words)


def _pairs(record: Record) -> list[tuple[str, str]]:
    """Numbers run together from 10,000 on; below that they may be spaced in any way."""
    words = record.text[6:].split()
    if any(len(word) > 5 for word in words):
        words = [word for start in range(6, len(record.text), 5) if (word := record.text[start : start + 5].strip())]
    return [(words[0], other) for other in words[1:] if other != "0"]
