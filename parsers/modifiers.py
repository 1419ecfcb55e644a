"""What a section's ``@`` lines do to its numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.model import Row, Section, Text
from ffengine.parsers.numerals import parse_number
from ffengine.parsers.schema import OWN_FORMAT, layout_of
from ffengine.parsers.units import conversion_factor

_Pair = tuple[float, float]
_RMIN_PER_SIGMA = 2 ** (1 / 6)
_COMBINATIONS = ("geometric", "arithmetic", "sixthpower")
_NONBOND_COLUMNS = {"sigma": 0, "rmin": 0, "r": 0, "A": 0, "eps": 1, "B": 1}  # any name goes with any @type


class _Form(NamedTuple):
    """A way to write Lennard-Jones parameters, with conversions to and from sigma and epsilon."""

    units: tuple[str, str]
    read: Callable[[float, float], _Pair]
    write: Callable[[float, float], _Pair]


def _from_coefficients(a: float, b: float) -> _Pair:
    return (0.0, 0.0) if a == b == 0 else (math.pow(a / b, 1 / 6), b * b / (4 * a))


_FORMS = {
    "rmin-eps": _Form(
        ("Å", "kcal/mol"),
        lambda rmin, eps: (rmin / _RMIN_PER_SIGMA, eps),
        lambda sigma, eps: (sigma * _RMIN_PER_SIGMA, eps),
    ),
    "A-B": _Form(
        ("kcal/mol*Å^12", "kcal/mol*Å^6"),
        _from_coefficients,
        lambda sigma, eps: (4 * eps * sigma**12, 4 * eps * sigma**6),
    ),
    "A/r-B/r": _Form(
        ("(kcal/mol)^(1/12)*Å", "(kcal/mol)^(1/6)*Å"),
        lambda a, b: _from_coefficients(a**12, b**6),
        lambda sigma, eps: (math.pow(4 * eps, 1 / 12) * sigma, math.pow(4 * eps, 1 / 6) * sigma),
    ),
}
_TYPES = {"nonbond(12-6)": ("sigma-eps", *_FORMS), "nonbond(9-6)": ("rmin-eps",), "buckingham": ("A-Rho-C",)}


class Modifiers:
    """Converts the rows of one section to and from the default columns and units of its kind."""

    def __init__(self, section: Section) -> None:
        self.kind = section.kind
        typed = any(line.text.startswith("@type") for line in section.texts)
        self.layout = layout_of(section.kind, None if typed else next((len(row.key) for row in section.rows), None))
        self.combination: str | None = None
        self.equations: dict[str, str] = {}
        self._form: _Form | None = None
        self._factors = [1.0] * len(self.layout.columns)
        self._seen: dict[tuple[str, ...], list[str]] = {}
        lines = [line for line in section.texts if line.text.startswith("@")]
        for line in sorted(lines, key=lambda line: not line.text.startswith("@type")):  # @type sets the default units
            self._apply(line)
        self._converts = self._form is not None or set(self._factors) != {1.0}

    def read(self, row: Row) -> tuple[Any, ...]:
        """Every column of the row. Mirrored halves are filled in, and an absent cutoff is infinite."""
        if len(row.key) != self.layout.key_length:
            raise row.error(f"the rows of this #{self.kind} section name {self.layout.key_length} types; correct it")
        values, missing = row.values, len(self._factors) - len(row.values)
        if missing:
            values = values * 2 if self.layout.mirrored else values + (math.inf,) * missing
        if self._converts:
            values = tuple(v if f == 1 else v * f for v, f in zip(values, self._factors, strict=True))
            values = self._convert(self._form.read, values, row) if self._form else values
        if any(type(value) is not str and not math.isfinite(value) for value in values[: len(row.values)]):
            raise row.error("a value is not finite in the default units; correct it")
        if "Eqn" in self.layout.names:
            if values[0] not in self.equations:
                raise row.error(f"no equation is called {values[0]}; add a line '@equation {values[0]} = ...'")
            values = (self.equations[values[0]], *values[1:])
        return values

    def write(self, values: Sequence[Any], row: Row) -> tuple[Any, ...]:
        """The inverse of :meth:`read` for numeric columns."""
        if self._form:
            values = self._convert(self._form.write, values, row)
        return tuple(v if f == 1 else v / f for v, f in zip(values, self._factors, strict=True))

    @staticmethod
    def _convert(function: Callable[[float, float], _Pair], values: Sequence[float], row: Row) -> _Pair:
        try:
            return function(*values)
        except (ArithmeticError, ValueError):
            raise row.error("these values give no Lennard-Jones well; make both positive or both zero") from None

    def _apply(self, line: Text) -> None:
        name, *words = line.text.partition("!")[0].split()
        subject = (name, *words[:1]) if name in ("@units", "@scale", "@equation") else (name,)
        if subject in self._seen:
            if self._seen[subject] != words:
                raise line.error(f"{' '.join(subject)} is given twice in this section; remove one")
            return
        self._seen[subject] = words
        match name, words:
            case "@units", [column, *unit] if unit:
                self._set_unit(column, "".join(unit), line)
            case "@scale", [column, factor] if not self.kind.startswith("nonbond"):
                scale = parse_number(factor, "the factor", line.file, line.line)
                self._factors[self._position(column, line)] *= scale
            case "@type", [form] if self.kind in _TYPES:
                self._check_choice(form, _TYPES[self.kind], line)
                self._form = _FORMS.get(form) if self.kind == "nonbond(12-6)" else None
            case "@combination", [rule]:
                self._check_choice(rule, _COMBINATIONS, line)
                self.combination = rule
            case "@equation", [equation, "=", *formula] if formula:
                self.equations[equation] = " ".join(formula)
            case "@format", [number] if self.layout.follows:
                if number != str(OWN_FORMAT):
                    raise line.error(f"this section has format {number}, not {OWN_FORMAT}; upgrade ffengine")
            case _:
                raise line.error(
                    f"#{self.kind} does not take the modifier {line.text[:60]!r}; write '@units COLUMN UNIT', "
                    "'@scale COLUMN FACTOR' (not for nonbond tables), '@type FORM', '@combination RULE' or "
                    "'@equation NAME = FORMULA', or begin a comment with '!'"
                )

    def _set_unit(self, column: str, unit: str, line: Text) -> None:
        if column in self.layout.idle_units:
            return
        position = self._position(column, line)
        default = self._form.units[position] if self._form else self.layout.columns[position].file_unit
        try:
            self._factors[position] *= conversion_factor(unit, default)
        except FFEngineError as error:
            raise line.error(f"@units {column}: {error}") from None

    def _position(self, name: str, line: Text) -> int:
        positions = {column.name: i for i, column in enumerate(self.layout.columns) if not column.is_text}
        if self.kind.startswith("nonbond"):
            positions = _NONBOND_COLUMNS
        if name not in positions:
            raise line.error(f"#{self.kind} has no numeric column {name!r}; choose from: {' '.join(positions)}")
        return positions[name]

    @staticmethod
    def _check_choice(word: str, choices: Sequence[str], line: Text) -> None:
        if word not in choices:
            raise line.error(f"{line.text.split()[0]} cannot be {word!r} here; choose from {', '.join(choices)}")
