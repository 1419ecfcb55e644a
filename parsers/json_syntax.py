"""JSON text to Python values whose objects remember their lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from ffengine.parsers.errors import ParseError

MAX_NESTING = 32

Place = tuple[int, int]  # line and column

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_HUGE = r"[eE]\+?0*+[1-9][0-9]{2}|(?<![0-9])[0-9]{200}"  # what is left stays below 1e300
_LANDMARK = re.compile(rf"{_STRING}(\s*+:)?|[][{{}}]|-?Infinity|NaN|{_HUGE}")
_TYPOGRAPHY = re.compile(rf"({_STRING})|(\u2212)|[^\S \t\n]")


class JsonObject(dict[str, Any]):
    line: int
    places: dict[str, Place]  # of each member's name


def parse_json(text: str, file: str, first_line: int = 1) -> Any:
    """Parse JSON that begins on the given line of a file. Objects come back as :class:`JsonObject`."""
    text = text.replace("\t", " ")
    if not text.isascii():
        text = _TYPOGRAPHY.sub(lambda found: found[1] or ("-" if found[2] else " "), text)
    outlines = _outlines(text, file, first_line)

    def build(members: list[tuple[str, Any]]) -> JsonObject:
        (line, _), *places = next(outlines)
        built = JsonObject(members)
        built.line, built.places = line, dict(zip([name for name, _ in members], places, strict=True))
        for name, value in members if len(built) < len(members) else ():
            if built[name] != value:
                cause = f'"{name}" appears twice in one object with different values; remove one'
                raise ParseError(cause, file, *built.places[name])
        return built

    try:
        document = json.loads(text, object_pairs_hook=build)
    except ParseError:
        raise
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20].partition("\n")[0]
        cause = f"invalid JSON at {found!r}; check the commas, decimal points, straight quotes and brackets up to here"
        if not text[error.pos :].strip() or error.msg.startswith("Unterminated"):
            cause = "the JSON stops before its brackets close; check that the file is not truncated"
        raise ParseError(cause, file, first_line + error.lineno - 1, error.colno) from None
    except (RecursionError, ValueError):
        list(outlines)  # names the cause
        raise
    list(outlines)  # checks what follows the last object
    return document


def _outlines(text: str, file: str, line: int) -> Iterator[list[Place]]:
    """For each object, as it closes, its place and those of its members' names.

    This pass also refuses what the json module would let through or fail on: NaN, overflow and deep nesting.
    """
    open_brackets: list[list[Place]] = []
    counted = line_start = 0
    for found in _LANDMARK.finditer(text):
        start, mark = found.start(), found[0]
        if breaks := text.count("\n", counted, start):
            line, line_start = line + breaks, text.rindex("\n", counted, start) + 1
        counted, place = start, (line, start - line_start + 1)
        if mark[0] == '"':
            if found[1] and open_brackets:
                open_brackets[-1].append(place)
            if "\\" in mark and not _is_unicode(mark.rstrip(":").rstrip()):
                raise ParseError("this string has an invalid escape; write a backslash as \\\\", file, *place)
        elif mark in "[{":
            open_brackets.append([place])
            if len(open_brackets) > MAX_NESTING:
                cause = f"the JSON is nested more than {MAX_NESTING} deep; check that it is a parameter file"
                raise ParseError(cause, file, *place)
        elif mark in "]}":
            outline = open_brackets.pop() if open_brackets else []
            if mark == "}":
                yield outline
        elif mark[-1] in "yN":
            raise ParseError(f"invalid JSON at {mark!r}: parameters must be finite; restore the value", file, *place)
        else:
            raise ParseError("this number is too large or too long; correct it", file, *place)


def _is_unicode(string: str) -> bool:
    try:
        json.loads(string.removesuffix('"') + '"', strict=False).encode()
    except ValueError:
        return False
    return True
