"""The numeric view of a library that engines evaluate and fit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """Rows of numbers under named columns."""

    columns: tuple[str, ...]
    units: tuple[str, ...]  # per column; "" if it has none
    keys: tuple[tuple[str, ...], ...]  # per row: the elements or atom types it applies to
    values: np.ndarray  # [rows, columns], float64
    sources: tuple[str, ...]  # per row: "file, line N"

    @classmethod
    def from_rows(
        cls, columns: Sequence[str], units: Sequence[str], rows: Iterable[tuple[tuple[str, ...], Sequence[float], str]]
    ) -> ParameterTable:
        """Build a table from (key, values, source) triples."""
        keys, values, sources = tuple(zip(*rows, strict=True)) or ((), (), ())
        array = np.array(values, dtype=np.float64).reshape(len(keys), len(columns))
        return cls(tuple(columns), tuple(units), keys, array, sources)

    def column(self, name: str) -> np.ndarray:
        return self.values[:, self.columns.index(name)]
