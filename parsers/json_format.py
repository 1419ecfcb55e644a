"""Our JSON spelling of a library: the sections of a .frc file, with named columns and one row to a line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ffengine.parsers.errors import ParseError
from ffengine.parsers.json_syntax import JsonObject
from ffengine.parsers.model import Row, Section, Text
from ffengine.parsers.patterns import pattern_row
from ffengine.parsers.schema import JSON_KINDS, LAYOUTS, OWN_FORMAT, has_rows, layout_of

FORMAT_NAME = "ffengine-library"
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
_WORD = re.compile(r"[^\s!#]\S*")
_TEXT = re.compile(r"[^\s#][^\n\r]*|#include\s+local:[^\n\r]*\smissing_ok")


def json_text(sections: Iterable[Section]) -> str:
    blocks = []
    for section in sections:
        head = {"kind": section.kind, "label": section.label, "priority": section.priority}
        opening = _dump({name: value for name, value in head.items() if value or name == "kind"})[:-1]
        body = ",".join(f"\n    {_dump(_item_json(section.kind, item))}" for item in section.body)
        blocks.append(f'  {opening}, "body": [{body}]}}')
    return (
        f'{{"format": "{FORMAT_NAME}", "format_version": {OWN_FORMAT}, "sections": [\n' + ",\n".join(blocks) + "\n]}\n"
    )


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _item_json(kind: str, item: Row | Text) -> Any:
    if isinstance(item, Text):
        return item.text
    if kind in JSON_KINDS:
        return {"version": item.version, "key": item.key, "values": item.values[0]}
    if kind == "define":
        values: dict[str, Any] = {"labels": item.values}
    else:
        values = dict(zip(layout_of(kind, len(item.key)).names, item.values, strict=False))
    row = {"version": item.version, "reference": item.reference, "key": item.key, "values": values}
    return row | ({"comment": item.comment} if item.comment else {})


def json_sections(document: Any, file: str) -> list[Section]:
    if not isinstance(document, JsonObject) or document.get("format") != FORMAT_NAME:
        raise ParseError(
            f'this JSON is not an ffengine library, with "format": "{FORMAT_NAME}", nor a ReaxFF-nn library, with '
            '"p"; give one of those, a .frc or an ffield',
            file,
        )
    fields = _Fields(document, file, ("format", "format_version", "sections"))
    if fields.number("format_version") != OWN_FORMAT:
        raise fields.error(f"the format version is {document['format_version']}, not {OWN_FORMAT}; upgrade ffengine")
    return [
        _section(fields.child(item, ("kind", "label", "priority", "body"))) for item in fields.get("sections", list)
    ]


class _Fields:
    """Checked access to the members of one JSON object."""

    def __init__(self, members: JsonObject, file: str, allowed: Iterable[str]) -> None:
        self.members, self.file = members, file
        if unknown := [name for name in members if name not in allowed]:
            raise self.error(f"unknown member {unknown[0]!r}; choose from: {' '.join(allowed)}")

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.file, self.members.line)

    def get(self, name: str, expected: type, default: Any = None) -> Any:
        value = self.members.get(name, default)
        if not isinstance(value, expected):
            raise self.error(f'"{name}" must be {_TYPE_NAMES[expected]}; add or correct it')
        return value

    def child(self, item: Any, allowed: Iterable[str]) -> _Fields:
        if not isinstance(item, JsonObject):
            raise self.error(f"found {_dump(item)[:40]} where an object belongs; correct it")
        return _Fields(item, self.file, allowed)

    def word(self, value: Any, what: str) -> str:
        if not isinstance(value, str) or not _WORD.fullmatch(value):
            raise self.error(f"{what} must be one word in quotes, not {_dump(value)[:40]}; correct it")
        return value

    def number(self, name: str) -> float:
        value = self.members.get(name)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.error(f'"{name}" must be a number; add or correct it')
        return float(value)


def _section(fields: _Fields) -> Section:
    kind, label, priority = (" ".join(fields.get(name, str, "").split()) for name in ("kind", "label", "priority"))
    if kind not in ("", "end", "version"):
        kind, label = fields.word(kind, '"kind"'), fields.word(label, '"label"')
    if kind == "include":
        raise fields.error("a JSON library cannot include files; put their sections into it")
    section = Section(kind, label, priority=priority, file=fields.file, line=fields.members.line)
    body: list[Row | Text] = []
    for item in fields.get("body", list):
        if isinstance(item, str):
            if not _TEXT.fullmatch(item) or (has_rows(kind) and item[0] not in "!>@#"):
                raise fields.error(f"{item[:40]!r} must be a single line, and a comment must begin with '!'")
            body.append(Text(item, file=section.file, line=section.line))
        elif has_rows(kind):
            body.append(_row(section, fields.child(item, ("version", "reference", "key", "values", "comment"))))
        else:
            raise fields.error(f"the body of a {kind!r} section holds only strings; check the kind's spelling")
    return replace(section, body=tuple(body))


def _row(section: Section, fields: _Fields) -> Row:
    kind, version, members = section.kind, fields.get("version", str), fields.get("values", dict)
    key = tuple(fields.get("key", list))
    expected = layout_of(kind, len(key)).key_length if kind in LAYOUTS else 1
    if len(key) != expected or not all(isinstance(name, str) for name in key):
        raise fields.error(f'the "key" of a {kind} row must list {expected} names; correct it')
    if kind in JSON_KINDS:
        return pattern_row(kind, key[0], version, members, section)
    values: list[float | str]
    if kind == "define":
        values = [fields.word(label, "a label") for label in fields.child(members, ["labels"]).get("labels", list)]
    else:
        layout = layout_of(kind, len(key))
        cells = fields.child(members, layout.names)
        columns = layout.columns[: len(members)] if len(members) == layout.short_width else layout.columns
        values = [cells.word(members.get(c.name), c.name) if c.is_text else cells.number(c.name) for c in columns]
    reference = fields.get("reference", str)
    if not re.fullmatch("[0-9]+", reference):
        raise fields.error('"reference" must be the number of a reference, such as "1"; correct it')
    return Row(
        fields.word(version, '"version"'),
        reference,
        tuple(fields.word(name, "a name") for name in key),
        tuple(values),
        " ".join(fields.get("comment", str, "").split()),
        file=fields.file,
        line=fields.members.line,
    )
