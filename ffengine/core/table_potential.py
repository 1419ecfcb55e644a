"""Potentials whose parameters are the tables of a library."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from ase.data import atomic_numbers, chemical_symbols
from torch import Tensor

from ffengine.core.geometry import take
from ffengine.core.potential import Potential
from ffengine.parsers import Library
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.tables import ParameterTable


@dataclass(frozen=True)
class Range:
    """How a fit may move one entry of a table."""

    lower: float  # the default bounds
    upper: float
    scale: float  # a plausible change: the width of the prior, and the unit of an optimiser's steps
    default: bool = True  # free unless the user says otherwise, provided the data depends on it
    linear: bool = False  # whether the energy is linear in it
    limits: tuple[float, float] = (-np.inf, np.inf)  # beyond these a file would mean something else
    steps: bool = False  # whether moving it switches on a term that puts steps into the energy


class TablePotential(Potential):
    """Holds each table as one float64 parameter, [rows, columns], in ``tables``.

    ``interactions`` must also accept tables of shape [structures, rows, columns], which give each structure of a
    batch its own copy: one backward pass then yields the parameter gradient of every structure.
    """

    def __init__(self, library: Library, tables: Mapping[str, ParameterTable]):
        super().__init__()
        self.library = library
        self.loaded = {name: table for name, table in tables.items() if name != "offsets"}
        self.tables = torch.nn.ParameterDict(
            [(name, torch.nn.Parameter(torch.tensor(table.values), False)) for name, table in self.loaded.items()]
        )
        self._loaded_offsets = tables["offsets"]
        for (symbol,), (energy,) in zip(self._loaded_offsets.keys, self._loaded_offsets.values, strict=True):
            self.offsets[atomic_numbers[symbol]] = energy
        self.provenance = "Values changed with ffengine."

    def ranges(self, table: str, row: int, elements: set[str]) -> dict[str, Range | str]:
        """For each column of a row, its range in a fit that watches these elements, or why it cannot move."""
        raise NotImplementedError

    def constrain(self, table: str, values: Tensor, start: Tensor, free: Tensor) -> Tensor:
        """Impose, differentiably and on the ``free`` entries alone, relations that no bound can state."""
        return values

    def export_library(self, note: str | None = None) -> Library:
        """The library with this model's values. Changed rows get a new version, and ``note`` as their reference."""
        raise NotImplementedError

    def current_tables(self) -> dict[str, ParameterTable]:
        tables = {
            name: replace(table, values=self.tables[name].numpy(force=True).copy())
            for name, table in self.loaded.items()
        }
        offsets, known = self.offsets.numpy(force=True), self._loaded_offsets
        added = tuple(
            key for number in np.flatnonzero(offsets) if (key := (chemical_symbols[number],)) not in known.keys
        )
        keys = known.keys + added
        values = np.array([offsets[atomic_numbers[symbol]] for (symbol,) in keys]).reshape(-1, 1)
        tables["offsets"] = replace(known, keys=keys, values=values, sources=known.sources + ("",) * len(added))
        for name, table in tables.items():
            for row, column in np.argwhere(~np.isfinite(table.values))[:1]:
                raise FFEngineError(f"{name} {' '.join(table.keys[row])}: {table.columns[column]} is not finite")
        return tables

    def columns(self, table: str, rows: np.ndarray) -> dict[str, Tensor]:
        """Chosen rows of a table by column name, each [copies, rows]. Row -1 reads as zeros."""
        values = self.tables[table]
        values = torch.nn.functional.pad(values if values.dim() == 3 else values[None], (0, 0, 0, 1))
        return dict(zip(self.loaded[table].columns, values[:, torch.as_tensor(rows)].unbind(2), strict=True))

    def fingerprint(self) -> list[bytes]:
        """Equal for equal values of the tables, however they were edited."""
        tables: list[Tensor] = [table for table in self.tables._parameters.values() if table is not None]
        if not tables[0].is_cpu:  # one copy from a GPU, rather than one for each
            tables = [torch.cat([table.detach().flatten() for table in tables])]
        return [table.numpy(force=True).tobytes() for table in tables]

    def _float64_tensors(self) -> list[Tensor]:
        return [*super()._float64_tensors(), *self.tables.values()]


class Rows(NamedTuple):
    """The coefficients of some interactions, not yet gathered: the form in which a fused formula takes them."""

    names: tuple[str, ...]
    matrix: Tensor
    chosen: Tensor

    def gather(self) -> SimpleNamespace:
        return SimpleNamespace(**dict(zip(self.names, take(self.matrix, self.chosen).unbind(), strict=True)))


class Coefficients:
    """Named values, each [copies, kinds], for each kind of interaction."""

    def __init__(self, columns: Mapping[str, Tensor], dtype: torch.dtype):
        stacked = torch.stack(torch.broadcast_tensors(*columns.values()), dim=-1)
        self._names, self._matrix = tuple(columns), stacked.flatten(0, 1).to(dtype).T
        self.n_copies, self._n_kinds = stacked.shape[:2]

    def rows(self, kinds: Tensor, structures: Tensor | None = None) -> Rows:
        """The values for each interaction; ``structures`` picks the copy where there is one per structure."""
        return Rows(self._names, self._matrix, kinds if structures is None else kinds + self._n_kinds * structures)

    def take(self, kinds: Tensor, structures: Tensor | None = None) -> SimpleNamespace:
        return self.rows(kinds, structures).gather()
