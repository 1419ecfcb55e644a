"""A training set as the ReaxFF community keeps it: ``trainset.in``, ``geo`` and ``params``."""

from __future__ import annotations

import hashlib
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ffengine.fitting.data.property_set import PropertySet
from ffengine.parsers import trainset
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.parsers.geo import Geometry, read_geo
from ffengine.parsers.trainset import Line
from ffengine.properties.property import Combination, Property
from ffengine.properties.structure import (
    BASE_AND_HEIGHT,
    LENGTHS,
    MAX_RELAXED_ATOMS,
    SHEARS,
    VOLUME,
    Quantity,
    Structure,
    strains_of,
)

_CELL_MODES = {0: VOLUME, 1: LENGTHS[:1], 2: LENGTHS[1:2], 3: LENGTHS[2:], 4: BASE_AND_HEIGHT}


def is_trainset(path: str | PathLike[str]) -> bool:
    name = Path(path).name.lower()
    return "trainset" in name and name.endswith((".in", ".txt", "trainset"))


@dataclass(frozen=True)
class Trainset(PropertySet):
    lines: list[Line]
    geometries: list[Geometry]  # those that a line names
    n_unused: int
    params: Path | None

    def __str__(self) -> str:
        unused = f"; {self.n_unused} more in the geo file are not used" if self.n_unused else ""
        return super().__str__() + unused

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
    kinds: dict[str, set[str]] = {}
    for quantity in (quantity for line in lines for _, quantity in line.terms):
        kinds.setdefault(quantity.structure, set()).add(quantity.kind)
    structures = {name: _structure(geometries[name], own) for name, own in kinds.items()}
    properties = [_property(line, structures) for line in lines]
    used = [geometry for name, geometry in geometries.items() if name in kinds]
    if params is None and path.with_name("params").is_file():
        params = path.with_name("params")
    return Trainset(
        path, properties, left_out, lines, used, len(geometries) - len(used), Path(params) if params else None
    )


def _structure(geometry: Geometry, kinds: set[str]) -> Structure:
    if geometry.relaxed and len(geometry.atoms) > MAX_RELAXED_ATOMS:
        raise FFEngineError(
            f"{geometry.source}: {geometry.name} has over {MAX_RELAXED_ATOMS} atoms, too many to relax inside a "
            "fit. Mark it RUTYPE SINGLE POINT."
        )
    return Structure(
        geometry.name,
        geometry.atoms,
        geometry.relaxed,
        strains_of(geometry.atoms, _cell_modes(geometry, kinds)),
        geometry.fixed,
        geometry.restraints,
        geometry.tolerance,
        source=geometry.source,
    )


def _cell_modes(geometry: Geometry, kinds: set[str]) -> list[np.ndarray]:
    """Unless the file says otherwise, a cell that is a target is free to answer."""
    if not geometry.relaxed or geometry.cell_held:
        return []
    if geometry.cell_mode is not None:
        return _CELL_MODES[geometry.cell_mode]
    if "cell_angle" in kinds:
        return LENGTHS + SHEARS
    return LENGTHS if "cell_length" in kinds else []


def _property(line: Line, structures: dict[str, Structure]) -> Property:
    terms = [(factor, Quantity(structures[x.structure], x.kind, x.indices)) for factor, x in line.terms]
    name = " ".join(line.record.words)
    return Property(name, line.kind, Combination(terms), line.reference, line.sigma, line.record.source)
