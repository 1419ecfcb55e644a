"""One structure with its reference values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ffengine.fitting.config import DataOptions
from ffengine.fitting.labels import find_labels, unit_factors
from ffengine.parsers.errors import FFEngineError

WHOLE_CHARGE = 0.02  # e; partial charges that sum this close to a whole number state the total


class Outline(NamedTuple):
    """What a fit must know of every frame at all times. The rest may stay on disk."""

    formula: bytes  # the atomic numbers, sorted
    periodic: bool
    keys: tuple[tuple[str, str], ...]  # each label, and what it was called
    weight: float

    @property
    def n_atoms(self) -> int:
        return len(self.formula)

    @property
    def labels(self) -> list[str]:
        return [label for label, _ in self.keys]


@dataclass(frozen=True)
class Frame:
    atoms: Atoms  # in Å, without calculator or constraints
    name: str
    labels: dict[str, np.ndarray]  # in eV, Å and e: [atoms, k] or [1, k]
    keys: dict[str, str]  # what each label was called
    weight: float = 1.0

    @cached_property
    def outline(self) -> Outline:
        keys = tuple((label, self.keys.get(label, label)) for label in self.labels)
        return Outline(bytes(sorted(self.atoms.numbers.tolist())), bool(self.atoms.pbc.any()), keys, self.weight)


def labelled(atoms: Atoms, name: str, options: DataOptions) -> Frame:
    """The frame of a structure as it was read."""
    try:
        if not len(atoms):
            raise FFEngineError("it has no atoms")
        factors = unit_factors(atoms, options)
        found = find_labels(atoms, options, factors)
        weight = atoms.info.get("config_weight", 1.0)
        if not (isinstance(weight, int | float | np.number) and 0 <= weight < np.inf):
            raise FFEngineError(f"config_weight must be a number, zero or more, got {weight!r}")
    except FFEngineError as error:
        raise FFEngineError(f"{name}: {error}") from None
    bare = atoms.copy()
    del bare.constraints
    bare.positions *= factors["length"]
    bare.cell.array[:] *= factors["length"]
    keys, labels = {label: key for label, (key, _) in found.items()}, {label: x for label, (_, x) in found.items()}
    _state_total_charge(bare, labels.get("charges"))
    return Frame(bare, name, labels, keys, float(weight))


def _state_total_charge(atoms: Atoms, charges: np.ndarray | None) -> None:
    """An ion is not fitted as a neutral molecule because its charge has another spelling, or only its atoms' have."""
    spelt = {str(key).lower(): value for key, value in atoms.info.items()}
    stated = next((spelt[key] for key in ("total_charge", "charge", "net_charge") if key in spelt), None)
    if stated is not None:
        atoms.info.setdefault("total_charge", stated)
    elif charges is not None and (whole := round(charges.sum())) and abs(charges.sum() - whole) < WHOLE_CHARGE:
        atoms.info["total_charge"] = whole
