"""A force-field library: everything its file says, and the one force field selected from it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.model import Key, Row, Section, parse_version
from ffengine.parsers.modifiers import Modifiers
from ffengine.parsers.reaxff_columns import GENERAL
from ffengine.parsers.schema import JSON_KINDS, LAYOUTS, Column, canonical_key, has_rows, layout_of, swap_halves
from ffengine.parsers.tables import ParameterTable
from ffengine.parsers.units import conversion_factor

_TERM_WORDS = re.compile(r"(?i)bond|angle|torsion|dihedral|improper|plane|charge|morse|reaxff")
_FORM_BY_KIND = {GENERAL: "reaxff", "quartic_bond": "class2", "dreiding_atomic_parameters": "dreiding"}


@dataclass(frozen=True)
class Entry:
    """The row that counts for a key."""

    key: Key
    values: Mapping[str, Any]  # by column, in eV, Å and e; for a template or fragment, its JSON object
    file_values: Mapping[str, Any]  # the same in the default units of .frc files (kcal/mol)
    row: Row
    label: str

    @property
    def source(self) -> str:
        return self.row.source


class Library:
    """Typed tables of parameters. ``sections`` is the whole file; the other members show one force field of it.

    Treat it as immutable: :func:`ffengine.parsers.revision.revise` makes changed copies.
    """

    def __init__(
        self, sections: Iterable[Section], path: str, *, define: str | None = None, version: str | None = None
    ) -> None:
        self.sections = tuple(map(_checked, sections))
        self.path = path
        self.version = version
        try:
            self._newest_allowed = None if version is None else parse_version(str(version))
        except ValueError:
            raise FFEngineError(f"{version!r} is not a version; write one like 2.1 or 2025.04.06") from None
        self._by_header = _index(self.sections)
        self.defines = tuple(section.label for section in self.sections if section.kind == "define")
        self.name = self._choose_define(define)
        self._selected = self._select_sections()
        self._entries: dict[str, dict[Key, Entry]] = {}

    def __deepcopy__(self, memo: object) -> Library:
        return self

    def __repr__(self) -> str:
        return f"<Library {self.name} ({self.form}) from {self.path}>"

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of section that make up this force field, unknown ones included."""
        return tuple(self._selected)

    @property
    def unknown_terms(self) -> list[str]:
        """Kinds that no reader knows, but whose names say that they would add to the energy."""
        return [kind for kind in self.kinds if not has_rows(kind) and _TERM_WORDS.search(kind)]

    @cached_property
    def metadata(self) -> dict[str, str]:
        return {name: entry.values["Value"] for (name,), entry in self.entries("metadata").items()}

    @property
    def form(self) -> str:
        """``ff_form`` of the metadata, or else what the sections suggest."""
        guess = next((form for kind, form in _FORM_BY_KIND.items() if kind in self._selected), "oplsaa")
        return self.metadata.get("ff_form", guess).lower()

    @property
    def spellings(self) -> tuple[str, ...]:
        """The formats that can hold this library."""
        return ("frc", "json", "ffield") if self.form == "reaxff" else ("frc", "json")

    @property
    def references(self) -> dict[str, str]:
        """The text of each ``#reference``, by number."""
        references = (section for section in self.sections if section.kind == "reference")
        return {section.label: "\n".join(line.text for line in section.texts) for section in references}

    def selected(self, kind: str) -> tuple[Section, ...]:
        """The sections of a kind that this force field uses; later ones win."""
        return self._selected.get(kind, ())

    def columns(self, kind: str) -> tuple[Column, ...]:
        """Names and units of a kind's resolved values; none for templates and fragments."""
        key_length = next((len(key) for key in self.entries(kind)), None)
        return layout_of(kind, key_length).columns if kind in LAYOUTS else ()

    def entries(self, kind: str) -> Mapping[Key, Entry]:
        """The winning row of each canonical key, in order of first appearance, which is the templates' precedence."""
        if kind not in self._entries:
            self._entries[kind] = {
                canonical_key(kind, entry.key): entry
                for section in self.selected(kind)
                for entry in _resolve(section, self._newest(section))
            }
        return self._entries[kind]

    def find(self, kind: str, key: Key) -> Entry | None:
        """The entry for a key in any equivalent order, with direction-dependent values turned to match."""
        entry = self.entries(kind).get(canonical_key(kind, key))
        if entry is None or entry.key == key or not LAYOUTS[kind].mirrored:
            return entry
        return replace(entry, key=key, values=_mirror(entry.values), file_values=_mirror(entry.file_values))

    def table(self, kind: str) -> ParameterTable:
        """The numeric columns of :meth:`entries`, row for row, under the keys as the file writes them."""
        columns = [column for column in self.columns(kind) if not column.is_text]
        entries = self.entries(kind).values()
        rows = ((entry.key, [entry.values[column.name] for column in columns], entry.source) for entry in entries)
        return ParameterTable.from_rows([column.name for column in columns], [column.unit for column in columns], rows)

    def combination(self, kind: str) -> str | None:
        """The ``@combination`` rule of a nonbond kind, if its sections state one."""
        rules = {Modifiers(section).combination for section in self.selected(kind)} - {None}
        if len(rules) > 1:
            raise self.selected(kind)[-1].error(f"the #{kind} sections of {self.name} must agree on @combination")
        return next(iter(rules), None)

    def standalone_sections(self) -> list[Section]:
        """The sections of a file whose default force field is this one: its define first, no rows above its version."""
        sections = list(self.sections)
        first_define = next(i for i, section in enumerate(sections) if section.kind == "define")
        sections.insert(first_define, sections.pop(sections.index(self._by_header["define", self.name])))
        return [
            replace(section, body=tuple(x for x in section.body if not isinstance(x, Row) or self._allows(x)))
            for section in sections
        ]

    def save_frc(self, path: str | PathLike[str]) -> None:
        """Write a self-contained SEAMM file. Like every save, it is read back and compared before it is put down."""
        self._save("frc", path)

    def save_json(self, path: str | PathLike[str]) -> None:
        self._save("json", path)

    def save_ffield(self, path: str | PathLike[str]) -> None:
        """Write the current ReaxFF parameters for LAMMPS. Energy offsets appear only as a remark in the first line."""
        self._save("ffield", path)

    def _save(self, spelling: str, path: str | PathLike[str]) -> None:
        from ffengine.parsers.saving import save  # the readers that check a save build libraries themselves

        save(self, spelling, path)

    def _allows(self, row: Row) -> bool:
        return self._newest_allowed is None or row.age <= self._newest_allowed

    def _newest(self, section: Section) -> list[Row]:
        newest: dict[Key, Row] = {}
        for row in filter(self._allows, section.rows):
            key = canonical_key(section.kind, row.key)
            if key not in newest or row.age > newest[key].age:
                newest[key] = row
        return list(newest.values())

    def _choose_define(self, wanted: str | None) -> str:
        if not self.defines:
            raise ParseError("there is no #define section; add one that lists the force field's sections", self.path)
        if wanted is not None and wanted not in self.defines:
            raise FFEngineError(f"{self.path} does not define {wanted!r}; choose from {', '.join(self.defines)}")
        return wanted or self.defines[0]

    def _select_sections(self) -> dict[str, tuple[Section, ...]]:
        define = self._by_header["define", self.name]
        selected = {row.key[0]: tuple(self._listed_sections(row)) for row in self._newest(define)}
        if not selected:
            limit = f" at version {self.version} or below; ask for a later version" if self.version else "; add them"
            raise define.error(f"{define.header} lists no sections{limit}")
        for kind, layout in LAYOUTS.items():
            headers = [(kind, section.label) for parent in layout.follows for section in selected.get(parent, ())]
            if own := tuple(self._by_header[header] for header in headers if header in self._by_header):
                selected.setdefault(kind, own)
        return selected

    def _listed_sections(self, row: Row) -> Iterator[Section]:
        for label in row.values:
            if section := self._by_header.get((row.key[0], label.removesuffix(":optional"))):
                yield section
            elif not label.endswith(":optional"):
                raise row.error(
                    f"the section '#{row.key[0]} {label}' is listed here but missing; "
                    "check its spelling, and that the file is not truncated"
                )


