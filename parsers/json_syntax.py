"""JSON text to Python values that remember their lines."""

from __future__ import annotations

import json
import math
from typing import Any

from lark import Token, Transformer, UnexpectedInput, UnexpectedToken

from ffengine.parsers.errors import ParseError
from ffengine.parsers.grammar import parser

MAX_NESTING = 32


class JsonObject(dict[str, Any]):
    line = 0
    nesting = 0
    places: dict[str, tuple[int | None, int | None]]  # the line and column of each member's name


class _JsonArray(list[Any]):
    nesting = 0


def _fault(cause: str, token: Token) -> ParseError:
    return ParseError(cause, "", token.line, token.column)


def _unquote(token: Token) -> str:
    if "\\" not in token:
        return token[1:-1]
    try:
        return json.loads(token, strict=False).encode().decode()
    except ValueError:
        raise _fault("this string has an invalid escape; write a backslash as \\\\", token) from None


def _nesting(values: list[Any]) -> int:
    nesting = 1 + max((getattr(value, "nesting", 0) for value in values), default=0)
    if nesting > MAX_NESTING:
        raise ParseError(f"the JSON is nested more than {MAX_NESTING} deep; check that it is a parameter file", "")
    return nesting


class _Build(Transformer):
    def string(self, children: list[Token]) -> str:
        return _unquote(children[0])

    def number(self, children: list[Token]) -> float:
        (token,) = children
        value = float(token)
        if not math.isfinite(value):
            raise _fault("this number is too large; correct it", token)
        return int(token) if token.lstrip("-").isdigit() else value

    def true(self, _: list[Token]) -> bool:
        return True

    def false(self, _: list[Token]) -> bool:
        return False

    def null(self, _: list[Token]) -> None:
        return None

    def array(self, children: list[Any]) -> _JsonArray:
        array = _JsonArray(children)
        array.nesting = _nesting(children)
        return array

    def object(self, children: list[Any]) -> JsonObject:
        result = JsonObject()
        result.line, result.nesting = children[0].line, _nesting(children[2::2])
        result.places = {_unquote(name): (name.line, name.column) for name in children[1::2]}
        for name, value in zip(children[1::2], children[2::2], strict=True):
            if result.setdefault(_unquote(name), value) != value:
                raise _fault(f"{name} appears twice in one object with different values; remove one", name)
        return result


def parse_json(text: str, file: str, first_line: int = 1) -> Any:
    """Parse JSON that begins on the given line of a file. Objects come back as :class:`JsonObject`."""
    try:
        return parser("json", _Build).parse("\n" * (first_line - 1) + text)
    except ParseError as error:
        raise ParseError(error.cause, file, error.line, error.column) from None
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            cause = "the JSON stops before its brackets close; check that the file is not truncated"
        else:
            found = text.split("\n")[error.line - first_line][error.column - 1 :][:20]
            cause = f"invalid JSON at {found!r}; check the commas, straight quotes and brackets up to here"
        raise ParseError(cause, file, error.line, error.column) from None
