"""A table of targets, as a chemist would type it: one reaction, geometry or property of a crystal on each line."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from ase import units

from ffengine.core.units import KCAL_PER_MOL
from ffengine.fitting.data.named_structures import NamedStructures
from ffengine.fitting.data.property_set import PropertySet
from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import format_suffix
from ffengine.parsers.geo import atom_indices
from ffengine.parsers.numerals import is_number
from ffengine.parsers.records import Record, read_records
from ffengine.properties import crystals, molecules, references, vibrations
from ffengine.properties.property import KINDS, Property
from ffengine.properties.structure import Structure

SUFFIXES = (".txt", ".csv", ".tsv", ".targets")
_ARROW = re.compile(r"\s*(?:<?[-=]+>|[→⟶⇌])\s*")
_PLUS_MINUS = re.compile(r"±|\+/?-(?=\s)|\+/-")
_ENERGIES = {"ev": 1.0, "mev": 1e-3, "kcal/mol": KCAL_PER_MOL, "kj/mol": units.kJ / units.mol, "hartree": units.Ha}
_ENERGIES |= {"ha": units.Ha, "eh": units.Ha, "ry": units.Ry}
# By the unit that properties have, each unit that a table may use, in lower case.
_UNITS = {
    "eV": _ENERGIES | dict.fromkeys(["cm-1", "cm^-1", "cm⁻¹", "1/cm"], units.invcm) | {"thz": 33.35641 * units.invcm},
    "eV/atom": _ENERGIES | {f"{name}/atom": size for name, size in _ENERGIES.items()},
    "Å": {"å": 1.0, "a": 1.0, "ang": 1.0, "angstrom": 1.0, "pm": 0.01, "nm": 10.0, "bohr": units.Bohr},
    "degree": dict.fromkeys(["deg", "degree", "degrees", "°"], 1.0),
    "eV/Å³": {"gpa": units.GPa, "kbar": units.GPa / 10},
    "eV/Å²": dict.fromkeys(["j/m2", "j/m^2", "j/m²"], units.J / units.m**2)
    | dict.fromkeys(["ev/å2", "ev/å^2", "ev/å²", "ev/a2", "ev/a^2"], 1.0)
    | dict.fromkeys(["hartree/bohr2", "hartree/bohr^2"], units.Ha / units.Bohr**2),
}
_ANY_UNIT = {name for names in _UNITS.values() for name in names}


def is_table(path: str | PathLike[str]) -> bool:
    """Structures in XYZ format, under such a name, begin with a count."""
    if format_suffix(path) not in SUFFIXES:
        return False
    try:
        records = [record for record, _ in zip(read_records(path), range(20), strict=False)]
    except FFEngineError:  # the reader of structures takes larger files, and names any other fault
        return False
    if not records or records[0].text.isdigit():
        return False
    return format_suffix(path) != ".txt" or any(map(_is_target, _cells_joined(records, path)))


def read_targets(path: str | PathLike[str]) -> PropertySet:
    """Read a table of reaction energies, geometries, properties of crystals and frequencies; see docs/targets.md."""
    path = Path(path)
    records, structures = _cells_joined(list(read_records(path)), path), NamedStructures(path.parent)
    properties: list[Property] = []
    heading_unit = None
    for record in records:
        keyword = _keyword(record)
        if keyword == "structures":
            structures.add(record.text.split(maxsplit=1)[-1], record)
        elif _is_target(record) and not _is_heading(record):
            line = _Line.of(record, structures, heading_unit)
            properties += [replace(x, source=record.source) for x in _READERS[keyword or "reaction"](line)]
        elif _is_heading(record) and not properties:
            words = re.findall(r"[^\s()\[\]]+", record.text.lower())
            heading_unit = next((word for word in words if word in _ENERGIES), heading_unit)
        else:
            raise record.error(
                f"expected a reaction with '->', or a line that starts with one of {', '.join(_READERS)}"
            )
    if not properties:
        raise ParseError("there are no targets in this table; docs/targets.md shows how to write them", path)
    return PropertySet(path, properties, [])


def _cells_joined(records: list[Record], path: str | PathLike[str]) -> list[Record]:
    """The cells of a spreadsheet become words. Between semicolons, a decimal comma is a point."""
    if format_suffix(path) != ".csv":
        return records
    delimiter = ";" if any(";" in record.text for record in records) else ","
    joined = []
    for record in records:
        cells = [cell.strip() for cell in next(csv.reader([record.text[:10_000]], delimiter=delimiter))]
        if delimiter == ";":
            cells = [cell.replace(",", ".") if is_number(cell.replace(",", ".")) else cell for cell in cells]
        if any(cells):
            joined.append(replace(record, text=" ".join(filter(None, cells))))
    return joined


def _keyword(record: Record) -> str | None:
    word = record.words[0].lower().rstrip(":")
    return word if word in _READERS or word == "structures" else None


def _is_target(record: Record) -> bool:
    return bool(_keyword(record) or _ARROW.search(record.text))


def _is_heading(record: Record) -> bool:
    """A title, or the names of columns."""
    has_values = _ARROW.search(record.text) or _keyword(record) in ("geometry", "hessian")
    return not has_values and not (_keyword(record) and re.search(r"\d", record.text))


@dataclass(frozen=True)
class _Line:
    """``[keyword] subject [=] value unit [± tolerance]``"""

    record: Record
    structures: NamedStructures
    words: list[str]  # the subject and the values
    unit: str | None
    tolerance: float | None

    @classmethod
    def of(cls, record: Record, structures: NamedStructures, heading_unit: str | None) -> _Line:
        text = _PLUS_MINUS.sub(" ± ", _ARROW.sub(" -> ", record.text)).replace("°", " ° ")
        words = [word for word in text.split()[bool(_keyword(record)) :] if word not in ("=", ":")]
        tolerance = unit = None
        if len(words) > 2 and is_number(words[-1]) and words[-2].lower() in _ANY_UNIT and is_number(words[-3]):
            words.insert(-1, "±")  # a spreadsheet's column of tolerances
        if "±" in words[:-1]:
            place = words.index("±")
            tolerance = record.number(words[place + 1], "the tolerance")
            del words[place : place + 2]
            if tolerance <= 0:
                raise record.error("the tolerance divides the error, so it must be positive")
        while len(words) > 1 and words[-1].lower() in _ANY_UNIT:
            if unit not in (None, words[-1].lower()):
                raise record.error("give the value and its tolerance in one unit")
            unit = words.pop().lower()
        if unit is None and "->" in words and heading_unit is not None:
            unit = heading_unit
            if tolerance is None and len(words) > 2 and is_number(words[-2]):
                tolerance = abs(record.number(words.pop(), "the tolerance"))
        return cls(record, structures, words, unit, tolerance)

    def subject(self, layout: str, *counts: int) -> list[str]:
        """The words before the value."""
        if self.unit is None:
            raise self.record.error(f"expected: {layout}, a value and its unit, such as eV, kcal/mol, Å, deg or GPa")
        if counts and len(self.words) - 1 not in counts:
            raise self.record.error(f"expected: {layout}, a value and its unit")
        return self.words[:-1]

    def size(self, kind: str) -> float:
        known = _UNITS[KINDS[kind].unit]
        if self.unit not in known:
            raise self.record.error(f"expected a unit such as {KINDS[kind].shown}, found {self.unit or 'none'}")
        return known[self.unit]

    def target(self, found: Property, value: float | None = None) -> Property:
        """With the line's value and tolerance."""
        size = self.size(found.kind)
        if value is None:
            value = self.record.number(self.words[-1], "the value")
        return replace(found, reference=value * size, tolerance=self.tolerance and self.tolerance * size)

    def structure(self, name: str, relaxed: bool = True) -> Structure:
        return self.structures.get(name, self.record, relaxed)

    def crystal(self, name: str) -> Structure:
        return self.structures.get(name, self.record, relaxed=True, crystal=True)


