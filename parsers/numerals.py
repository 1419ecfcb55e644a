"""Numbers as parameter files spell them."""

from __future__ import annotations

import math
import re

from ffengine.parsers.errors import ParseError

_NUMBER = re.compile(r"[-+−–]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eEdD][-+−–]?[0-9]+)?")
_PLAIN = str.maketrans("dD−–", "ee--")
_FAULTS = (
    (r"\d,\d", "write it with a decimal point and no commas"),
    (r"\*", "asterisks mean that it overflowed its field when the file was written; restore the value"),
    (r"(?i)nan|inf", "parameters must be finite; restore the value"),
    (r"\d\.\d[^.]*\.\d", "if two numbers have run together, put a space between them"),
)


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def parse_number(word: str, what: str, file: str, line: int, column: int | None = None) -> float:
    """A finite number; Fortran's D exponents and a typographic minus are understood."""
    if is_number(word):
        try:
            value = float(word)
        except ValueError:
            value = float(word.translate(_PLAIN))
        if math.isfinite(value):
            return value
    shown = word[:40]
    advice = next((advice for sign, advice in _FAULTS if re.search(sign, shown)), "correct it")
    raise ParseError(f"{what} must be a finite number, not {shown!r}: {advice}", file, line, column)


def format_number(value: float) -> str:
    """The shortest text that reads back as the same double."""
    return repr(float(value)).removesuffix(".0")
