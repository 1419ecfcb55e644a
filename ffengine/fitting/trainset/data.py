"""A training set, read and cross-checked."""

from __future__ import annotations

import hashlib
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from ffengine.parsers import trainset
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.parsers.geo import Geometry, read_geo
from ffengine.parsers.trainset import Line, Quantity

MAX_RELAXED_ATOMS = 1000  # a relaxation keeps a dense Hessian


def is_trainset(source: object) -> bool:
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    if not isinstance(source, str | PathLike):
        return isinstance(source, Trainset)
    name = Path(source).name.lower()
    return "trainset" in name and name.endswith((".in", ".txt", "trainset"))


@dataclass(frozen=True)
class Trainset:
    path: Path
    lines: list[Line]
    geometries: list[Geometry]  # those that a line names
    n_unused: int
    left_out: list[str]
    params: Path | None

    def __str__(self) -> str:
        kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(line.kind for line in self.lines).items())
        return (
            f"{len(self.lines)} reference values ({kinds})\n"
            f"  on {len(self.geometries)} structures ({' '.join(self.elements)}), "
            f"{sum(geometry.relaxed for geometry in self.geometries)} of them relaxed"
            + f"; {self.n_unused} more in the geo file are not used"
            * bool(self.n_unused)
        )

    @property
    def elements(self) -> list[str]:
        return sorted({symbol for geometry in self.geometries for symbol in geometry.atoms.symbols})

    @cached_property
    def quantities(self) -> dict[Quantity, int]:
        """Each quantity that a line needs, with its column in ``combination``."""
        needed = dict.fromkeys(quantity for line in self.lines for _, quantity in line.terms)
        return {quantity: column for column, quantity in enumerate(needed)}

    @cached_property
    def quantities_of(self) -> dict[str, list[Quantity]]:
        by_structure: dict[str, list[Quantity]] = {}
        for quantity in self.quantities:
            by_structure.setdefault(quantity.structure, []).append(quantity)
        return by_structure

    @cached_property
    def combination(self) -> scipy.sparse.csr_array:
        """[lines, quantities]"""
        entries = [(x, row, self.quantities[q]) for row, line in enumerate(self.lines) for x, q in line.terms]
        factors, rows, columns = zip(*entries, strict=True)
        return scipy.sparse.csr_array((factors, (rows, columns)))

    @cached_property
    def sigmas(self) -> np.ndarray:
        return np.array([line.sigma for line in self.lines])

    def errors(self, quantities: np.ndarray) -> np.ndarray:
        """Model minus reference for each line; torsions the short way round."""
        errors = self.combination @ quantities - [line.reference for line in self.lines]
        return np.where([line.kind == "torsion" for line in self.lines], (errors + 180) % 360 - 180, errors)

    def digest(self) -> str:
        settings = [{**vars(each), "source": "", "atoms": each.atoms.todict()} for each in self.geometries]
        with np.printoptions(threshold=np.iinfo(int).max, precision=17):
            return hashlib.sha256(repr((settings, [line[:-1] for line in self.lines])).encode()).hexdigest()


def read_trainset(
    path: str | PathLike[str], geo: str | PathLike[str] | None = None, params: str | PathLike[str] | None = None
) -> Trainset:
    """Read a ``trainset.in`` with the ``geo`` and, if there is one, the ``params`` beside it, or those named."""
    path = Path(path)
    if geo is None and path.exists() and not path.with_name("geo").exists():
        raise FFEngineError(f"there is no geo file beside {path}; name one with --geo (geo=)")
    geometries = read_geo(geo or path.with_name("geo")) if path.exists() else {}
    lines, left_out = trainset.read_trainset(path, geometries)
    if left_out:
        warnings.warn("\n".join(left_out), FFEngineWarning, stacklevel=2)
    used = {quantity.structure for line in lines for _, quantity in line.terms}
    for geometry in (geometries[name] for name in used):
        if geometry.relaxed and len(geometry.atoms) > MAX_RELAXED_ATOMS:
            raise FFEngineError(
                f"{geometry.source}: {geometry.name} has over {MAX_RELAXED_ATOMS} atoms, too many to relax inside a "
                "fit. Mark it RUTYPE SINGLE POINT."
            )
    beside = path.with_name("params") if path.with_name("params").is_file() else None
    kept = [geometry for name, geometry in geometries.items() if name in used]
    return Trainset(path, lines, kept, len(geometries) - len(kept), left_out, Path(params) if params else beside)


def as_trainset(source: Any) -> Trainset:
    """The training set for anything that ``is_trainset`` accepts."""
    source = source[0] if isinstance(source, list | tuple) else source
    return source if isinstance(source, Trainset) else read_trainset(source)
