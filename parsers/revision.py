"""Changing a library as its format intends: new rows under a new version and reference, the old rows kept."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.frc_writer import framed, new_table
from ffengine.parsers.library import Library
from ffengine.parsers.model import Key, Row, Section, parse_version, reference_section
from ffengine.parsers.modifiers import Modifiers
from ffengine.parsers.schema import LAYOUTS
from ffengine.parsers.units import conversion_factor

Changes = Mapping[str, Mapping[Key, Mapping[str, float]]]  # kind -> key -> column -> value


def revise(library: Library, changes: Changes, note: str) -> Library:
    """A copy with some numbers changed, given in the units of ``library.entries``.

    Columns that are left out, or equal to the present value, keep their digits. A new key needs every column, and joins
    the last section of its kind. Each new row goes into the section of the row that it supersedes.
    """
    sections = {(s.kind, s.label, i if s.kind in ("end", "version") else 0): s for i, s in enumerate(_framed(library))}
    numbers = {row.reference for section in library.sections for row in section.rows} | set(library.references)
    reference = str(1 + max((int(n) for n in numbers if n.isdecimal() and len(n) < 10), default=0))
    blank = Row(_next_version(library), reference, (), (), file=f"{library.name}, reference {reference}")
    *opening, closing = sections
    additions: dict[tuple[str, str, int], list[Row]] = {}
    for kind, rows in changes.items():
        for key, values in rows.items():
            entry = library.find(kind, key)
            if entry and all(entry.values.get(name) == value for name, value in values.items()):
                continue
            place = (kind, entry.label if entry else _label_for_new_rows(library, kind), 0)
            if place not in sections:
                sections[place] = new_table(kind, place[1], ())
                opening.insert(next((i for i, p in enumerate(opening) if p[0] == "reference"), len(opening)), place)
            row = _new_row(library, sections[place], replace(blank, key=key), values)
            additions.setdefault(place, []).append(row)
    if not additions:
        return library
    revised = [replace(sections[p], body=(*sections[p].body, *additions.get(p, ()))) for p in opening]
    cited = reference_section(reference, note, ["@Author ffengine", f"@Date {date.today()}"])
    return Library([*revised, cited, sections[closing]], library.path)


def _framed(library: Library) -> list[Section]:
    return framed(library.standalone_sections())


def _next_version(library: Library) -> str:
    """Today's date, or failing that a count after the newest version there is."""
    today = f"{date.today():%Y.%m.%d}"
    newest = max(row.age for section in library.sections for row in section.rows)
    if parse_version(today) > newest:
        return today
    year, month, day, count = (*newest.release, 0, 0, 0)[:4]
    return f"{newest.epoch}!" * bool(newest.epoch) + f"{year}.{month:02}.{day:02}.{count + 1}"


def _label_for_new_rows(library: Library, kind: str) -> str:
    homes = [section for parent in (*LAYOUTS[kind].follows, kind) for section in library.selected(parent)]
    if not homes:
        raise FFEngineError(f"{library.name} has no #{kind} section to take new rows; add one to its #define")
    return homes[-1].label


def _new_row(library: Library, section: Section, row: Row, values: Mapping[str, float]) -> Row:
    modifiers = Modifiers(section)
    columns = modifiers.layout.columns
    what = f"{section.kind} {' '.join(row.key)}"
    for name, value in values.items():
        if name not in [column.name for column in columns if not column.is_text] or not math.isfinite(value):
            raise FFEngineError(f"cannot set {name} of {what} to {value}: give a finite value for a numeric column")
    old = library.find(section.kind, row.key)
    if old is None and set(values) != set(modifiers.layout.names):
        raise FFEngineError(f"the new row {what} needs a number for each of {', '.join(modifiers.layout.names)}")

    wanted = dict(old.file_values) if old else {}
    for column in columns:
        if column.name in values and (old is None or values[column.name] != old.values[column.name]):
            wanted[column.name] = float(values[column.name]) / conversion_factor(column.file_unit, column.unit)
    cells = modifiers.write([wanted[column.name] for column in columns], row)
    if old is None:
        return replace(row, values=cells)

    before = modifiers.write(list(old.file_values.values()), row)
    digits = (old.row.values * 2)[: len(cells)] if modifiers.layout.mirrored else old.row.values
    if modifiers.layout.mirrored and old.row.key != row.key:
        digits = digits[len(cells) // 2 :] + digits[: len(cells) // 2]
    elif not modifiers.layout.mirrored:
        row = replace(row, key=old.row.key)  # SEAMM does not match ReaxFF keys in reverse
    kept = [digits[i : i + 1] if cell == before[i] else (cell,) for i, cell in enumerate(cells)]
    return replace(row, values=tuple(value for cell in kept for value in cell), comment=old.row.comment)