def _reaction(kind: str, relaxed: bool) -> Callable[[_Line], Iterator[Property]]:
    def read(line: _Line) -> Iterator[Property]:
        equation = " ".join(line.subject("reactants -> products"))
        sides = equation.split("->")
        if len(sides) != 2:
            raise line.record.error("expected one '->', between the reactants and the products")
        terms = [
            (sign * count, line.structure(name, relaxed))
            for sign, side in zip((-1, 1), sides, strict=True)
            for count, name in _terms(side, line)
        ]
        surplus: Counter[str] = Counter()
        for factor, structure in terms:
            surplus.update({symbol: factor * n for symbol, n in Counter(structure.atoms.symbols).items()})
        if unbalanced := [f"{count:+g} {symbol}" for symbol, count in surplus.items() if abs(count) > 2e-3]:
            raise line.record.error(f"the equation does not balance: the right has {', '.join(unbalanced)}")
        yield line.target(molecules.energy_of(equation, kind, terms))

    return read


def _terms(side: str, line: _Line) -> Iterator[tuple[float, str]]:
    """Such as "2 O2", "2O2" or "1/2 O2". A plus sign at the end of a name, as in "H3O+", belongs to it."""
    for term in re.split(r"\s\+\s|(?<=\w)\+(?=\w)", side.strip()):
        found = re.fullmatch(r"(?:(\d[\d.]*)(?:/([1-9]\d*))?\s*\*?\s*)?(\S+)", term.strip())
        if not found:
            raise line.record.error(f"expected a term such as '2 O2', found {term.strip()[:40]!r}")
        if found[1] and line.structures.knows(found[0], line.record):  # a name such as 2-butyne
            yield 1.0, found[0]
        else:
            yield line.record.number(found[1] or "1", "a coefficient") / int(found[2] or 1), found[3]


