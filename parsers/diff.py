"""The differences between the force fields of two libraries, whatever their spelling."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ffengine.parsers.library import Library
from ffengine.parsers.model import Key
from ffengine.parsers.nn_library import NetworkLibrary
from ffengine.parsers.reaxff import reaxff_requirements, reaxff_tables
from ffengine.parsers.reaxff_columns import COLUMNS, GENERAL, REPEATED_ANGLES, SECTIONS
from ffengine.parsers.schema import JSON_KINDS, LAYOUTS, canonical_key, has_rows

_REAXFF_KINDS = {GENERAL, REPEATED_ANGLES, *(kind for kinds in SECTIONS.values() for kind in kinds)}


@dataclass(frozen=True)
class Difference:
    """One value that differs, or, if ``column`` is None, a row that only one library has.

    For such a row, ``a`` or ``b`` is None and the other maps the row's columns to its values.
    """

    table: str
    key: Key
    column: str | None
    a: Any
    b: Any
    unit: str = ""


@dataclass(frozen=True)
class _Table:
    rows: Mapping[Key, Mapping[str, Any]]
    units: Mapping[str, str]


def compare_libraries(a: Library, b: Library, *, tolerance: float = 1e-14) -> list[Difference]:
    """What differs in the resolved values, beyond a relative tolerance that by default covers only round-off.

    Versions, references, comments and the order of rows do not count, except for the order of templates and fragments.
    The second row of a repeated ReaxFF angle has "#2" after its elements.
    """
    tables_a, tables_b = _tables(a), _tables(b)
    differences: list[Difference] = []
    for name in tables_a | tables_b:
        first, second = (tables.get(name, _Table({}, {})) for tables in (tables_a, tables_b))
        differences += _compare_tables(name, first, second, tolerance)
    return differences


def _compare_tables(name: str, a: _Table, b: _Table, tolerance: float) -> Iterator[Difference]:
    for key in {**a.rows, **b.rows}:
        row_a, row_b = a.rows.get(key), b.rows.get(key)
        if row_a is None or row_b is None:
            yield Difference(name, key, None, row_a, row_b)
            continue
        for column in {**row_a, **row_b}:
            x, y = row_a.get(column), row_b.get(column)
            if x != y and not (isinstance(x, float) and isinstance(y, float) and math.isclose(x, y, rel_tol=tolerance)):
                yield Difference(name, key, column, x, y, a.units.get(column, ""))
    if name in JSON_KINDS:
        order_a, order_b = ([key for key in x.rows if key in y.rows] for x, y in ((a, b), (b, a)))
        if moved := next((x for x, y in zip(order_a, order_b, strict=True) if x != y), None):
            yield Difference(name, moved, "precedence", order_a.index(moved) + 1, order_b.index(moved) + 1)


def _tables(library: Library) -> dict[str, _Table]:
    is_reaxff = library.form == "reaxff"
    settings = library.metadata | {"ff_form": library.form}
    tables = {}
    if is_reaxff:
        settings |= asdict(reaxff_requirements(library))
        tables = _reaxff_tables(library)
    if isinstance(library, NetworkLibrary):
        settings |= library.functions._asdict()
    for kind in library.kinds:
        if kind != "metadata" and not (is_reaxff and kind in _REAXFF_KINDS):
            tables[kind] = _section_table(library, kind)
        if kind in LAYOUTS and (rule := library.combination(kind)):
            settings[f"{kind} combination"] = rule
    return {"metadata": _Table({(): settings}, {}), **tables}


def _section_table(library: Library, kind: str) -> _Table:
    if not has_rows(kind):
        lines = [line.text.split() for section in library.selected(kind) for line in section.texts]
        return _Table({tuple(words): {} for words in lines if words[0][0] not in "!>"}, {})
    rows = {key: entry.values for key in library.entries(kind) if (entry := library.find(kind, key))}
    return _Table(rows, {column.name: column.unit for column in library.columns(kind)})


def _reaxff_tables(library: Library) -> dict[str, _Table]:
    tables = {}
    for name, table in reaxff_tables(library).items():
        rows = {}
        seen: Counter[Key] = Counter()
        for key, values in zip(table.keys, table.values.tolist(), strict=True):
            key = canonical_key(SECTIONS[name][0], key) if name in SECTIONS else min(key, key[::-1])
            seen[key] += 1
            rows[key if seen[key] == 1 else (*key, f"#{seen[key]}")] = dict(zip(table.columns, values, strict=True))
        if name == "general":
            standard = {(column.frc_name,) for column in COLUMNS[name]}
            rows[()] |= {k[0]: e.values["Value"] for k, e in library.entries(GENERAL).items() if k not in standard}
        tables[name] = _Table(rows, dict(zip(table.columns, table.units, strict=True)))
    return tables
