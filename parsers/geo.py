"""The ``geo`` file of a ReaxFF training set: named BGF structures, each with how it is to be relaxed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from os import PathLike
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from ffengine.parsers.connected import cell_of
from ffengine.parsers.errors import ParseError
from ffengine.parsers.records import Record, read_records
from ffengine.parsers.units import conversion_factor

KCAL = conversion_factor("kcal/mol", "eV")

_RESTRAINT_ATOMS = {"BOND": 2, "ANGLE": 3, "TORSION": 4}
_NOT_INPUT = {
    "REMARK", "FORMAT", "CONECT", "ORDER", "UNIT", "ENERGY", "FORCEFIELD", "PERIOD", "AXES", "SGNAME", "CELLS",
}  # fmt: skip
_COORDINATE = r"([-+]?(?:\d++\.\d*+|\.\d++)(?:[eEdD][-+]?\d++)?)(?:\s++|(?=-)|$)"  # a minus may touch the number before
_COORDINATES = re.compile(r"(?:[^\s.,*]++\s++)*+" + _COORDINATE * 3)


class Restraint(NamedTuple):
    """E = height (1 − exp(−stiffness (x − target)²)), on a distance in Å or an angle in radians."""

    atoms: tuple[int, ...]
    target: float
    height: float  # eV
    stiffness: float


@dataclass
class Geometry:
    name: str
    source: str
    atoms: Atoms = field(default_factory=Atoms)
    relaxed: bool = True
    cell_mode: int | None = None  # the number after CELL OPT
    cell_held: bool = False  # NO CELL OPT
    tolerance: float | None = None  # ENDPO: the root mean square force at which to stop, eV/Å
    restraints: list[Restraint] = field(default_factory=list)
    fixed: list[int] = field(default_factory=list)


def read_geo(path: str | PathLike[str]) -> dict[str, Geometry]:
    geometries: dict[str, Geometry] = {}
    block: list[Record] = []
    for record in read_records(path):
        keyword = record.words[0].upper()
        if keyword.startswith(("BIOGRF", "XTLGRF")):
            if any(line.words[0].upper().startswith(("DESCRP", "HETATM", "ATOM")) for line in block):
                raise record.error(f"a new structure starts, but the one from line {block[0].line} has no END")
            block = []  # a title
        elif keyword != "END":
            block.append(record)
        elif block:
            geometry, block = _structure(block), []
            if geometries.setdefault(geometry.name, geometry) is not geometry:
                raise record.error(
                    f"{geometry.name} is already defined at {geometries[geometry.name].source}; rename one"
                )
    if block:
        raise block[-1].error("the last structure has no END; the file is cut short")
    if not geometries:
        raise ParseError("there are no BGF structures in this file", path)
    return geometries


def _structure(block: list[Record]) -> Geometry:
    by_keyword: dict[str, list[Record]] = {}
    for record in block:
        by_keyword.setdefault(record.words[0].upper().rstrip("0123456789"), []).append(record)
    names, rows = by_keyword.pop("DESCRP", []), by_keyword.pop("HETATM", []) + by_keyword.pop("ATOM", [])
    if len(names) != 1 or len(names[0].words) < 2 or not rows:
        raise block[0].error("a structure needs one DESCRP line with its name, and HETATM lines")
    symbols, positions = zip(*map(_atom, sorted(rows, key=lambda row: row.line)), strict=True)
    geometry = Geometry(names[0].words[1], names[0].source, Atoms(symbols, positions))
    for keyword, records in by_keyword.items():
        for record in records if keyword not in _NOT_INPUT else ():
            _apply(keyword, record, geometry)
    if geometry.cell_mode is not None and not geometry.atoms.pbc.any():
        raise names[0].error(f"{geometry.name} asks for CELL OPT, but has no CRYSTX line")
    return geometry


def _atom(record: Record) -> tuple[str, list[float]]:
    found = re.match(r"[A-Za-z]++\s*+\d++\s++([A-Za-z]{1,2})\S*+\s*+", record.text)
    if not found or (symbol := found[1].capitalize()) not in atomic_numbers:
        raise record.error("expected an atom's number and then its element")
    if not (numbers := _COORDINATES.match(record.text, found.end())):
        raise record.error("expected three finite coordinates, each with a decimal point")
    if found[1] != symbol and re.match(rf"{symbol[0]}(?![A-Za-z])", record.text[numbers.end() :]) and symbol[1:]:
        raise record.error(f"{found[1]} would be {symbol}, but its type says {symbol[0]}; name the atom by its element")
    return symbol, [record.number(word, "a coordinate") for word in numbers.groups()]


def _apply(keyword: str, record: Record, geometry: Geometry) -> None:
    words, atoms = record.words[1:], geometry.atoms
    if keyword == "RUTYPE":
        _run_type(record, geometry)
    elif keyword == "CRYSTX" and len(words) == 6:
        atoms.cell, atoms.pbc = _cell(record), True
    elif keyword in _RESTRAINT_ATOMS and len(words) >= _RESTRAINT_ATOMS[keyword] + 4:
        geometry.restraints.append(_restraint(record, _RESTRAINT_ATOMS[keyword], len(atoms)))
    elif keyword == "FIXATOMS" and len(words) == 2:
        first, last = sorted(atom_indices(record, words, len(atoms), distinct=False))
        geometry.fixed += range(first, last + 1)
    elif keyword == "MOLCHARGE" and len(words) == 3:
        if atom_indices(record, words[:2], len(atoms), distinct=False) != (0, len(atoms) - 1):
            raise record.error("charges are equilibrated over a whole structure; give one MOLCHARGE for all its atoms")
        atoms.info["total_charge"] = record.number(words[2], "the charge")
    else:
        raise record.error(
            f"cannot use {record.text[:40]!r}. Understood are RUTYPE, CRYSTX with six numbers, BOND, ANGLE and "
            "TORSION RESTRAINT with their atoms, target and two force constants, FIXATOMS and MOLCHARGE"
        )


def _run_type(record: Record, geometry: Geometry) -> None:
    match record.text.upper().split()[1:]:
        case ["NORMAL", "RUN"] | ["MAXMOV", _]:  # MAXMOV picks the minimiser
            pass
        case ["SINGLE", "POINT"]:
            geometry.relaxed = False
        case ["MAXIT", count]:
            geometry.relaxed &= record.whole(count, "MAXIT", least=0) > 1
        case ["ENDPO", value]:
            geometry.tolerance = record.number(value, "ENDPO") * KCAL
        case ["NO", "CELL", "OPT"]:
            geometry.cell_held = True
        case ["CELL", "OPT"]:
            geometry.cell_mode = 0
        case ["CELL", "OPT", "0" | "1" | "2" | "3" | "4" as mode]:
            geometry.cell_mode = int(mode)
        case _:
            raise record.error(
                f"cannot use {record.text[:40]!r}. The run types are NORMAL RUN, SINGLE POINT, MAXIT n, MAXMOV n, "
                "ENDPO x, CELL OPT 0 to 4, and NO CELL OPT"
            )


def _cell(record: Record) -> np.ndarray:
    """BGF puts c along z and b in the yz plane, the mirror order of ASE's convention."""
    a, b, c, alpha, beta, gamma = record.words[1:]
    return cell_of(record, [c, b, a, gamma, beta, alpha])[::-1, ::-1]


def _restraint(record: Record, count: int, n_atoms: int) -> Restraint:
    """Further columns move the target during dynamics, and have no effect on a relaxation."""
    words = record.words[2:]
    target, height, stiffness = (record.number(word, "a restraint's value") for word in words[count : count + 3])
    atoms = atom_indices(record, words[:count], n_atoms)
    return Restraint(atoms, target if count == 2 else np.radians(target), height * KCAL, stiffness)


def atom_indices(record: Record, words: list[str], n_atoms: int, distinct: bool = True) -> tuple[int, ...]:
    indices = tuple(record.whole(word, "an atom's number") - 1 for word in words)
    if max(indices, default=0) >= n_atoms:
        raise record.error(f"there is no atom {max(indices) + 1}; the structure has {n_atoms}")
    if distinct and len(set(indices)) < len(indices):
        raise record.error("an atom is named twice")
    return indices