def _interaction(line: _Line) -> Iterator[Property]:
    structure = line.structure(line.subject("a complex", 1)[0], relaxed=False)
    if len(molecules.fragments(structure.atoms)) < 2:
        raise line.record.error(f"{structure.name} is one molecule; write 'relative A + B -> complex' with its parts")
    if structure.atoms.info.get("total_charge"):
        raise line.record.error(
            f"{structure.name} is charged; write 'relative A + B -> complex', with each part's charge"
        )
    yield line.target(molecules.interaction(structure))


def _geometry(line: _Line) -> Iterator[Property]:
    if len(line.words) != 1 or line.tolerance:
        raise line.record.error("expected one structure, whose bond lengths and angles are the references")
    structure = line.structure(line.words[0])
    if not (shape := molecules.shape(structure)):
        raise line.record.error(f"{structure.name} has no bonds; name its atoms on a 'distance' line")
    yield from shape


def _coordinate(count: int) -> Callable[[_Line], Iterator[Property]]:
    def read(line: _Line) -> Iterator[Property]:
        name, *words = line.subject(f"a structure, {count} atoms counted from 1", count + 1)
        structure = line.structure(name)
        yield line.target(
            molecules.internal_coordinate(structure, atom_indices(line.record, words, len(structure.atoms)))
        )

    return read


def _lattice(line: _Line) -> Iterator[Property]:
    name, *axis = line.subject("a crystal, a or b or c", 1, 2)
    letter = "".join(axis).lower() or "a"
    if letter not in ("a", "b", "c"):
        raise line.record.error(f"expected a, b or c, found {letter[:40]!r}")
    yield line.target(crystals.lattice_constant(line.crystal(name), "abc".index(letter)))


def _cohesive(line: _Line) -> Iterator[Property]:
    target = line.target(crystals.cohesive_energy(line.crystal(line.subject("a crystal", 1)[0])))
    yield replace(target, reference=abs(target.reference or 0.0))  # people write it with either sign


def _formation(line: _Line) -> Iterator[Property]:
    crystal, elements = line.crystal(line.subject("a crystal", 1)[0]), {}
    if not (line.unit or "").endswith("/atom"):
        raise line.record.error(
            "a formation energy is per atom, such as -0.36 eV/atom; for a formula unit, write a reaction"
        )
    for symbol in set(crystal.atoms.symbols):
        is_solid = references.ground_state(symbol) is not None
        elements[symbol] = line.crystal(symbol) if is_solid else line.structure(f"{symbol}2")
    yield line.target(crystals.formation_energy(crystal, elements))


