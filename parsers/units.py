"""Unit expressions, evaluated against ``ase.units``. As in Pint, angles and the mole are pure numbers."""

from __future__ import annotations

import math
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from ase import units
from lark import LarkError, Token, Transformer, v_args

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.grammar import parser


class _Quantity(NamedTuple):
    size: float  # in eV, Å, e and Da
    dimensions: tuple[float, ...] = (0, 0, 0, 0)  # powers of those four


_ENERGY, _LENGTH, _CHARGE, _MASS = (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)
_SPELLINGS = {
    "eV electron_volt": _Quantity(1.0, _ENERGY),
    "meV": _Quantity(1e-3, _ENERGY),
    "kcal kilocalorie": _Quantity(units.kcal, _ENERGY),
    "cal calorie": _Quantity(units.kcal / 1000, _ENERGY),
    "kJ kilojoule": _Quantity(units.kJ, _ENERGY),
    "J joule": _Quantity(units.J, _ENERGY),
    "hartree Hartree E_h Eh": _Quantity(units.Hartree, _ENERGY),
    "rydberg Ry": _Quantity(units.Rydberg, _ENERGY),
    "Å angstrom Angstrom ångström": _Quantity(1.0, _LENGTH),
    "nm nanometer": _Quantity(10.0, _LENGTH),
    "pm picometer": _Quantity(0.01, _LENGTH),
    "bohr Bohr": _Quantity(units.Bohr, _LENGTH),
    "e elementary_charge": _Quantity(1.0, _CHARGE),
    "Da dalton Dalton amu": _Quantity(1.0, _MASS),
    "g gram": _Quantity(units.mol, _MASS),
    "mol mole": _Quantity(units.mol),
    "rad radian": _Quantity(1.0),
    "deg degree °": _Quantity(math.pi / 180),
}
_UNITS = {name: quantity for names, quantity in _SPELLINGS.items() for name in names.split()}


@v_args(inline=True)
class _Evaluate(Transformer):
    def name(self, token: Token) -> _Quantity:
        quantity = _UNITS.get(token) or (len(token) > 3 and _UNITS.get(token.removesuffix("s")))
        if not quantity:
            known = ", ".join(names.split()[0] for names in _SPELLINGS)
            raise FFEngineError(f"unknown unit {str(token)!r}; use {known}")
        return quantity

    def number(self, token: Token) -> _Quantity:
        return _Quantity(float(token))

    def multiply(self, a: _Quantity, b: _Quantity) -> _Quantity:
        return _Quantity(a.size * b.size, tuple(x + y for x, y in zip(a.dimensions, b.dimensions, strict=True)))

    def divide(self, a: _Quantity, b: _Quantity) -> _Quantity:
        return _Quantity(a.size / b.size, tuple(x - y for x, y in zip(a.dimensions, b.dimensions, strict=True)))

    def power(self, base: _Quantity, exponent: _Quantity) -> _Quantity:
        if any(exponent.dimensions):
            raise ArithmeticError
        return _Quantity(math.pow(base.size, exponent.size), tuple(x * exponent.size for x in base.dimensions))


def _evaluate(unit: str) -> _Quantity:
    try:
        quantity = parser("units", _Evaluate).parse(unicodedata.normalize("NFC", unit) or "1")
    except FFEngineError:
        raise
    except (LarkError, ArithmeticError, ValueError):
        quantity = None
    if not isinstance(quantity, _Quantity) or not 0 < quantity.size < math.inf:
        raise FFEngineError(f"cannot read the unit {unit[:60]!r}; write it like kJ/mol/nm^2")
    return quantity


@lru_cache(maxsize=256)
def conversion_factor(given: str, wanted: str) -> float:
    """What to multiply a value in the given unit by."""
    if given == wanted:
        return 1.0
    have, want = _evaluate(given), _evaluate(wanted)
    if not all(abs(x - y) < 1e-9 for x, y in zip(have.dimensions, want.dimensions, strict=True)):
        raise FFEngineError(f"the unit {given} does not convert to {wanted or 'a pure number'}; give one that does")
    return have.size / want.size
