"""Changing a library as its format intends: new rows under a new version and reference, the old rows kept."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.frc_writer import framed, new_table
from ffengine.parsers.library import Entry, Library
from ffengine.parsers.model import Key, Row, Section, parse_version, reference_section
from ffengine.parsers.modifiers import Modifiers
from ffengine.parsers.schema import LAYOUTS, swap_halves
from ffengine.parsers.units import conversion_factor

Changes = Mapping[str, Mapping[Key, Mapping[str, float]]]  # kind -> key -> column -> value


def revise(library: Library, changes: Changes, note: str) -> Library:
    """A copy with some numbers changed, given in the units of ``library.entries``.

    Columns that are left out, or equal to the present value, keep their digits. A new key needs every column, and joins
    the last section of its kind. Each new row goes into the section of the row that it supersedes.
    """
    numbers = {row.reference for section in library.sections for row in section.rows} | set(library.references)
    reference = str(1 + max((int(n) for n in numbers if n.isdecimal() and len(n) < 10), default=0))
    blank = Row(_next_version(library), reference, (), (), file=f"{library.name}, reference {reference}")
    additions: dict[tuple[str, str], list[Row]] = {}
    for kind, rows in changes.items():
        modifiers = {section.label: Modifiers(section) for section in library.selected(kind)}
        for key, values in rows.items():
            old = library.find(kind, key)
            if old is None or any(old.values.get(name) != value for name, value in values.items()):
                label = old.label if old else _label_for_new_rows(library, kind)
                converter = modifiers.get(label) or Modifiers(Section(kind))
                additions.setdefault((kind, label), []).append(
                    _new_row(old, converter, replace(blank, key=key), values)
                )
    if not additions:
        return library
    *opening, closing = framed(library.standalone_sections())
    sections = [replace(s, body=(*s.body, *additions.pop((s.kind, s.label), ()))) for s in opening]
    first_reference = next((i for i, section in enumerate(sections) if section.kind == "reference"), len(sections))
    sections[first_reference:first_reference] = [new_table(*header, rows) for header, rows in additions.items()]
    cited = reference_section(reference, note, ["@Author ffengine", f"@Date {date.today()}"])
    return Library([*sections, cited, closing], library.path)


def _next_version(library: Library) -> str:
    """Today's date, or failing that a count after the newest version there is."""
    today = f"{date.today():%Y.%m.%d}"
    newest = max(row.age for section in library.sections for row in section.rows)
    if parse_version(today) > newest:
        return today
    year, month, day, count = (*newest.release, 0, 0, 0)[:4]
    return f"{newest.epoch}!" * bool(newest.epoch) + f"{year}.{month:02}.{day:02}.{count + 1}"


def _label_for_new_rows(library: Library, kind: str) -> str:
    parents = (*LAYOUTS[kind].follows, kind) if kind in LAYOUTS else ()
    homes = [section for parent in parents for section in library.selected(parent)]
    if not homes:
        raise FFEngineError(f"{library.name} has no #{kind} table to take new rows; add one to its #define")
    return homes[-1].label


def _new_row(old: Entry | None, modifiers: Modifiers, row: Row, values: Mapping[str, float]) -> Row:
    columns = modifiers.layout.columns
    what = f"{modifiers.kind} {' '.join(row.key)}"
    for name, value in values.items():
        if name not in [column.name for column in columns if not column.is_text] or not math.isfinite(value):
            raise FFEngineError(f"cannot set {name} of {what} to {value}: give a finite value for a numeric column")
    if old is None and set(values) != set(modifiers.layout.names):
        raise FFEngineError(f"the new row {what} needs a number for each of {', '.join(modifiers.layout.names)}")

    wanted = dict(old.file_values) if old else {}
    for column in columns:
        if column.name in values and (old is None or values[column.name] != old.values[column.name]):
            wanted[column.name] = float(values[column.name]) / conversion_factor(column.file_unit, column.unit)
    cells = modifiers.write([wanted[column.name] for column in columns], row)
    if old is None:
        return replace(row, values=cells)

    # A cell that comes out as it did before keeps the digits of the old row, which no conversion has touched.
    before = modifiers.write(list(old.file_values.values()), row)
    digits = (old.row.values * 2)[: len(cells)] if modifiers.layout.mirrored else old.row.values
    if modifiers.layout.mirrored and old.row.key != row.key:
        digits = swap_halves(digits)
    elif not modifiers.layout.mirrored:
        row = replace(row, key=old.row.key)  # SEAMM does not match ReaxFF keys in reverse
    kept = [digits[i : i + 1] if cell == before[i] else (cell,) for i, cell in enumerate(cells)]
    return replace(row, values=tuple(value for cell in kept for value in cell), comment=old.row.comment)
