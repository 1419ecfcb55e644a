"""The cells of a .frc table row, read by position."""

from __future__ import annotations

import re

from ffengine.parsers.errors import ParseError
from ffengine.parsers.model import Row, Text
from ffengine.parsers.numerals import is_number, parse_number
from ffengine.parsers.schema import Layout, column_titles, layout_of

_WORD = re.compile(r"\S+")
_NOTE = re.compile(r"\s[!#]")


def parse_row(kind: str, text: str, file: str, line: int) -> list[Row | Text]:
    """A line that begins with a version and a reference, as a row. A note at its end becomes a comment before it."""
    described = kind != "define" and layout_of(kind).described
    note = _NOTE.search(text)
    if note and described and len(text[: note.start()].split()) >= len(column_titles(kind)):
        note = None  # part of the description
    notes = [Text("!" + text[note.end() :].rstrip(), file=file, line=line)] if note else []
    text = text[: note.start()] if note else text
    version, reference, *cells = text.split()
    if kind == "define":
        if len(cells) < 2:
            raise ParseError("a #define row needs a section kind and at least one label; add them", file, line)
        return [*notes, Row(version, reference, (cells[0],), tuple(cells[1:]), file=file, line=line)]

    layout = layout_of(kind, 1 if len(cells) == 4 and is_number(cells[1]) else None)
    key, words = cells[: layout.key_length], cells[layout.key_length :]
    comment = ""
    if described:
        words, comment = words[: len(layout.columns)], " ".join(words[len(layout.columns) :])
    values = _values(layout, words, text, file, line)
    if len(words) not in (len(layout.columns), layout.short_width):
        raise ParseError(
            f"this #{kind} row has {len(cells)} cells after the version and reference, but needs "
            f"{layout.key_length + len(layout.columns)} ({' '.join(column_titles(kind)[2:])}); correct it",
            file,
            line,
        )
    if layout.names == ("Value",):
        if isinstance(values[0], float) and comment and is_number(comment.split()[0]):
            raise ParseError(f"{key[0]} takes one value and a description, but has two values; remove one", file, line)
        comment = comment or key[0]  # SEAMM insists on a description
    return [*notes, Row(version, reference, tuple(key), values, comment, file=file, line=line)]


def _values(layout: Layout, words: list[str], text: str, file: str, line: int) -> tuple[float | str, ...]:
    values: list[float | str] = []
    for column, word in zip(layout.columns, words, strict=False):
        try:
            values.append(word if column.is_text else parse_number(word, column.name, file, line))
        except ParseError as error:
            cell = list(_WORD.finditer(text))[2 + layout.key_length + len(values)]
            raise ParseError(error.cause, file, line, cell.start() + 1) from None
    return tuple(values)
