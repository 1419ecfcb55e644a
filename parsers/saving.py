"""Writing a library, but only once its text is seen to read back the same."""

from __future__ import annotations

from dataclasses import replace
from itertools import zip_longest
from os import PathLike

from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.ffield_writer import ffield_text
from ffengine.parsers.files import write_atomically
from ffengine.parsers.frc_writer import framed, frc_text
from ffengine.parsers.json_format import json_text
from ffengine.parsers.library import Library
from ffengine.parsers.model import Section, Text
from ffengine.parsers.reading import parse_library
from ffengine.parsers.reaxff_columns import COLUMNS


def save(library: Library, spelling: str, path: str | PathLike[str]) -> None:
    """Write ``library`` as "frc", "json" or "ffield"."""
    write_atomically(path, checked_text(library, spelling, path))


def checked_text(library: Library, spelling: str, path: str | PathLike[str]) -> str:
    """What :func:`save` would write to ``path``."""
    sections = framed(library.standalone_sections())
    try:
        text = (
            ffield_text(library) if spelling == "ffield" else {"frc": frc_text, "json": json_text}[spelling](sections)
        )
        copy = parse_library(text, str(path))
        if spelling == "ffield":
            _require_same_field(library, copy)
        else:
            _require_same_sections(sections, copy)
    except FFEngineError as error:
        raise FFEngineError(f"{path} was not written: {error}") from error
    return text


def _require_same_field(library: Library, copy: Library) -> None:
    for difference in compare_libraries(library, copy, tolerance=0):
        settings = difference.table == "metadata" and difference.column in ("charges", "low_gradient")
        numbers = difference.table in COLUMNS and difference.table != "offsets" and difference.a is not None
        if settings or numbers:
            what = " ".join((difference.table, *difference.key, difference.column or "row"))
            raise FFEngineError(f"an ffield cannot hold {what}; save it as .frc or JSON")


def _require_same_sections(sections: list[Section], copy: Library) -> None:
    """Equal rows under equal modifiers resolve to equal numbers, in every define of the file."""
    for written, read in zip_longest(sections, copy.sections, fillvalue=Section("")):
        if _content(written) != _content(read):
            raise FFEngineError(f"{written.header} does not read back the same; check its names and text")


def _content(section: Section) -> object:
    texts = [" ".join(item.text.split()) for item in section.body if isinstance(item, Text)]
    return replace(section, body=()), section.rows, texts
