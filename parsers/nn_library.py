"""ReaxFF-nn libraries, in the JSON format of I-ReaxFF."""

from __future__ import annotations

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ffengine.parsers import nn_networks, nn_parameters
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically
from ffengine.parsers.frc_writer import new_table
from ffengine.parsers.library import Library
from ffengine.parsers.model import Key, Row, one_word
from ffengine.parsers.nn_document import Members
from ffengine.parsers.tables import ParameterTable

_CUTOFFS = {"bond": "rcut", "angle": "rcutBond"}


def is_network_document(document: Any) -> bool:
    return isinstance(document, dict) and "p" in document and "format" not in document


class NetworkLibrary(Library):
    """The ``document`` is the library, and ``tables`` are a view of it, so that what is not evaluated survives.

    Besides the tables of ReaxFF it has ``thresholds``, ``cutoffs`` and one for each network in ``shapes``.
    """

    def __init__(self, document: dict[str, Any], path: str, *, define: str | None = None, version: str | None = None):
        label = one_word(Path(path).stem)
        rows = {"define": Row("0", "1", ("metadata",), (label,)), "metadata": Row("0", "1", ("ff_form",), ("reaxff",))}
        sections = [new_table(kind, label, [row], path) for kind, row in rows.items()]
        super().__init__(sections, path, define=define, version=version)
        self.document, members = document, Members(document, path)
        self.tables = nn_parameters.read_tables(members.child("p"))
        self.tables["cutoffs"] = _cutoffs(members, self.tables["bonds"].keys)
        self.functions = nn_networks.read_functions(members)
        self.unsupported = nn_networks.unsupported_variant(members, self.functions)
        self.shapes = {} if self.unsupported else nn_networks.read_shapes(members, self.functions)
        for name, shape in self.shapes.items():
            keys = self.tables["bonds" if shape.per_pair else "atoms"].keys
            self.tables[name] = nn_networks.read_table(members.child("m"), shape, keys)

    @property
    def spellings(self) -> tuple[str, ...]:
        return ("json",)

    @property
    def references(self) -> dict[str, str]:
        return {"1": str(self.document["provenance"])} if "provenance" in self.document else {}

    def with_tables(self, tables: Mapping[str, ParameterTable], note: str) -> NetworkLibrary:
        """A copy that holds these tables, of the same rows and columns. If any value differs, it records the note."""
        changed = [
            (name, key, values)
            for name, table in tables.items()
            for key, values, old in zip(table.keys, table.values, self.tables[name].values, strict=True)
            if (values != old).any()
        ]
        if not changed:
            return self
        pairs = tables.get("off_diagonal", self.tables["off_diagonal"])  # some may be means of values that changed
        changed += [("off_diagonal", key, values) for key, values in zip(pairs.keys, pairs.values, strict=True)]
        document = json.loads(json.dumps(self.document)) | {"provenance": note}
        for name, key, values in changed:
            self._write_row(document, name, key, values)
        revised = NetworkLibrary(document, self.path)
        for name, table in tables.items():
            read_back = dict(zip(revised.tables[name].keys, revised.tables[name].values, strict=True))
            for key, values in zip(table.keys, table.values, strict=True):
                found = read_back.get(key, read_back.get(key[::-1], np.nan))
                for column in np.flatnonzero(~np.isclose(found, values, rtol=1e-14, atol=0)):
                    what = " ".join((name, *key, table.columns[column]))
                    raise FFEngineError(f"a ReaxFF-nn library cannot hold a change of {what}; restore its value")
        return revised

    def _write_row(self, document: dict[str, Any], name: str, key: Key, values: np.ndarray) -> None:
        named = dict(zip(self.tables[name].columns, values.tolist(), strict=True))
        if name in self.shapes:
            document["m"] |= nn_networks.row_members(self.shapes[name], key, values)
        elif name == "cutoffs":
            for column, member in _CUTOFFS.items():
                document[member] |= dict.fromkeys(["-".join(key), "-".join(key[::-1])], named[column])
        else:
            document["p"] |= nn_parameters.row_members(name, key, named, document["p"])

    def _save(self, spelling: str, path: str | PathLike[str]) -> None:
        if spelling != "json":
            content = "networks" if self.document.get("m") else "I-ReaxFF's cutoffs and switches"
            holder = "a .frc file" if spelling == "frc" else "an ffield"
            raise FFEngineError(
                f"{path} was not written: {self.name} has {content}, which {holder} cannot hold. Save it as JSON."
            )
        write_atomically(path, json.dumps(self.document, indent=2, allow_nan=False) + "\n")


def _cutoffs(document: Members, pairs: tuple[Key, ...]) -> ParameterTable:
    """How far each pair can bond, and how far its bond counts in angles, torsions and hydrogen bonds."""
    rows = []
    for key in pairs:
        values = []
        for table in map(document.child, _CUTOFFS.values()):
            spellings = ("-".join(key), "-".join(key[::-1]), "others")
            name = next((name for name in spellings if name in table), spellings[0])
            values.append(table.number(name))
            if not 0 <= values[-1] <= nn_parameters.TAPER_RADIUS:
                raise table.error(name, f'"{name}" must be from 0 to {nn_parameters.TAPER_RADIUS:g} Å; correct it')
        rows.append((key, values, table.source(name)))
    return ParameterTable.from_rows(list(_CUTOFFS), ["Å", "Å"], rows)