def _index(sections: Iterable[Section]) -> dict[tuple[str, str], Section]:
    by_header: dict[tuple[str, str], Section] = {}
    for section in sections:
        if section.kind not in ("", "end", "version"):
            first = by_header.setdefault((section.kind, section.label), section)
            if first is not section:
                raise section.error(f"{section.header} already appears at {first.source}; merge or relabel them")
    return by_header


def _checked(section: Section) -> Section:
    """The section without exact repeats of a row. Faulty modifiers and contradicting rows are errors."""
    if not has_rows(section.kind):
        return section
    modifiers = Modifiers(section) if section.kind in LAYOUTS else None
    seen: dict[tuple[Key, object], Row] = {}
    body = []
    for item in section.body:
        if isinstance(item, Row):
            if modifiers:
                modifiers.read(item)
            first = seen.setdefault((canonical_key(section.kind, item.key), item.age), item)
            if first is not item:
                _require_agreement(first, item, modifiers)
                continue
        body.append(item)
    return replace(section, body=tuple(body))


def _require_agreement(first: Row, second: Row, modifiers: Modifiers | None) -> None:
    a, b = (modifiers.read(row) if modifiers else row.values for row in (first, second))
    turned = modifiers and modifiers.layout.mirrored and first.key != second.key
    if a != (swap_halves(b) if turned else b):
        raise second.error(
            f"{' '.join(second.key)} has other values, under the same version {second.version}, at {first.source}; "
            "remove one row or give it a higher version"
        )


def _resolve(section: Section, rows: list[Row]) -> list[Entry]:
    if section.kind in JSON_KINDS:
        return [Entry(row.key, row.values[0], row.values[0], row, section.label) for row in rows]
    if section.kind not in LAYOUTS:
        return []
    modifiers = Modifiers(section)
    columns = modifiers.layout.columns
    factors = {c.name: conversion_factor(c.file_unit, c.unit) for c in columns if not c.is_text}
    entries = []
    for row in rows:
        in_file = dict(zip(modifiers.layout.names, modifiers.read(row), strict=True))
        converted = in_file | {name: in_file[name] * factor for name, factor in factors.items()}
        entries.append(Entry(row.key, converted, in_file, row, section.label))
    return entries


def _mirror(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(values, swap_halves(tuple(values.values())), strict=True))
