"""ReaxFF ``ffield`` text to the sections of the equivalent .frc file."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from lark import Token, Transformer

from ffengine.parsers.errors import FFEngineWarning, ParseError
from ffengine.parsers.frc_writer import framed, new_table
from ffengine.parsers.grammar import parser
from ffengine.parsers.model import Key, Row, Section, Text, one_word, reference_section
from ffengine.parsers.numerals import is_number, parse_number
from ffengine.parsers.reaxff_columns import (
    COLUMNS,
    GENERAL,
    REPEATED_ANGLES,
    SECTIONS,
    extra_general_name,
    section_columns,
)
from ffengine.parsers.schema import LAYOUTS, canonical_key

VERSION = "1.0"  # an ffield has none, and any date is newer
VALUES_PER_LINE = 8
_COUNT_THEN_NUMBER = re.compile(r"[^\S\n]*+[0-9]++(?![^\s!#])[^\n]*+\n\s*+[-+−–]?[.*0-9]")
_MOST_TITLE_LINES = 10


def title_length(text: str) -> int | None:
    """How many lines precede the count of general parameters, normally one; None if this is no ffield."""
    head = text.split("\n", _MOST_TITLE_LINES)
    starts = [sum(len(line) + 1 for line in head[:index]) for index in range(len(head))]
    order = sorted(range(len(starts)), key=lambda index: index != 1)
    return next((index for index in order if _COUNT_THEN_NUMBER.match(text, starts[index])), None)


def read_ffield(text: str, file: str) -> list[Section]:
    skipped = title_length(text) or 0
    *title_lines, body = text.split("\n", skipped)
    title = " ".join(title_lines)
    if (units := re.search(r"(?<!\S)UNITS:\s+(\S+)", title)) and units[1].lower() != "real":
        raise ParseError(f"the title says UNITS: {units[1]}, but ReaxFF files are in 'real' units; correct it", file, 1)
    reader = _Reader("\n" * skipped + body + "\n", file)
    general = reader.general()
    tables = reader.tables()
    metadata = [
        Row(VERSION, "1", ("ff_form",), ("reaxff",), "Functional form", file=file, line=1),
        Row(VERSION, "1", ("charges",), (_charge_model(title),), "Charge model", file=file, line=1),
    ]
    rows = {"metadata": metadata, GENERAL: general, **_deal_into_sections(tables)}
    label = one_word(Path(file).name)
    listed = [Row(VERSION, "1", (kind,), (label,), file=file) for kind in rows if not LAYOUTS[kind].follows]
    sections = [new_table(kind, label, content, file) for kind, content in {"define": listed, **rows}.items()]
    reference = reference_section("1", title)
    return framed([*sections, replace(reference, body=(*reference.body, *reader.remarks))])


def _charge_model(title: str) -> str:
    if stated := re.search(r"(?<!\S)CHARGES:\s+(\w+)", title):
        model = stated[1].lower()
    elif re.search(r"charge.implicit|\bci-reax", title, re.IGNORECASE):
        model = "none"
    else:
        model = "acks2" if "acks2" in title.lower() else "qeq"
    return model if model == "none" else f"{model}/reaxff"


class _Lines(Transformer):
    start = line = list


class _Reader:
    """Walks the lines of an ffield in their fixed order."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = cast(list[list[Token]], parser("ffield", _Lines).parse(text))
        self.position = 0
        self.elements: list[str] = []
        self.remarks: list[Text] = []

    def general(self) -> list[Row]:
        count = self._count("general parameters")
        names = [(column.frc_name, column.name) for column in COLUMNS["general"]]
        if count < len(names):
            raise self._error(f"ReaxFF has at least {len(names)} general parameters, not {count}; add the others")
        rows = []
        for index in range(count):
            name, description = names[index] if index < len(names) else (extra_general_name(index + 1), "unused")
            what = f"general parameter {index + 1} of {count}"
            values = self._numbers(self._next(what), 1, what)
            rows.append(replace(self._row((name,), values), comment=description))
        return rows

    def tables(self) -> dict[str, list[Row]]:
        tables = self._atoms()
        low_gradient = bool(tables["low_gradient_atoms"])
        for table in ("bonds", "off_diagonal", "angles", "torsions", "hydrogen_bonds"):
            extra = int(low_gradient and table == "off_diagonal")
            tables[table] = self._merge_repeats(table, list(self._interactions(table, extra)))
        if low_gradient:
            tables["low_gradient_pairs"] = [replace(row, values=row.values[-1:]) for row in tables["off_diagonal"]]
        if is_number(self._peek()[0]):
            self._next("")
            raise self._error("more numbers follow the last hydrogen bond; correct the count, or remove them")
        return tables

    def _atoms(self) -> dict[str, list[Row]]:
        count = self._count("elements")
        for _ in range(3):
            if not any(map(is_number, self._peek()[:3])):  # a line of column names
                self._next("the elements")
        atoms: list[Row] = []
        dispersion: list[Row] = []
        for index in range(count):
            what = f"element {index + 1} of {count}"
            symbol, *cells = self._next(what)
            name = symbol.capitalize()
            if not name[0].isalpha() or name in self.elements:
                raise self._error(f"{what} must begin with a new symbol, not {str(symbol)!r}; check it and the count")
            self.elements.append(name)
            atoms.append(self._record((name,), cells, len(COLUMNS["atoms"]), what))
            if dispersion or (index == 0 and len(self._peek()) == 2 and all(map(is_number, self._peek()))):
                dispersion.append(self._record((name,), self._next(what), 2, f"the low-gradient line of {name}"))
        return {"atoms": atoms, "low_gradient_atoms": dispersion}

    def _interactions(self, table: str, extra: int) -> Iterator[Row]:
        title = table.replace("_", " ")
        count = self._count(title)
        if table == "bonds" and not is_number(self._peek()[0]):
            self._next(title)
        key_length = LAYOUTS[SECTIONS[table][0]].key_length
        for index in range(count):
            what = f"row {index + 1} of the {count} {title}"
            cells = self._next(what)
            numbers = [self._whole(cell, f"an element number in {what}") for cell in cells[:key_length]]
            row = self._record((), cells[key_length:], len(COLUMNS[table]) + extra, what)
            if key := self._key(table, numbers, row):
                yield replace(row, key=key)

    def _key(self, table: str, numbers: list[int], row: Row) -> Key | None:
        names = dict(enumerate(self.elements, 1))
        key = [names.get(number, "") for number in numbers]
        if table == "torsions" and 0 in (numbers[0], numbers[3]):
            if numbers[0] != numbers[3]:
                self._warn(row, "this torsion has 0 at one end only; as in LAMMPS, both ends match any element")
            key[0] = key[3] = "*"
        if all(key):
            return tuple(key)
        cause = f"the row {' '.join(map(str, numbers))} names an element outside 1 to {len(names)}"
        if len(numbers) == 2 or max(numbers) <= len(names):
            raise row.error(f"{cause}; correct or remove it")
        self._warn(row, f"{cause} and is left out, as in LAMMPS")  # published files have such leftovers
        self.remarks.append(Text(f"! Left out of the {table}: {' '.join(map(str, (*numbers, *row.values)))}"))
        return None

    def _merge_repeats(self, table: str, rows: list[Row]) -> list[Row]:
        """LAMMPS sums repeated angles. Elsewhere the last row counts, bar its off-diagonal values that mean "unset"."""
        if table == "angles":
            return rows
        merged: dict[Key, Row] = {}
        for row in rows:
            key = canonical_key(SECTIONS[table][0], row.key)
            if table == "off_diagonal" and key in merged:
                pairs = enumerate(zip(row.values, merged[key].values, strict=True))
                lg = len(COLUMNS[table])  # the low-gradient coefficient may be set to zero
                row = replace(row, values=tuple(b if b > 0 or (i == lg and b == 0) else a for i, (b, a) in pairs))
            merged[key] = row
        return list(merged.values())

    def _record(self, key: Key, cells: list[Token], width: int, what: str) -> Row:
        """Values that begin on the current line and continue, eight to a line."""
        row = self._row(key, self._numbers(cells, min(width, VALUES_PER_LINE), what))
        while len(row.values) < width:
            row = replace(row, values=row.values + self._numbers(self._next(what), VALUES_PER_LINE, what))
        return row

    def _numbers(self, cells: list[Token], count: int, what: str) -> tuple[float, ...]:
        """Exactly ``count`` numbers, which words of comment may follow."""
        values = tuple(parse_number(c, f"a value of {what}", self.file, self._line, c.column) for c in cells[:count])
        if len(cells) < count or (len(cells) > count and is_number(cells[count])):
            found = sum(map(is_number, cells))
            raise self._error(f"{what} needs {count} values on this line, not {found}; check the line and the counts")
        return values

    def _count(self, title: str) -> int:
        what = f"the number of {title}"
        first, *rest = self._next(f"{what} (0 if there are none)")
        if rest and is_number(rest[0]):
            raise self._error(f"expected {what} but found a row; check the count of the block above")
        return self._whole(first, what)

    def _whole(self, cell: Token, what: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", cell):
            cause = f"{what} must be a whole number, not {cell[:40]!r}; check this line and the counts above it"
            raise ParseError(cause, self.file, cell.line, cell.column)
        return int(cell)

    def _peek(self) -> list[str]:
        return list(self.lines[self.position]) if self.position < len(self.lines) else [""]

    def _next(self, what: str) -> list[Token]:
        if self.position == len(self.lines):
            raise self._error(f"the file ends before {what}; check that it is not truncated")
        self.position += 1
        return self.lines[self.position - 1]

    @property
    def _line(self) -> int:
        return self.lines[self.position - 1][0].line or 0

    def _row(self, key: Key, values: tuple[float, ...]) -> Row:
        return Row(VERSION, "1", key, values, file=self.file, line=self._line)

    def _error(self, cause: str) -> ParseError:
        return ParseError(cause, self.file, self._line)

    @staticmethod
    def _warn(row: Row, message: str) -> None:
        warnings.warn(f"{row.source}: {message}", FFEngineWarning, stacklevel=2)


def _deal_into_sections(tables: dict[str, list[Row]]) -> dict[str, list[Row]]:
    """Rows in ffield column order as the rows of .frc sections."""
    sections: dict[str, list[Row]] = {}
    for table, rows in tables.items():
        for kind, columns in section_columns(table).items():
            positions = [COLUMNS[table].index(column) for column in columns]
            if table in ("off_diagonal", "angles", "torsions"):
                sections[kind] = []  # SEAMM needs these even when they are empty
            seen: Counter[Key] = Counter()
            for row in rows:
                row = replace(row, values=tuple(row.values[position] for position in positions))
                seen[key := canonical_key(kind, row.key)] += 1
                if seen[key] == 1:
                    sections.setdefault(kind, []).append(row)
                else:
                    sections.setdefault(REPEATED_ANGLES, []).append(replace(row, key=(*row.key, str(seen[key]))))
    return sections
