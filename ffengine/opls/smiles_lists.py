"""Lists of SMILES: a SMILES and a name on each line, or a table with a column headed 'smiles'."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator

from ffengine.opls.molecules import parse_smiles
from ffengine.parsers.errors import ParseError
from ffengine.parsers.model import one_line

_TITLE_LINES = 10
_CELLS = re.compile(r'"[^"]*"|[^\s,;"]+')
_HEADING = re.compile(r"(?i)(?<![a-z])(?:canonical|isomeric)?smiles(?![a-z])|smiles$")
_NOTES = ("#", "```", "//")


def smiles_entries(text: str, file: str) -> Iterator[tuple[str, str]]:
    """The name and SMILES of each entry."""
    lines = text.splitlines(keepends=True)
    try:
        start, column, separator = _find_heading(lines)
        for number, cells in enumerate(_rows(lines[start:], separator), start + 1):
            if any(cells) and not cells[0].startswith(_NOTES):
                smiles = cells.pop(column) if column < len(cells) else ""
                if not _HEADING.search(smiles):  # joined files repeat their heading
                    yield one_line(" ".join(cells)) or f"line {number}", smiles
    except csv.Error as error:
        raise ParseError(f"cannot read this table ({error}); check its quotes", file) from None


def _find_heading(lines: list[str]) -> tuple[int, int, str]:
    """The first line of data, the column of the SMILES, and the separator. A title may mention SMILES too."""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        separator = next((mark for mark in "\t;,|" if mark in line), "")
        titles = next(_rows([line], separator), []) if "smiles" in line.lower() else []
        for column, title in enumerate(titles):
            below = _rows(lines[number + 1 : number + 1 + _TITLE_LINES], separator)
            cells = (row[column] for row in below if len(row) > column and row[column])
            if _HEADING.search(title) and line[0] != "#" and any(map(parse_smiles, cells)):
                if not (separator and column) and _has_entries(lines[: number + 1]):
                    break
                return number + 1, column, separator if column else ""
    return 0, 0, ""


def _has_entries(lines: list[str]) -> bool:
    return any(row and row[0] and parse_smiles(row[0]) for row in _rows(lines, ""))


def _rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    """Without a separator, any of space, comma and semicolon parts cells."""
    if separator:
        table = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return ([cell.strip() for cell in row] for row in table)
    return ([cell.strip("\"' ") for cell in _CELLS.findall(line)] for line in lines)