def _elastic(line: _Line) -> Iterator[Property]:
    name, constant = line.subject("a crystal, a constant such as C11 or B", 2)
    if constant.lower() in ("b", "k", "bulk"):
        yield line.target(crystals.bulk_modulus(line.crystal(name)))
    elif re.fullmatch("[cC][1-6][1-6]", constant):
        yield line.target(crystals.elastic_constant(line.crystal(name), int(constant[1]) - 1, int(constant[2]) - 1))
    else:
        raise line.record.error(
            f"expected a constant from C11 to C66, or B for the bulk modulus, found {constant[:40]!r}"
        )


def _vacancy(line: _Line) -> Iterator[Property]:
    crystal = line.crystal(line.subject("a crystal", 1)[0])
    if len(set(crystal.atoms.numbers)) > 1:
        raise line.record.error("a vacancy in a compound depends on where the atom goes; write it as a reaction")
    yield line.target(crystals.vacancy_energy(crystal))


def _surface(line: _Line) -> Iterator[Property]:
    name, *face = line.subject("a crystal, a face such as 111", 2, 4)
    indices = [int(index) for index in re.findall(r"-?\d", " ".join(face))]
    if len(indices) != 3 or not 0 < np.abs(indices).max() <= crystals.LARGEST_MILLER_INDEX:
        raise line.record.error(
            f"expected three Miller indices, each up to {crystals.LARGEST_MILLER_INDEX}, such as 111"
        )
    yield line.target(crystals.surface_energy(line.crystal(name), (indices[0], indices[1], indices[2])))


def _vibrating(line: _Line, relaxed: bool) -> Structure:
    structure = line.structure(line.words[0] if line.words else "", relaxed)
    if not 1 < len(structure.atoms) <= vibrations.MAX_ATOMS:
        raise line.record.error(f"vibrations take 2 to {vibrations.MAX_ATOMS} atoms, not {len(structure.atoms)}")
    return structure


def _frequencies(line: _Line) -> Iterator[Property]:
    line.subject("a structure, its frequencies")
    structure = _vibrating(line, relaxed=True)
    values = sorted((line.record.number(word.rstrip(","), "a frequency") for word in line.words[1:]), reverse=True)
    atoms = structure.atoms
    is_straight = np.linalg.svd(atoms.positions - atoms.positions.mean(0), compute_uv=False)[1] < 0.05
    expected = 3 * len(atoms) - (3 if atoms.pbc.any() else 5 if is_straight else 6)
    if len(values) != expected:
        raise line.record.error(
            f"{structure.name} has {expected} frequencies, but the line has {len(values)}; repeat degenerate ones"
        )
    yield from map(line.target, vibrations.frequencies(structure, expected), values)


def _hessian(line: _Line) -> Iterator[Property]:
    structure = _vibrating(line, relaxed=False)
    if len(line.words) != 2 or line.unit is None:
        raise line.record.error("expected: a structure, the file of its Hessian, and the unit, such as eV/Å^2")
    rows: Sequence[Record] = list(read_records(Path(line.record.file).parent / line.words[1]))
    values, size = [row.number(word, "an entry") for row in rows for word in row.words], 3 * len(structure.atoms)
    if len(values) != size**2:
        raise line.record.error(
            f"{line.words[1]} has {len(values)} numbers, but {structure.name} needs {size} × {size}"
        )
    matrix = np.reshape(values, (size, size))
    for (i, j), entry in vibrations.hessian(structure).items():
        yield line.target(entry, (matrix[i, j] + matrix[j, i]) / 2)


_READERS: dict[str, Callable[[_Line], Iterator[Property]]] = {
    "reaction": _reaction("reaction", relaxed=True),
    "barrier": _reaction("barrier", relaxed=False),
    "relative": _reaction("relative", relaxed=False),
    "interaction": _interaction,
    "geometry": _geometry,
    "distance": _coordinate(2),
    "angle": _coordinate(3),
    "torsion": _coordinate(4),
    "lattice": _lattice,
    "cohesive": _cohesive,
    "formation": _formation,
    "elastic": _elastic,
    "vacancy": _vacancy,
    "surface": _surface,
    "frequencies": _frequencies,
    "hessian": _hessian,
}
