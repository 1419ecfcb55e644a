"""Libraries that add sections to another: in memory, or as a small overlay file that includes its base."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Sequence
from datetime import date
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from ffengine.libraries import find_library
from ffengine.opls.lookup import KCAL_PER_MOL, LENNARD_JONES, Parameters
from ffengine.parsers import Library, read_library
from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_together
from ffengine.parsers.frc_writer import framed, frc_text, new_table
from ffengine.parsers.model import Key, Row, Section, Text, reference_section
from ffengine.parsers.reading import parse_library
from ffengine.parsers.schema import JSON_KINDS, LAYOUTS, canonical_key


class Additions:
    """New rows, in the default units of .frc files. The first row for a key stays."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[Key, tuple[Key, Sequence[Any], str]]] = {}

    def add(self, kind: str, key: Key, values: Sequence[Any], comment: str = "") -> None:
        self.rows.setdefault(kind, {}).setdefault(canonical_key(kind, key), (key, values, comment))

    def add_parameters(self, key: Key, row: Parameters) -> None:
        named = row.named
        values = [
            row.formula
            if c.is_text
            else float(f"{named[c.name] / KCAL_PER_MOL:.14g}")
            if "kcal" in c.file_unit
            else named[c.name]
            for c in LAYOUTS[row.kind].columns
        ]
        self.add(row.kind, key, values)

    def sections(self, base: Library, label: str, note: str) -> tuple[Section, list[Section]]:
        """A define that puts these rows over those of ``base``, and the sections that hold them."""
        taken = {section.label for section in base.sections}
        label = next(name for n in count(1) if not {name := f"{label}{n}", f"{base.name}+{name}"} & taken)
        cited = {row.reference for section in base.sections for row in section.rows} | set(base.references)
        reference = str(1 + max((int(n) for n in cited if n.isdecimal() and len(n) < 10), default=0))
        stamp = f"{date.today():%Y.%m.%d}", reference
        sections = [
            _section(base, kind, label, [Row(*stamp, k, tuple(v), c) for k, v, c in rows.values()])
            for kind, rows in self.rows.items()
        ]
        labels = {kind: [section.label for section in base.selected(kind)] for kind in (*base.kinds, *self.rows)}
        listed = [
            Row(*stamp, (kind,), (*own, *[label] * (kind in self.rows)))
            for kind, own in labels.items()
            if (own or kind in self.rows) and not (kind in LAYOUTS and LAYOUTS[kind].follows)
        ]
        credit = reference_section(reference, note, ["@Author ffengine", f"@Date {date.today()}"])
        return new_table("define", f"{base.name}+{label}", listed), [*sections, credit]


def _section(base: Library, kind: str, label: str, rows: list[Row]) -> Section:
    if kind in JSON_KINDS:
        return Section(
            kind,
            label,
            tuple(Row(r.version, r.reference, r.key, (r.values[0] | {"reference": int(r.reference)},)) for r in rows),
        )
    modifiers = ["@type sigma-eps", f"@combination {base.combination(kind) or 'geometric'}"] * (kind == LENNARD_JONES)
    if kind == "tabulated_angle":
        names = {formula: f"E{number}" for number, formula in enumerate(dict.fromkeys(row.values[0] for row in rows))}
        modifiers = [f"@equation {name} = {formula}" for formula, name in names.items()]
        rows = [Row(r.version, r.reference, r.key, (names[r.values[0]], *r.values[1:])) for r in rows]
    return Section(kind, label, (*map(Text, modifiers), *new_table(kind, label, rows).body))


def extended(base: Library, additions: Additions, label: str, note: str) -> Library:
    if not additions.rows:
        return base
    define, sections = additions.sections(base, label, note)
    preamble, *body, end = framed(base.standalone_sections())
    return Library([preamble, define, *body, *sections, end], base.path)


def save_overlay(library: Library, path: str | PathLike[str], base: str | PathLike[str] | Library = "oplsaa") -> Path:
    """Write only the rows in which ``library`` differs from ``base``, in a .frc file that includes the base.

    The base is saved beside it under a name that follows from its content, which is returned.
    """
    files = overlay_files(library, Path(path), base)
    write_together(files)
    return next(iter(files))


def overlay_files(library: Library, path: Path, base: str | PathLike[str] | Library) -> dict[Path, str | bytes]:
    """The contents of the base's file and the overlay's."""
    base = base if isinstance(base, Library) else read_library(find_library(base))
    additions, cited = Additions(), set()
    for kind in library.kinds:
        for key, entry in library.entries(kind).items():
            if (old := base.entries(kind).get(key)) is None or old.values != entry.values:
                values = [entry.values] if kind in JSON_KINDS else list(entry.file_values.values())
                additions.add(kind, entry.key, values, entry.row.comment)
                cited.add(entry.row.reference)
    lines = (line for number, text in library.references.items() if number in cited for line in text.splitlines())
    define, sections = additions.sections(base, "overlay", "\n".join(line for line in lines if line[:1] != "@"))
    with tempfile.TemporaryDirectory() as folder:
        base.save_frc(draft := Path(folder, "base.frc"))
        content = draft.read_bytes()
        name = f"base-{hashlib.sha256(content).hexdigest()[:8]}.frc"
        text = frc_text(framed([define, Section("end"), Section("include", name), *sections]))
        draft.rename(draft.with_name(name))
        for difference in compare_libraries(
            library, parse_library(text, str(Path(folder, "overlay.frc"))), tolerance=1e-12
        ):
            if difference.table not in JSON_KINDS or None in (difference.a, difference.b):
                raise FFEngineError(
                    f"{path} was not written: {library.name} does not build on {base.name} (they differ in "
                    f"{difference.table} {' '.join(difference.key)}). Give the library that it started from as base."
                )
    return {path.with_name(name): content, path: text}
