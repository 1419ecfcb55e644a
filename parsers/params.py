"""``params`` and ``koppel2``: which values of an ``ffield`` to fit, within which bounds, and which are kept equal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from os import PathLike
from pathlib import Path

from ffengine.parsers.errors import ParseError
from ffengine.parsers.ffield_reader import title_length
from ffengine.parsers.files import read_text
from ffengine.parsers.geo import KCAL
from ffengine.parsers.library import Library
from ffengine.parsers.records import Record, read_records
from ffengine.parsers.tables import ParameterTable

SECTIONS = ("general", "atoms", "bonds", "off_diagonal", "angles", "torsions", "hydrogen_bonds")

Place = tuple[str, int, int]  # table, row, column


@dataclass
class Parameter:
    place: Place
    bounds: tuple[float, float] | None  # in eV, Å, e and degrees
    record: Record
    linked: list[Place] = field(default_factory=list)  # entries that take this one's value


def read_params(path: str | PathLike[str], library: Library, tables: Mapping[str, ParameterTable]) -> list[Parameter]:
    """Lines are: section, row, column, step, and optionally two bounds; three further numbers link the entry to
    another. A ``koppel2`` file beside this one lists more links."""
    places, links = _Numbering(library, tables), []
    parameters: dict[Place, Parameter] = {}
    for record in read_records(path):
        words = record.words
        if len(words) not in (3, 4, 6, 9):
            raise record.error(f"expected: section, row, column, step, two bounds; found {len(words)} numbers")
        place, numbers = places.of(record, words[:3]), [record.number(word, "a step or bound") for word in words[3:6]]
        if len(words) == 9:
            links.append((record, place, places.of(record, words[6:])))
            continue
        low, high = sorted(bound * _file_unit(tables, place) for bound in numbers[1:]) or (0.0, 0.0)
        new = Parameter(place, (low, high) if len(words) == 6 else None, record)
        if parameters.setdefault(place, new).bounds != new.bounds:
            raise record.error(f"this entry has other bounds at line {parameters[place].record.line}; remove one")
    if (koppel := Path(path).with_name("koppel2")).is_file():
        links += _koppel_links(koppel, places)
    for record, follower, leader in links:
        if leader not in parameters or follower == leader:
            raise record.error("the entry that this one is linked to is not among the free ones")
        parameters.pop(follower, None)
        parameters[leader].linked.append(follower)
    if not parameters:
        raise ParseError("there are no parameters in this file", path)
    return list(parameters.values())


def renumbered(parameters: list[Parameter], tables: Mapping[str, ParameterTable]) -> str:
    """The text of a ``params`` file for an ``ffield`` written from these tables."""

    def numbers(place: Place) -> str:
        table, row, column = place
        return f"1 {column + 1} 1" if table == "general" else f"{SECTIONS.index(table) + 1} {row + 1} {column + 1}"

    lines = []
    for each in parameters:
        bounds = [f"{bound / _file_unit(tables, each.place):.12g}" for bound in each.bounds or ()]
        lines.append(" ".join([numbers(each.place), *each.record.words[3:4], *bounds]))
        lines += [f"{numbers(place)} 0 0 0 {numbers(each.place)}" for place in each.linked]
    return "\n".join(lines) + "\n"


def _file_unit(tables: Mapping[str, ParameterTable], place: Place) -> float:
    table = tables[place[0]]
    return KCAL if table.units[place[2]] == "eV" and table.columns[place[2]] not in ("chi", "eta") else 1.0


def _koppel_links(path: Path, places: _Numbering) -> list[tuple[Record, Place, Place]]:
    records, links = read_records(path), []
    for head in records:
        count = head.whole(head.words[3], "the number of links") if len(head.words) == 4 else 0
        block = list(islice(records, count))
        if not count or len(block) < count or any(len(record.words) != 3 for record in block):
            raise head.error("expected: section, row, column, number of links; then a line of three numbers for each")
        links += [(record, places.of(record, record.words), places.of(head, head.words[:3])) for record in block]
    return links


class _Numbering:
    """Rows are counted as the model's ``ffield`` lists them, which tables do not: reading merges repeated rows."""

    def __init__(self, library: Library, tables: Mapping[str, ParameterTable]):
        self._tables, self._path = tables, library.path
        self._is_ffield = Path(library.path).is_file() and title_length(read_text(library.path)) is not None
        self._rows = cache(self._find_rows)

    def of(self, record: Record, words: list[str]) -> Place:
        section, row, column = (record.whole(word, "a section, row or column") - 1 for word in words)
        if section >= len(SECTIONS):
            raise record.error(f"there is no section {section + 1}; they run from 1 to {len(SECTIONS)}")
        name = SECTIONS[section]
        table, rows = self._tables[name], self._rows(name)
        row, column = (0, row) if name == "general" else (row, column)
        if row not in rows or column >= len(table.columns):
            raise record.error(
                f"{name} has no row {row + 1} with a column {column + 1} in this field, or a later row replaces it"
            )
        return name, rows[row], column

    def _find_rows(self, name: str) -> dict[int, int]:
        """The table's row for each place in the file."""
        sources = self._tables[name].sources
        lines = [int(line) for source in sources if (line := source.rpartition("line ")[2]).isdecimal()]
        if not self._is_ffield or name in ("general", "atoms") or len(lines) < max(len(sources), 1):
            return {row: row for row in range(len(sources))}
        # A row starts with two atom numbers, and a section with its count. A bond has a second line.
        records = [record for record in read_records(self._path) if record.words[0].isdecimal()]
        if name == "bonds":
            firsts = set(lines)
            records = [record for record in records if record.line - 1 not in firsts or record.line in firsts]
        counts = {record.line for record in records if not "".join(record.words[1:2]).isdecimal()}
        section_start = max(line for line in counts if line < min(lines))
        listed = (record.line for record in records if record.line > section_start and record.line not in counts)
        places = {line: place for place, line in enumerate(listed)}
        return {places[line]: row for row, line in enumerate(lines)}
