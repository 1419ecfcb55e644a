"""Sections to SEAMM .frc text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

from ffengine.parsers.model import FRC_SIGNATURE, Row, Section, Text
from ffengine.parsers.numerals import format_number
from ffengine.parsers.patterns import pattern_text
from ffengine.parsers.schema import JSON_KINDS, LAYOUTS, OWN_FORMAT, column_titles

_SIGNATURE = re.compile(r"!\S+\s+forcefield\s+\S+")


def new_table(kind: str, label: str, rows: Iterable[Row], file: str = "") -> Section:
    """A table under a comment that names its columns."""
    heading = [Text(" ".join(column_titles(kind)))]
    if kind in LAYOUTS and LAYOUTS[kind].follows:
        units = [f"@units {column.name} {column.file_unit}" for column in LAYOUTS[kind].columns if column.file_unit]
        heading[:0] = map(Text, [f"@format {OWN_FORMAT}", *units])
    return Section(kind, label, (*heading, *rows), file=file)


def framed(sections: list[Section]) -> list[Section]:
    """The sections between the first line and the closing ``#end`` that SEAMM expects."""
    preamble, *rest = sections if sections[0].kind == "" else [Section(""), *sections]
    if not (preamble.texts and _SIGNATURE.fullmatch(preamble.texts[0].text)):
        preamble = replace(preamble, body=(Text(FRC_SIGNATURE), *preamble.body))
    return [preamble, *rest, *([] if rest[-1].kind == "end" else [Section("end")])]


def frc_text(sections: Iterable[Section]) -> str:
    blocks = ("\n".join([section.header, ""] * bool(section.kind) + _lines(section)).rstrip() for section in sections)
    return "\n\n".join(blocks) + "\n"


def _lines(section: Section) -> list[str]:
    if section.kind in JSON_KINDS:
        return [*(line.text for line in section.texts), pattern_text(section.rows)]
    titles = column_titles(section.kind) if section.rows else None
    table = [_cells(item, titles) for item in section.body]
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    lines = []
    for item, cells in zip(section.body, table, strict=True):
        aligned = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=False))
        lines.append((f"{aligned}  {item.comment}" if isinstance(item, Row) else aligned or item.text).rstrip())
    return lines


def _cells(item: Row | Text, titles: list[str] | None) -> list[str]:
    """What to align in columns: a row, or a heading of our own making."""
    if isinstance(item, Text):
        return titles if titles and item.text.split() == titles else []
    values = (value if isinstance(value, str) else format_number(value) for value in item.values)
    return [item.version, item.reference, *item.key, *values]
