"""The parameter files that ship with ffengine."""

from __future__ import annotations

import os
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

from ffengine.libraries.entries import ENTRIES, CatalogueEntry
from ffengine.parsers.errors import FFEngineError

__all__ = ["CatalogueEntry", "catalogue", "find_library"]


def catalogue() -> tuple[CatalogueEntry, ...]:
    return ENTRIES


def find_library(name_or_path: str | PathLike[str]) -> Path:
    """An existing file, or else the shipped library of that name, whatever its case, hyphens, folder or suffix."""
    given = os.fspath(name_or_path)
    if os.path.exists(given) and not os.path.isdir(given):  # noqa: PTH110, PTH112 (pathlib raises on long names)
        return Path(given)
    wanted = given.casefold().removesuffix(".frc")
    for entry in ENTRIES:
        if _bare(wanted) in (_bare(entry.name), _bare(f"{entry.form}/{entry.name}")):
            return entry.path
    names = {entry.name.casefold(): entry.name for entry in ENTRIES}
    stem = Path(wanted).name
    close = [name for name in names if stem and stem in name] or get_close_matches(stem, names)
    hint = f"Did you mean {' or '.join(names[name] for name in close[:3])}? " if close else ""
    raise FFEngineError(f"{given!r} is neither a file nor a shipped library. {hint}'ffengine libraries' lists them.")


def _bare(name: str) -> str:
    """So that OPLS-AA, L-OPLS and CL&P find oplsaa, lopls and clp."""
    return name.casefold().translate(str.maketrans("", "", "-_&"))
