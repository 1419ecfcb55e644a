"""A ReaxFF library to the ``ffield`` text that LAMMPS reads."""

from __future__ import annotations

import re
from itertools import count, takewhile

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.ffield_reader import VALUES_PER_LINE
from ffengine.parsers.library import Library
from ffengine.parsers.model import Key, one_line
from ffengine.parsers.reaxff import reaxff_requirements, table_cells
from ffengine.parsers.reaxff_columns import COLUMNS, GENERAL, SECTIONS, extra_general_name
from ffengine.parsers.schema import canonical_key

_MAX_TITLE_BYTES = 1000  # LAMMPS reads lines into 1024 bytes, and would take the rest for the next line
_TAGS = re.compile(r"(?<!\S)(?:(?:DATE|UNITS|CHARGES):(?:\s+\S+)?|OMITTED: energy offsets[^;]*;|COMMENT:)")


def ffield_text(library: Library) -> str:
    atoms = _rows(library, "atoms")
    numbers = {name: number for number, ((name,), _) in enumerate(atoms, 1)} | {"*": 0}
    dispersion = dict(_rows(library, "low_gradient_atoms"))
    lines = [_title(library), *_general(library), *_heading("atoms", len(atoms))]
    for key, values in atoms:
        lines += _record(f" {key[0]:2}", values)
        if dispersion:
            if key not in dispersion:
                raise FFEngineError(f"{library.name} has no low-gradient parameters for {key[0]}; add them")
            lines += _record("   ", dispersion[key])
    for table in ("bonds", "off_diagonal", "angles", "torsions", "hydrogen_bonds"):
        rows = _with_dispersion(library) if dispersion and table == "off_diagonal" else _rows(library, table)
        lines += _heading(table, len(rows))
        for key, values in rows:
            lines += _record("".join(f" {numbers[name]:2}" for name in key), values)
    return "\n".join(lines) + "\n"


def _rows(library: Library, table: str) -> list[tuple[Key, list[float]]]:
    return [(key, [cell.file_value for cell in cells]) for key, cells in table_cells(library, table)]


def _with_dispersion(library: Library) -> list[tuple[Key, list[float]]]:
    """The off-diagonal rows with their low-gradient coefficient; a negative one asks for the mixing rule."""
    (kind,) = SECTIONS["off_diagonal"]
    pairs = {canonical_key(kind, key): values for key, values in _rows(library, "low_gradient_pairs")}
    return [(key, row + pairs.get(canonical_key(kind, key), [-1.0])) for key, row in _rows(library, "off_diagonal")]


def _title(library: Library) -> str:
    """The tags that programs read come first; the references follow, newest first, as far as they fit."""
    title = f"UNITS: real CHARGES: {reaxff_requirements(library).charges}"
    if offsets := _rows(library, "offsets"):
        listing = " ".join(f"{name}={energy!r}" for (name,), (energy,) in offsets)
        title += f" OMITTED: energy offsets in eV per atom, to be added to the energy: {listing};"
    cited = {entry.row.reference for kind in library.kinds for entry in library.entries(kind).values()}
    prose = [_prose(text) for number, text in library.references.items() if number in cited]
    title += " COMMENT: " + one_line(_TAGS.sub(" ", one_line(" ".join(reversed(prose)))))
    return title.encode()[:_MAX_TITLE_BYTES].decode(errors="ignore").rstrip()


def _prose(reference: str) -> str:
    before_bibtex = re.split(r"(?m)^@(?:bibtex|\w+\{)", reference)[0]
    return " ".join(line for line in before_bibtex.split("\n") if not line.startswith(("@", "!", ">")))


def _general(library: Library) -> list[str]:
    ((_, values),) = _rows(library, "general")
    names = [column.name for column in COLUMNS["general"]]
    further = (library.find(GENERAL, (extra_general_name(position),)) for position in count(len(names) + 1))
    values += [entry.file_values["Value"] for entry in takewhile(bool, further) if entry]
    names += ["unused"] * (len(values) - len(names))
    lines = [f" {_number(value)} ! {name}" for value, name in zip(values, names, strict=True)]
    return [f"{len(values):3}       ! Number of general parameters", *lines]


def _heading(table: str, rows: int) -> list[str]:
    """The count, and a line of names for each line of a record: readers skip exactly that many."""
    names = [column.name for column in COLUMNS[table]]
    first, *others = (" ".join(names[i : i + VALUES_PER_LINE]) for i in range(0, len(names), VALUES_PER_LINE))
    return [f"{rows:3}       ! Number of {table.replace('_', ' ')}; {first}", *(" " * 12 + line for line in others)]


def _record(prefix: str, values: list[float]) -> list[str]:
    lines = ("".join(map(_number, values[i : i + VALUES_PER_LINE])) for i in range(0, len(values), VALUES_PER_LINE))
    return [(" " * len(prefix) if index else prefix) + line for index, line in enumerate(lines)]


def _number(value: float) -> str:
    """The traditional nine columns where they hold the value exactly, and all its digits where they do not."""
    short = f"{value:8.4f}"
    return " " + (short if float(short) == value and len(short) < 12 else repr(value))
