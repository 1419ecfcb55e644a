"""The table that ``check`` gives."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ffengine.properties.health import Check

FORMAT_VERSION = 1
LONG_SECTIONS = ("Atomisation", "Bond lengths", "Angles", "Largest jumps")
_DECIMALS = {"kcal/mol": 1, "Å": 3, "degree": 1, "GPa": 0, "meV/atom": 2}


class Row(NamedTuple):
    """A value is None where the model cannot evaluate the structure."""

    section: str
    name: str
    unit: str
    value: float | None
    reference: float | None = None
    source: str = ""  # of the reference
    against: float | None = None  # the other model's value

    def shown(self, value: float | None) -> str:
        return "" if value is None else f"{value:.{_DECIMALS.get(self.unit, 3)}f}"


@dataclass(frozen=True)
class CheckResult:
    """``result["O2 -> 2 O"]`` is the row of that name."""

    model: str
    against: str | None
    rows: list[Row]
    health: list[Check]

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.health)

    @property
    def sections(self) -> dict[str, list[Row]]:
        sections: dict[str, list[Row]] = {}
        for row in self.rows:
            sections.setdefault(row.section, []).append(row)
        return sections

    def summary(self, section: str) -> Row | None:
        """The mean absolute errors of a section of one unit, or its largest values if it has no references."""
        rows = self.sections[section]
        if len(rows) < 3 or len({row.unit for row in rows}) > 1:
            return None
        has_references = any(row.reference is not None for row in rows)

        def over(values: list[float | None]) -> float | None:
            sizes = [abs(x - (row.reference or 0)) for x, row in zip(values, rows, strict=True) if x is not None]
            if not sizes:
                return None
            return float(np.mean(sizes) if has_references else max(sizes))

        name = f"{'mean absolute error' if has_references else 'largest'} of {len(rows)}"
        return Row(section, name, rows[0].unit, over([x.value for x in rows]), against=over([x.against for x in rows]))

    def as_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "against": self.against,
            "passed": self.passed,
            "health": [check._asdict() for check in self.health],
            "properties": [row._asdict() for row in self.rows],
        }

    def table(self, headings: tuple[str, str] = ("against", "model"), summarised: Collection[str] = ()) -> str:
        """The sections ``summarised`` show their summary alone."""
        columns = [*headings[self.against is None :], "reference"]
        width = max((len(row.name) for row in self.rows), default=0) + 4
        lines = []
        for section, rows in self.sections.items():
            lines.append(f"{section:<{width}}" + "".join(f"{heading:>11}" for heading in columns))
            summary = self.summary(section)
            if summary is not None:
                rows = [summary] if section in summarised else [*rows, summary]
            for row in rows:
                values = [row.against, row.value, row.reference][self.against is None :]
                cells = "".join(f"{row.shown(value):>11}" for value in values)
                lines.append(f"  {row.name:<{width - 2}}{cells}  {row.unit}")
        return "\n".join(lines)

    def __str__(self) -> str:
        title = self.model if self.against is None else f"{self.model}, against {self.against}"
        return "\n".join([title, self.table(), "", *map(str, self.health)])
