"""``trainset.in``: the reference values of a ReaxFF training set, in eV, Å, e and degrees."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from os import PathLike
from typing import NamedTuple

from ffengine.parsers.errors import ParseError
from ffengine.parsers.geo import KCAL, Geometry, atom_indices
from ffengine.parsers.numerals import is_number
from ffengine.parsers.records import Record, read_records

CELL_PARAMETERS = ("a", "b", "c", "alpha", "beta", "gamma")
_GEOMETRY_KINDS = {0: "rms_force", 2: "distance", 3: "angle", 4: "torsion"}
_SUGGESTIONS = 20  # each looks through all names
_ENERGY_TERM = re.compile(r"\s*(?:([-+])\s*)?([^\s/]+)\s*(?:/\s*([^\s/]+))?")


class Quantity(NamedTuple):
    """Something measured on one structure."""

    structure: str
    kind: str
    indices: tuple[int, ...] = ()  # atoms; for a force also the axis; for the cell a place in CELL_PARAMETERS


class Line(NamedTuple):
    """One reference value. It adds ((Σ factor × quantity − reference) / sigma)² to the loss."""

    kind: str
    terms: tuple[tuple[float, Quantity], ...]
    reference: float
    sigma: float
    record: Record


def read_trainset(path: str | PathLike[str], geometries: Mapping[str, Geometry]) -> tuple[list[Line], list[str]]:
    """The lines, and a note for each one that is left out because it names a structure that ``geo`` lacks.
    Published sets have such lines."""
    lines: list[Line] = []
    left_out: list[str] = []
    section: Record | None = None
    spellings = {name.lower(): name for name in geometries}
    for record in read_records(path):
        title = "".join(record.words).upper()
        if section is None:
            if title not in _SECTIONS:
                names = "ENERGY, CHARGE, GEOMETRY, FORCES, CELL PARAMETERS or HEATFO"
                raise record.error(f"expected a section, {names}, but found {record.text[:40]!r}")
            section = record
        elif title == "END" + (name := "".join(section.words).upper()) or title == "END":
            section = None
        elif title.removeprefix("END") in _SECTIONS:
            raise record.error(f"the section from line {section.line} has not been closed with END{section.text}")
        else:
            try:
                lines += _SECTIONS[name](_Reader(record, geometries, spellings))
            except _UnknownStructureError as error:
                close = get_close_matches(str(error), geometries, n=1) if len(left_out) < _SUGGESTIONS else []
                hint = "".join(f"; is it {other}?" for other in close)
                left_out.append(f"{record.source} is left out: geo has no structure {str(error)!r}{hint}")
    if section is not None:
        raise section.error(f"this section has no END{section.text}; the file is cut short")
    if not lines:
        raise ParseError("there are no reference values in this file" + "".join(f"; {x}" for x in left_out[:1]), path)
    return lines, left_out


class _UnknownStructureError(Exception):
    pass


class _Reader:
    def __init__(self, record: Record, geometries: Mapping[str, Geometry], spellings: Mapping[str, str]):
        self.record, self._geometries, self._spellings = record, geometries, spellings

    def structure(self, name: str) -> Geometry:
        if name not in self._geometries:
            if name in "+-" or is_number(name):
                raise self.record.error(f"found {name[:40]!r} where a structure's name belongs; check the columns")
            if spelt := self._spellings.get(name.lower()):
                raise self.record.error(f"geo has no structure {name[:40]!r}, but has {spelt}; letter case counts")
            raise _UnknownStructureError(name[:40])
        return self._geometries[name]

    def fields(self, layout: str, *counts: int) -> tuple[Geometry, str, list[str]]:
        """The structure, the weight and the other words of a line that starts with those two."""
        words = self.record.words
        if len(words) not in counts:
            raise self.record.error(f"expected: structure, weight, {layout}; found {len(words)} words")
        return self.structure(words[0]), words[1], words[2:]

    def line(self, quantity: Quantity, weight: str, value: str, unit: float = 1.0) -> Line:
        return self.combination(quantity.kind, ((1.0, quantity),), weight, value, unit)

    def combination(
        self, kind: str, terms: tuple[tuple[float, Quantity], ...], weight: str, value: str, unit: float
    ) -> Line:
        sigma = self.record.number(weight, "the weight")
        if sigma <= 0:
            raise self.record.error(
                "the weight divides the error, so it must be positive; to drop a line, start it with #"
            )
        return Line(kind, terms, self.record.number(value, "the reference value") * unit, sigma * unit, self.record)

    def atoms(self, geometry: Geometry, words: list[str]) -> tuple[int, ...]:
        return atom_indices(self.record, words, len(geometry.atoms))


def _energy(reader: _Reader) -> Iterator[Line]:
    record = reader.record
    if len(record.words) < 3:
        raise record.error("expected: weight, terms such as '+ name/2', reference value")
    weight, *middle, value = record.words
    text, terms, place = " ".join(middle), [], 0
    while place < len(text):
        term = _ENERGY_TERM.match(text, place)
        if term is None:
            raise record.error(f"expected a term such as '+ name/2', found {text[place:][:40]!r}")
        name, divisor = reader.structure(term[2]).name, record.number(term[3] or "1", "a divisor")
        if divisor == 0:
            raise record.error(f"{name} is divided by zero")
        terms.append(((-1 if term[1] == "-" else 1) / divisor, Quantity(name, "energy")))
        place = term.end()
    yield reader.combination("energy", tuple(terms), weight, value, KCAL)


def _charge(reader: _Reader) -> Iterator[Line]:
    geometry, weight, (atom, value) = reader.fields("atom, charge", 4)
    yield reader.line(Quantity(geometry.name, "charge", reader.atoms(geometry, [atom])), weight, value)


def _geometry(reader: _Reader) -> Iterator[Line]:
    geometry, weight, (*words, value) = reader.fields("up to four atoms, value", 3, 4, 5, 6, 7)
    while words and words[-1] == "0":  # unused columns
        words.pop()
    atoms = reader.atoms(geometry, words)
    if len(atoms) not in _GEOMETRY_KINDS:
        raise reader.record.error("a single atom's displacement is not supported; name 2, 3 or 4 atoms, or none")
    yield reader.line(
        Quantity(geometry.name, _GEOMETRY_KINDS[len(atoms)], atoms), weight, value, 1.0 if atoms else KCAL
    )


def _forces(reader: _Reader) -> Iterator[Line]:
    geometry, weight, (atom, *values) = reader.fields("atom, three components", 6)
    for axis, value in enumerate(values):
        yield reader.line(
            Quantity(geometry.name, "force", (*reader.atoms(geometry, [atom]), axis)), weight, value, KCAL
        )


def _cell(reader: _Reader) -> Iterator[Line]:
    geometry, weight, (name, value) = reader.fields("parameter, value", 4)
    if name.lower() not in CELL_PARAMETERS or not geometry.atoms.pbc.any():
        raise reader.record.error(f"expected a periodic structure, and one of {', '.join(CELL_PARAMETERS)}")
    place = CELL_PARAMETERS.index(name.lower())
    yield reader.line(
        Quantity(geometry.name, "cell_length" if place < 3 else "cell_angle", (place % 3,)), weight, value
    )


def _heat(reader: _Reader) -> Iterator[Line]:
    geometry, weight, (value,) = reader.fields("value", 3)
    yield reader.line(Quantity(geometry.name, "heat_of_formation"), weight, value, KCAL)


_SECTIONS: dict[str, Callable[[_Reader], Iterator[Line]]] = {
    "ENERGY": _energy, "CHARGE": _charge, "CHARGES": _charge, "GEOMETRY": _geometry, "FORCES": _forces,
    "CELLPARAMETERS": _cell, "HEATFO": _heat,
}  # fmt: skip
