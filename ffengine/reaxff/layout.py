"""Which rows of a ReaxFF library apply to a set of elements. An element's *kind* is its place in that set."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from ase.data import chemical_symbols

from ffengine.core.batch import Batch
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.tables import ParameterTable


class Layout:
    """Look-up arrays indexed by kinds. They hold table rows, or -1 where the library has none."""

    def __init__(self, tables: Mapping[str, ParameterTable], numbers: np.ndarray, swap_torsions: bool = False):
        """With ``swap_torsions``, as in I-ReaxFF, the row a-b-c-d also serves a-c-b-d."""
        self.symbols = [chemical_symbols[number] for number in numbers]
        self._kind = {symbol: kind for kind, symbol in enumerate(self.symbols)}
        self.atoms = self._look_up(tables["atoms"], 1)
        self.bonds = self._look_up(tables["bonds"], 2)
        self.off_diagonal = self._look_up(tables["off_diagonal"], 2)
        self.angles = self._angle_rows(tables["angles"])
        self.torsions = self._look_up(tables["torsions"], 4)
        if swap_torsions:
            for row, (a, b, c, d) in self._matches(tables["torsions"]):
                self.torsions[a, b, c, d] = self.torsions[a, c, b, d] = row
                self.torsions[d, c, b, a] = self.torsions[d, b, c, a] = row
        self.hydrogen_bonds = self._look_up(tables["hydrogen_bonds"], 3, reversible=False)
        self.low_gradient_atoms = None
        if "low_gradient_atoms" in tables:
            self.low_gradient_atoms = self._look_up(tables["low_gradient_atoms"], 1)
            self.low_gradient_pairs = self._look_up(tables["low_gradient_pairs"], 2)

    def _matches(self, table: ParameterTable) -> list[tuple[int, list[int | slice]]]:
        """Rows made of these elements, with their kinds; rows with wildcards come first, so the others replace them."""
        rows = [row for row, key in enumerate(table.keys) if all(name in self._kind or name == "*" for name in key)]
        rows.sort(key=lambda row: -table.keys[row].count("*"))
        return [(row, [self._kind.get(name, slice(None)) for name in table.keys[row]]) for row in rows]

    def _look_up(self, table: ParameterTable, width: int, reversible: bool = True) -> np.ndarray:
        rows = np.full((len(self.symbols),) * width, -1)
        for row, kinds in self._matches(table):
            rows[tuple(kinds)] = row
            if reversible:
                rows[tuple(reversed(kinds))] = row
        return rows

    def _angle_rows(self, table: ParameterTable) -> np.ndarray:
        """[kind, centre kind, kind, repeats]: every row for an angle counts."""
        found: dict[tuple[int | slice, ...], list[int]] = {}
        for row, kinds in self._matches(table):
            for key in {tuple(kinds), tuple(reversed(kinds))}:
                found.setdefault(key, []).append(row)
        rows = np.full((len(self.symbols),) * 3 + (max(map(len, found.values()), default=1),), -1)
        for key, repeats in found.items():
            rows[key][: len(repeats)] = repeats
        return rows

    def check_covers(self, batch: Batch, kinds: np.ndarray, library: str, elements: Sequence[str]) -> None:
        """Refuse structures with an element, or a pair of elements, that the library does not describe."""
        if (self.atoms < 0).any():
            missing = ", ".join(symbol for symbol, row in zip(self.symbols, self.atoms, strict=True) if row < 0)
            raise FFEngineError(
                f"{batch.locate(int((self.atoms[kinds] < 0).argmax()))}: {library} has no parameters for {missing}; "
                f"it covers {', '.join(elements)}. `ffengine libraries` lists other fields."
            )
        if (self.bonds >= 0).all():
            return
        counts = np.add.reduceat(np.eye(len(self.symbols), dtype=int)[kinds], batch.starts[:-1])
        counts *= 1 + batch.pbc.any(axis=1, keepdims=True)  # a periodic atom meets its own images
        for a, b in itertools.combinations_with_replacement(range(len(self.symbols)), 2):
            present = (counts[:, a] > (a == b)) & (counts[:, b] > 0)
            if self.bonds[a, b] < 0 and present.any():
                raise FFEngineError(
                    f"{batch.names[int(present.argmax())]}: {library} has no bond parameters for the pair "
                    f"{self.symbols[a]}-{self.symbols[b]}. Add a bond row for it, or use another field."
                )
