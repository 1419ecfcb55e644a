"""The angle formulas that a library may state as text. They are parsed, never run as code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from ffengine.opls.lookup import KCAL_PER_MOL, Parameters
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.schema import LAYOUTS

ANGLE = "Theta"
MAX_LENGTH = 400
SIMPLE_FOURIER = "K*(1-cos(n*Theta))"
_FUNCTIONS = ("sin", "cos", "tan", "exp", "log", "sqrt")
_OPERATORS = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.Pow: ("^", operator.pow),
}


class Formula:
    """An energy in kcal/mol, from the angle in radians and a row's columns in the file's default units."""

    def __init__(self, text: str, kind: str):
        columns = [column for column in LAYOUTS[kind].columns if not column.is_text]
        self._to_file_units = {c.name: 1 / KCAL_PER_MOL if "kcal" in c.file_unit else 1.0 for c in columns}
        try:
            self._tree = ast.parse(text.replace("^", "**") if len(text) <= MAX_LENGTH else "", mode="eval").body
            self.expression(dict.fromkeys(self._to_file_units, 1.0), "x")
        except (SyntaxError, KeyError, ValueError, OverflowError, RecursionError):
            raise FFEngineError(
                f"cannot read the formula {text[:80]!r}: use numbers, + - * / **, {', '.join(_FUNCTIONS)} and "
                f"the names {ANGLE}, {', '.join(self._to_file_units)}, in at most {MAX_LENGTH} characters"
            ) from None

    def energy(self, angle: Any, values: Mapping[str, Any], maths: ModuleType = np) -> Any:
        """In eV, from ``values`` in eV and Å. ``maths`` is numpy or torch."""
        names = {name: values[name] * factor for name, factor in self._to_file_units.items()} | {ANGLE: angle}
        return KCAL_PER_MOL * _fold(
            self._tree,
            leaf=lambda term: names[term] if isinstance(term, str) else angle * 0 + term,
            combine=lambda symbols, left, right: symbols[1](left, right),
            call=lambda name, argument: getattr(maths, name)(argument),
        )

    def expression(self, values: Mapping[str, float], angle: str) -> str:
        """The energy in kcal/mol as fully bracketed text, with ``^`` for powers."""
        names = {name: f"({values[name] * factor!r})" for name, factor in self._to_file_units.items()} | {ANGLE: angle}
        return _fold(
            self._tree,
            leaf=lambda term: names[term] if isinstance(term, str) else repr(term),
            combine=lambda symbols, left, right: f"({left}{symbols[0]}{right})",
            call=lambda name, argument: f"{name}({argument})",
        )


def _fold(node: ast.expr, **how: Any) -> Any:
    match node:
        case ast.Name(id=name):
            return how["leaf"](name)
        case ast.Constant(value=int() | float() as number):
            return how["leaf"](float(number))
        case ast.BinOp(left=left, op=op, right=right):
            return how["combine"](_OPERATORS[type(op)], _fold(left, **how), _fold(right, **how))
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _fold(
                ast.BinOp(ast.Constant(0), ast.Sub() if isinstance(sign, ast.USub) else ast.Add(), operand), **how
            )
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return how["call"](name, _fold(argument, **how))
    raise ValueError


@lru_cache(256)
def _parsed(text: str, kind: str) -> Formula:
    return Formula(text, kind)


def formula_of(row: Parameters) -> Formula:
    try:
        return _parsed(row.formula or SIMPLE_FOURIER, row.kind)
    except FFEngineError as error:
        raise FFEngineError(f"{row.source}: {error}") from None


def tabulate(row: Parameters, n_points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Angles from 0 to 180 degrees, the energy in eV and its slope per degree. Below 30 degrees it is a straight line,
    which keeps a repulsive core within the range of single precision."""
    degrees, step = np.linspace(0, 180, n_points), 1e-20
    held = degrees.clip(min=30)
    energies = formula_of(row).energy(np.radians(held) + step * 1j, row.named)
    slopes = np.radians(energies.imag / step)
    return degrees, energies.real + slopes * (degrees - held), slopes
