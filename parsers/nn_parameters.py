"""The classical parameters of a ReaxFF-nn library, named like ``Desi_C-H``, as the tables of ReaxFF and back."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ffengine.parsers.errors import FFEngineWarning
from ffengine.parsers.model import Key
from ffengine.parsers.nn_document import Members
from ffengine.parsers.reaxff_columns import COLUMNS, ReaxFFColumn
from ffengine.parsers.schema import Column
from ffengine.parsers.tables import ParameterTable

KCAL_PER_MOL = 4.3364432032e-2  # eV; I-ReaxFF's value, which is 8 parts in a million above ASE's
TAPER_RADIUS = 10.0  # Å, whatever "swb" says


def _names(listing: str) -> dict[str, str]:
    """Our name for each of theirs: ``ours:theirs``, or theirs alone where ours only adds ``p_``."""
    return {item.rpartition(":")[0] or f"p_{item}": item.rpartition(":")[2] for item in listing.split()}


_PAIR = "d_vdw:Devdw r_vdw:rvdw alpha:alfa r_sigma:rosi r_pi:ropi r_pipi:ropp"
NAMES = {
    "general": _names("""boc1 boc2 coa2 coa3 coa4 cot2 lp1 ovun3 ovun4 ovun6 ovun7 ovun8 pen2 pen3 pen4 tor2 tor3 tor4
        val6 val8 val9 val10 vdw1 bond_order_cutoff:cutoff"""),
    "thresholds": _names("angle_order:acut hydrogen_bond_order:hbtol"),
    "atoms": _names(f"""{_PAIR} valency:val valency_e:vale valency_angle:valang valency_boc:valboc mass:mass chi:chi
        eta:mu gamma:gamma gamma_w:gammaw boc3 boc4 boc5 lp2 ovun2 ovun5 val3 val5"""),
    "bonds": _names("""de_sigma:Desi de_pi:Depi de_pipi:Depp be1 be2 bo1 bo2 bo3 bo4 bo5 bo6 ovun1 correct_13:corr13
        correct_overcoordination:ovcorr"""),
    "off_diagonal": _names(_PAIR),
    "angles": _names("theta0:theta0 val1 val2 val4 val7 pen1 coa1"),
    "torsions": _names("v1:V1 v2:V2 v3:V3 tor1 cot1"),
    "hydrogen_bonds": _names("r_hb:rohb p_hb1:Dehb p_hb2:hb1 p_hb3:hb2"),
    "offsets": _names("energy:atomic"),
}  # fmt: skip
_COLUMNS = COLUMNS | {"thresholds": tuple(ReaxFFColumn(name, "") for name in NAMES["thresholds"])}
_SPARSE = ("angles", "torsions", "hydrogen_bonds", "offsets")  # I-ReaxFF leaves their zeros out of its files

Row = tuple[Key, dict[str, float], str]


class _Spelling(NamedTuple):
    """One way in which a file may name the values of a row."""

    table: str
    key: Key

    def member(self, column: str) -> str:
        suffix = "-".join(self.key).replace("*", "X")
        return NAMES[self.table][column] + f"_{suffix}" * bool(suffix)


def _factor(table: str, column: ReaxFFColumn) -> float:
    """From the file's value to the table's. "atomic" is subtracted from the energy."""
    return -1.0 if table == "offsets" else KCAL_PER_MOL if column.unit == "kcal/mol" else 1.0


def read_tables(p: Members) -> dict[str, ParameterTable]:
    elements = _keys(p, "rosi", 1)
    if not elements:
        raise p.error("", 'this ReaxFF-nn library declares no elements; "p" needs entries such as "rosi_C"')
    for name in ("cutoff", "acut", "hbtol"):
        if p.number(name) <= 0:
            raise p.error(name, f'"{name}" must be positive; correct it')
    bonds = _keys(p, "bo1", 2)
    for key in bonds:
        if missing := [name for name in key if (name,) not in elements]:
            raise p.error(f"bo1_{'-'.join(key)}", f"the element {missing[0]} has no atomic parameters; add them")
        if key[0] < key[1] and key[::-1] in bonds:
            raise p.error(f"bo1_{'-'.join(key)}", f"the bond {'-'.join(key)} is also given in reverse; remove one")
    keys: dict[str, list[Key]] = {"general": [()], "thresholds": [()], "atoms": elements, "bonds": bonds}
    keys |= {"torsions": _torsion_keys(p), "hydrogen_bonds": _keys(p, "rohb", 3), "offsets": elements}
    rows = {table: [_row(p, table, key) for key in listed] for table, listed in keys.items()}
    rows["general"][0][1]["taper_upper"] = TAPER_RADIUS
    for (symbol,), values, _ in rows["atoms"]:
        values["hbond_role"] = 1.0 if symbol == "H" else 2.0
    atoms = {symbol: values for (symbol,), values, _ in rows["atoms"]}
    rows["off_diagonal"] = [_pair_row(p, key, atoms) for key in bonds if key[0] != key[1]]
    rows["angles"] = list(_angle_rows(p))
    return {table: _table(table, rows[table]) for table in NAMES}


def row_members(table: str, key: Key, values: Mapping[str, float], p: Mapping[str, float]) -> dict[str, float]:
    """The members of "p" that give a row these values. Those that already do keep their digits."""
    spellings = [key]
    if table == "angles" and any(_Spelling(table, key[::-1]).member(column) in p for column in NAMES[table]):
        spellings.append(key[::-1])
    if table == "atoms":
        spellings.append(key * 2)  # I-ReaxFF repeats an element's values for its like pair, and ignores the copy
    members = {}
    for spelling in spellings:
        for column in _COLUMNS[table]:
            if column.name in NAMES["off_diagonal" if len(spelling) > len(key) else table]:
                name, factor = _Spelling(table, spelling).member(column.name), _factor(table, column)
                unchanged = name in p and p[name] * factor == values[column.name]
                members[name] = p[name] if unchanged else values[column.name] / factor + 0.0
    return members


def _table(table: str, rows: list[Row]) -> ParameterTable:
    names, units = zip(*((c.name, Column(c.name, c.unit).unit) for c in _COLUMNS[table]), strict=True)
    return ParameterTable.from_rows(names, units, ((k, [v.get(n, 0.0) for n in names], at) for k, v, at in rows))


def _keys(p: Members, name: str, length: int) -> list[Key]:
    suffixes = (member.removeprefix(f"{name}_") for member in p.values if member.startswith(f"{name}_"))
    return [key for suffix in suffixes if len(key := tuple(suffix.split("-"))) == length]


def _row(p: Members, table: str, key: Key, converted: bool = True) -> Row:
    spelling, values, source = _Spelling(table, key), {}, ""
    for column in _COLUMNS[table]:
        if column.name in NAMES[table] and ((name := spelling.member(column.name)) in p or table not in _SPARSE):
            values[column.name] = p.number(name) * (_factor(table, column) if converted else 1.0)
            source = source or p.source(name)
    return key, values, source


def _pair_row(p: Members, key: Key, atoms: Mapping[str, Mapping[str, float]]) -> Row:
    """A pair that is not listed takes geometric means; a radius of -1 means that it has no such bond."""
    spelling = _Spelling("off_diagonal", key)
    if spelling.member("r_vdw") in p:
        return _row(p, "off_diagonal", key)
    values = {}
    for column in NAMES["off_diagonal"]:
        a, b = (atoms[symbol][column] for symbol in key)
        if min(a, b) <= 0 and column not in ("r_pi", "r_pipi"):
            raise p.error("", f'"{spelling.member(column)}" is missing and has no geometric mean; add that pair')
        values[column] = math.sqrt(a * b) if min(a, b) > 0 else -1.0
    return key, values, p.source(f"bo1_{'-'.join(key)}")


def _angle_rows(p: Members) -> Iterator[Row]:
    """I-ReaxFF converts an angle's energies from kcal/mol only if it has a theta0, and takes the others as eV."""
    listed = set(_keys(p, "theta0", 3))
    found: dict[Key, Row] = {}
    for key in dict.fromkeys(key for name in NAMES["angles"].values() for key in _keys(p, name, 3)):
        row = _row(p, "angles", key, converted=key in listed)
        first = found.setdefault(min(key, key[::-1]), row)
        if any(first[1].setdefault(column, value) != value for column, value in list(row[1].items())):
            message = f"{row[2]}: the angle {'-'.join(key)} differs from its reverse, whose values are used for both"
            warnings.warn(message, FFEngineWarning, stacklevel=2)
    yield from found.values()


def _torsion_keys(p: Members) -> list[Key]:
    """I-ReaxFF takes a-b-c-d and a-c-b-d for one torsion, and the first row for it counts."""
    found: dict[Key, Key] = {}
    for a, b, c, d in _keys(p, "tor1", 4):
        if (a == "X") == (d == "X"):
            key = ("*", b, c, "*") if a == "X" else (a, b, c, d)
            found.setdefault((*sorted((a, d)), *sorted((b, c))), key)
    return list(found.values())
