"""The JSON bodies of ``#templates`` and ``#fragments``: name, then version, then entry."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from ffengine.parsers.model import Row, Section


def pattern_row(kind: str, name: str, version: str, entry: Any, section: Section) -> Row:
    """A template or fragment as a row, once it is seen to hold what typing needs."""
    fields = entry if isinstance(entry, dict) else {}
    line = getattr(entry, "line", section.line)
    row = Row(version, str(fields.get("reference", "")), (name,), (entry,), file=section.file, line=line)
    if kind == "templates":
        if not _is_list_of(fields.get("smarts"), str):
            raise row.error(f'the template {name} needs "smarts", a list of strings')
    elif not isinstance(fields.get("SMARTS"), str) or not _is_list_of(fields.get("atom types"), str):
        raise row.error(f'the fragment {name} needs "SMARTS", a string, and "atom types", a list of strings')
    elif "charges" in fields:
        charges = fields["charges"]
        if not _is_list_of(charges, int, float) or len(charges) != len(fields["atom types"]):
            raise row.error(f'the fragment {name} needs one number in "charges" for each of its "atom types"')
    return row


def pattern_rows(document: Any, section: Section) -> list[Row]:
    if not isinstance(document, dict) or not all(isinstance(versions, dict) for versions in document.values()):
        raise section.error(f'{section.header} must hold JSON of the form {{"name": {{"version": {{...}}}}}}')
    return [
        pattern_row(section.kind, name, version, entry, section)
        for name, versions in document.items()
        for version, entry in versions.items()
    ]


def pattern_text(rows: Iterable[Row]) -> str:
    document: dict[str, dict[str, Any]] = {}
    for row in rows:
        document.setdefault(row.key[0], {})[row.version] = row.values[0]
    return json.dumps(document, indent=4, ensure_ascii=False)


def _is_list_of(value: Any, *types: type) -> bool:
    return isinstance(value, list) and all(type(item) in types for item in value)
