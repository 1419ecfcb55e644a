"""Frames in ASE's SQLite database, which can be read a few at a time."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ase.db
import numpy as np

from ffengine.fitting.config import DataOptions
from ffengine.fitting.data.frames import Amendment, Frame, Outline, labelled
from ffengine.parsers.errors import FFEngineError, ParseError

ROWS_PER_QUERY = 200


@dataclass(frozen=True, eq=False)
class Database:
    path: Path
    options: DataOptions

    def frames(self) -> Iterator[tuple[int, Frame]]:
        """Every frame, with the id of its row."""
        with self._connection() as rows:
            ids = [row.id for row in rows.select(columns=["id"], include_data=False, sort="id")]
            for start in range(0, len(ids), ROWS_PER_QUERY):  # ASE fetches all of a query's rows at once
                page = ids[start : start + ROWS_PER_QUERY]
                for row in rows.select(f"id>={page[0]},id<={page[-1]}", sort="id"):
                    yield row.id, self._frame(row)

    def stored_frames(self) -> list[StoredFrame]:
        """Checks every frame, and keeps only where it is."""
        known: dict[Outline, Outline] = {}
        return [StoredFrame(self, row, known.setdefault(frame.outline, frame.outline)) for row, frame in self.frames()]

    def load(self, ids: Iterable[int]) -> list[Frame]:
        with self._connection() as rows:
            return [self._frame(rows.get(id=row)) for row in ids]

    def _frame(self, row: Any) -> Frame:
        """ASE's own reader drops a row's keys and data, where its total charge and further labels are."""
        atoms = row.toatoms()
        for key, value in {**row.data, **row.key_value_pairs}.items():
            per_atom = isinstance(value, list | np.ndarray) and len(value) == len(atoms)
            atoms.info[key] = value
            if per_atom and np.asarray(value, object).ndim <= 2 and all(np.isreal(np.asarray(value, object)).flat):
                atoms.arrays.setdefault(key, np.asarray(value))
        return labelled(atoms, f"{self.path}, frame with id {row.id}", self.options)

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        if not self.path.is_file() or not self.path.stat().st_size:  # ASE would make a database there
            raise FFEngineError(f"cannot read {self.path}: it is missing or empty. Check the path.")
        try:
            with sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True) as probe:
                probe.execute("SELECT id FROM systems LIMIT 1")  # in any other SQLite file, ASE would add its tables
            probe.close()
            with ase.db.connect(self.path, type="db", use_lock_file=False, serial=True) as rows:
                yield rows
        except FFEngineError:
            raise
        except Exception as error:  # SQLite, JSON and NumPy each have their own
            raise ParseError(f"ASE cannot read this database ({type(error).__name__}: {error})", self.path) from error


class StoredFrame(NamedTuple):
    database: Database
    row: int
    outline: Outline
    amendments: tuple[Amendment, ...] = ()  # to be made whenever it is read
