"""Reading a library in any of its spellings, recognised by content."""

from __future__ import annotations

import re
import warnings
from os import PathLike

from ffengine.parsers.errors import FFEngineWarning, ParseError
from ffengine.parsers.ffield_reader import read_ffield, title_length
from ffengine.parsers.files import read_text
from ffengine.parsers.frc_reader import read_frc
from ffengine.parsers.json_format import FORMAT_NAME, json_sections
from ffengine.parsers.json_syntax import parse_json
from ffengine.parsers.library import Library
from ffengine.parsers.model import Section
from ffengine.parsers.nn_library import NetworkLibrary, is_network_document
from ffengine.parsers.reaxff import check_reaxff
from ffengine.parsers.schema import has_rows

_FRC_SIGN = re.compile(r"^[^\S\n]*+(#(define|include)\s|!(MolSSI|BIOSYM)\s+forcefield)", re.MULTILINE | re.IGNORECASE)


def read_library(path: str | PathLike[str], *, define: str | None = None, version: str | None = None) -> Library:
    """Read a SEAMM .frc file, a ReaxFF ``ffield``, an ffengine JSON library or a ReaxFF-nn one.

    ``define`` picks one of the file's force fields (default: the first), and ``version`` ignores newer rows.
    """
    library = parse_library(read_text(path), str(path), define=define, version=version)
    for kind in library.kinds:
        for section in () if has_rows(kind) else library.selected(kind):
            message = f"{section.source}: {section.header} is of an unknown kind; it is kept but has no effect"
            warnings.warn(message, FFEngineWarning, stacklevel=2)
    return library


def parse_library(text: str, file: str, *, define: str | None = None, version: str | None = None) -> Library:
    """Like :func:`read_library`, for text that stands in for ``file``."""
    if _is_json(text):
        document = parse_json(text, file)
        if is_network_document(document):
            return NetworkLibrary(document, file, define=define, version=version)
        sections = json_sections(document, file)
    else:
        sections = _sections(text, file)
    library = Library(sections, file, define=define, version=version)
    if library.form == "reaxff":
        check_reaxff(library)
    return library


def _is_json(text: str) -> bool:
    if re.match(r'\s*+(\{\s*+["}]|\[\s*+[{\["\]\d])', text):
        return True
    damaged = text.lstrip().startswith("{") or re.search(rf'"{FORMAT_NAME}"|"p"\s*+:', text) is not None
    return damaged and not _FRC_SIGN.search(text) and title_length(text) is None


def _sections(text: str, file: str) -> list[Section]:
    if _FRC_SIGN.search(text):
        return read_frc(text, file)
    if title_length(text) is not None:
        return read_ffield(text, file)
    raise ParseError(
        f"this {'is not a parameter file' if text.strip() else 'file is empty'}; give a SEAMM .frc file (with a "
        "#define section), a ReaxFF ffield (a title, then the number of general parameters) or a JSON library",
        file,
    )
