"""A library as the tables of ReaxFF, and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.library import Entry, Library
from ffengine.parsers.model import Key
from ffengine.parsers.nn_library import NetworkLibrary
from ffengine.parsers.reaxff_columns import COLUMNS, GENERAL, REPEATED_ANGLES, SECTIONS, section_columns
from ffengine.parsers.revision import revise
from ffengine.parsers.schema import LAYOUTS, Column
from ffengine.parsers.tables import ParameterTable
from ffengine.parsers.units import conversion_factor

__all__ = ["ParameterTable", "ReaxFFRequirements", "reaxff_requirements", "reaxff_tables", "with_values"]

TABLES = ("general", "atoms", "bonds", "off_diagonal", "angles", "torsions", "hydrogen_bonds", "offsets")
LOW_GRADIENT_TABLES = ("low_gradient_atoms", "low_gradient_pairs")

# QEq fields carry a placeholder of 0 or 0.5 as their bond softness; ACKS2 needs hundreds.
LEAST_ACKS2_SOFTNESS = 10.0


@dataclass(frozen=True)
class ReaxFFRequirements:
    """What an engine must implement to evaluate a field."""

    charges: Literal["qeq", "acks2", "none"]
    low_gradient: bool


class Cell(NamedTuple):
    """One number of a ReaxFF table and its place in the library."""

    kind: str
    entry: Entry
    column: str

    @property
    def file_value(self) -> float:
        return self.entry.file_values[self.column]


def reaxff_tables(library: Library, names: tuple[str, ...] | None = None) -> dict[str, ParameterTable]:
    """The tables in ``ffield`` column order, with energies in eV: by default, all that the library uses."""
    if isinstance(library, NetworkLibrary):
        return {name: table for name, table in library.tables.items() if names is None or name in names}
    tables = {}
    for name in names or TABLES + LOW_GRADIENT_TABLES * _has_low_gradient(library):
        units = [Column(column.name, column.unit).unit for column in COLUMNS[name]]
        factors = [conversion_factor(column.unit, unit) for column, unit in zip(COLUMNS[name], units, strict=True)]
        rows = (
            (key, [cell.file_value * f for cell, f in zip(cells, factors, strict=True)], _newest_source(cells))
            for key, cells in table_cells(library, name)
        )
        tables[name] = ParameterTable.from_rows([column.name for column in COLUMNS[name]], units, rows)
    return tables


def reaxff_requirements(library: Library) -> ReaxFFRequirements:
    softness = reaxff_tables(library, ("general",))["general"].column("bond_softness")[0]
    stated = library.metadata.get("charges", "qeq").lower().partition("/")[0]
    low_gradient = _has_low_gradient(library)
    if stated == "none":
        return ReaxFFRequirements("none", low_gradient)
    if stated not in ("qeq", "acks2"):
        row = library.entries("metadata")["charges",].row
        raise row.error(f"ReaxFF has no charge model {stated!r}; write qeq/reaxff, acks2/reaxff or none")
    return ReaxFFRequirements("acks2" if stated == "acks2" or softness >= LEAST_ACKS2_SOFTNESS else "qeq", low_gradient)


def with_values(library: Library, tables: Mapping[str, ParameterTable], note: str) -> Library:
    """A library that holds the given tables. Changed rows get a new version and a reference that holds the note."""
    known = library.tables if isinstance(library, NetworkLibrary) else COLUMNS
    if unknown := set(tables) - set(known):
        raise FFEngineError(f"ReaxFF has no table {min(unknown)!r}; choose from {', '.join(known)}")
    if isinstance(library, NetworkLibrary):
        for name, new in tables.items():
            _check_replacement(name, library.tables[name], new, may_grow=False)
        return library.with_tables(tables, note)
    changes: dict[str, dict[Key, dict[str, float]]] = {}
    for name, old in reaxff_tables(library, tuple(tables)).items():
        new = tables[name]
        _check_replacement(name, old, new, may_grow=name == "offsets")
        if name == "offsets":
            rows = zip(new.keys, new.column("energy").tolist(), strict=True)
            changes[SECTIONS[name][0]] = {key: {"energy": energy} for key, energy in rows}
            continue
        cells = [cells for _, cells in table_cells(library, name)]
        for i, j in zip(*np.nonzero(new.values != old.values), strict=True):
            kind, entry, column = cells[i][j]
            # General parameters share one column of the file, which therefore has no unit to convert by.
            factor = conversion_factor(COLUMNS[name][j].unit, old.units[j]) if kind == GENERAL else 1.0
            changes.setdefault(kind, {}).setdefault(entry.key, {})[column] = float(new.values[i, j]) / factor
    revised = revise(library, changes, note)
    check_reaxff(revised)
    return revised


def check_reaxff(library: Library) -> None:
    """Raise for a ReaxFF library that is incomplete or names elements it does not declare."""
    for kind in library.unknown_terms:
        raise library.selected(kind)[0].error(f"ReaxFF has no terms #{kind}; correct the name, or unlist it in #define")
    tables = reaxff_tables(library, tuple(COLUMNS))
    if reaxff_requirements(library).low_gradient:
        for (name,) in set(tables["atoms"].keys) - set(tables["low_gradient_atoms"].keys):
            raise ParseError(f"{name} has no low-gradient parameters, but other elements do; add them", library.path)


def table_cells(library: Library, table: str) -> list[tuple[Key, list[Cell]]]:
    """Each row of a table: its elements, and its numbers in ``ffield`` order."""
    if library.form != "reaxff":
        raise FFEngineError(f"{library.name} in {library.path} has the form {library.form}; give a ReaxFF library")
    if table == "general":
        return [((), [_general_cell(library, column.frc_name) for column in COLUMNS[table]])]
    elements = _elements(library)
    kind_of = {column: kind for kind, columns in section_columns(table).items() for column in columns}
    rows = []
    for parts in _join(library, SECTIONS[table]):
        key = _element_key(parts[SECTIONS[table][0]], table, elements)
        rows.append((key, [Cell(kind_of[c], parts[kind_of[c]], c.frc_name) for c in COLUMNS[table]]))
    if table == "angles":
        for first, entry in _repeated_angles(library):
            cells = [Cell(REPEATED_ANGLES, entry, column.frc_name) for column in COLUMNS[table]]
            rows.append((_element_key(first, table, elements), cells))
    return rows


def _has_low_gradient(library: Library) -> bool:
    return bool(library.entries(*SECTIONS["low_gradient_atoms"]))


def _check_replacement(name: str, old: ParameterTable, new: ParameterTable, may_grow: bool) -> None:
    same_rows = set(old.keys) <= set(new.keys) if may_grow else new.keys == old.keys
    if new.columns != old.columns or not same_rows or new.values.shape != (len(new.keys), len(new.columns)):
        raise FFEngineError(f"the table {name} must keep the rows and columns that the library gave it")
    for i, j in np.argwhere(~np.isfinite(new.values)):
        where = " ".join((name, *new.keys[i], new.columns[j]))
        raise FFEngineError(f"{where} is {new.values[i, j]}; a library holds only finite values")


def _newest_source(cells: list[Cell]) -> str:
    """A row can span several lines of a .frc file; name the first of the most recent ones."""
    return max((cell.entry.row for cell in cells), key=lambda row: (row.age, -row.line)).source


def _general_cell(library: Library, name: str) -> Cell:
    entry = library.find(GENERAL, (name,))
    if entry is None:
        line = next((section.line for section in library.selected(GENERAL)), None)
        raise ParseError(f"the general parameter {name} is missing; add it to #{GENERAL}", library.path, line)
    return Cell(GENERAL, entry, "Value")


def _elements(library: Library) -> set[str]:
    elements: set[str] = set()
    for (name,), entry in library.entries(SECTIONS["atoms"][0]).items():
        if name.capitalize() in elements:
            raise entry.row.error(f"the element {name} is declared under two spellings; keep one")
        elements.add(name.capitalize())
    if not elements:
        raise ParseError(f"no elements are declared; add #{SECTIONS['atoms'][0]} to the #define", library.path)
    return elements


def _join(library: Library, kinds: tuple[str, ...]) -> Iterator[dict[str, Entry]]:
    """For each key, its entry in every one of the sections that share a table's columns."""
    present = {key: entry for kind in kinds for key, entry in library.entries(kind).items()}
    for key, entry in present.items():
        for kind in kinds:
            if key not in library.entries(kind):
                raise entry.row.error(f"{' '.join(entry.key)} has a row here but none in #{kind}; add it there")
        yield {kind: library.entries(kind)[key] for kind in kinds}


def _element_key(entry: Entry, table: str, elements: set[str]) -> Key:
    key = tuple(name.capitalize() for name in entry.key)
    named = key[1:3] if table == "torsions" and key[0] == key[3] == "*" else key
    for name in named:
        if name == "*":
            raise entry.row.error("ReaxFF allows '*' only for both ends of a torsion at once; name the elements")
        if name not in elements:
            raise entry.row.error(f"the element {name} has no atomic parameters; add them or remove this row")
    return key


def _repeated_angles(library: Library) -> Iterator[tuple[Entry, Entry]]:
    """Further rows of an angle, each with the first row. A later label that replaces the first replaces them all."""
    (kind,) = SECTIONS["angles"]
    rank = {section.label: position for position, section in enumerate(library.selected(kind))}
    for entry in library.entries(REPEATED_ANGLES).values():
        first = library.find(kind, entry.key[: LAYOUTS[kind].key_length])
        if first is None:
            raise entry.row.error(f"the angle {' '.join(entry.key[:3])} has no first row; move this one to #{kind}")
        if rank.get(entry.label, len(rank)) >= rank[first.label]:
            yield first, entry
