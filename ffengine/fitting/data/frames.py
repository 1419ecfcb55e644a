"""One structure with its reference values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ffengine.core.batch import total_charge
from ffengine.fitting.config import DataOptions
from ffengine.fitting.data.labels import find_labels, unit_factors
from ffengine.parsers.errors import FFEngineError

WHOLE_CHARGE = 0.02  # e; partial charges that sum this close to a whole number state the total
EMPTY_BOX = 7.5  # Å; one atom in a larger cell is no crystal
_WEIGHT_KEYS = {
    "energy": ["config_energy_weight"],
    "forces": ["config_forces_weight"],
    "stress": ["config_virials_weight", "config_stress_weight"],
    "charges": ["config_charges_weight"],
    "dipole": ["config_dipole_weight"],
}


class Outline(NamedTuple):
    """What a fit must know of every frame at all times. The rest may stay on disk."""

    formula: bytes  # the atomic numbers, sorted
    periodic: bool
    keys: tuple[tuple[str, str], ...]  # each label, and what it was called
    weights: tuple[float, ...]  # of each label
    config_type: str
    zero: str  # frames of one name share a zero of energy; the model's offsets are those of ""
    is_lone_atom: bool

    @property
    def n_atoms(self) -> int:
        return len(self.formula)

    @property
    def labels(self) -> list[str]:
        return [label for label, _ in self.keys]

    def weight(self, label: str) -> float:
        """Zero for a label that the frame lacks."""
        return dict(zip(self.labels, self.weights, strict=True)).get(label, 0.0)


@dataclass(frozen=True)
class Frame:
    atoms: Atoms  # in Å, without calculator or constraints
    name: str
    labels: dict[str, np.ndarray]  # in eV, Å and e: [atoms, k] or [1, k]
    keys: dict[str, str]  # what each label was called
    weight: float = 1.0
    label_weights: Mapping[str, float] = field(default_factory=dict)  # further factors
    zero: str = ""

    @cached_property
    def outline(self) -> Outline:
        labels = [label for label in self.labels if self.label_weights.get(label, 1.0)]
        return Outline(
            bytes(sorted(self.atoms.numbers.tolist())),
            bool(self.atoms.pbc.any()),
            tuple((label, self.keys.get(label, label)) for label in labels),
            tuple(self.weight * self.label_weights.get(label, 1.0) for label in labels),
            str(self.atoms.info.get("config_type", "")),
            self.zero,
            self._is_lone_atom(),
        )

    def amended(self, amendment: Amendment) -> Frame:
        labels = {label: amendment.factors.get(label, 1.0) * values for label, values in self.labels.items()}
        if "energy" in labels:
            labels["energy"] = labels["energy"] + amendment.shift
        weights = {**self.label_weights, **dict.fromkeys(amendment.left_out, 0.0)}
        zero = self.zero if amendment.zero is None else amendment.zero
        return replace(self, labels=labels, weight=self.weight * amendment.weight, label_weights=weights, zero=zero)

    def _is_lone_atom(self) -> bool:
        """A neutral atom, in the open or in a box."""
        atoms = self.atoms
        if len(atoms) > 1 or total_charge(atoms, self.name):
            return False
        says_so = str(atoms.info.get("config_type", "")).lower().replace("_", "") == "isolatedatom"
        return says_so or bool((atoms.cell.lengths()[atoms.pbc] > EMPTY_BOX).all())


@dataclass(frozen=True)
class Amendment:
    """A change to a frame as it was read."""

    left_out: tuple[str, ...] = ()  # labels
    factors: Mapping[str, float] = field(default_factory=dict)  # on labels
    shift: float = 0.0  # of the energy, eV
    zero: str | None = None
    weight: float = 1.0


def labelled(atoms: Atoms, name: str, options: DataOptions) -> Frame:
    """The frame of a structure as it was read."""
    try:
        if not len(atoms):
            raise FFEngineError("it has no atoms")
        factors = unit_factors(atoms, options)
        found = find_labels(atoms, options, factors)
        weight = _weight(atoms, "config_weight")
        label_weights = {
            label: _weight(atoms, key) for label, keys in _WEIGHT_KEYS.items() for key in keys if key in atoms.info
        }
    except FFEngineError as error:
        raise FFEngineError(f"{name}: {error}") from None
    bare = atoms.copy()
    del bare.constraints
    bare.positions *= factors["length"]
    bare.cell.array[:] *= factors["length"]
    keys, labels = {label: key for label, (key, _) in found.items()}, {label: x for label, (_, x) in found.items()}
    _state_total_charge(bare, labels.get("charges"))
    return Frame(bare, name, labels, keys, weight, label_weights, zero=str(atoms.info.get("head", "")))


def _weight(atoms: Atoms, key: str) -> float:
    weight = atoms.info.get(key, 1.0)
    if not (isinstance(weight, int | float | np.number) and 0 <= weight < np.inf):
        raise FFEngineError(f"{key} must be a number, zero or more, got {weight!r}")
    return float(weight)


def _state_total_charge(atoms: Atoms, charges: np.ndarray | None) -> None:
    """An ion is not fitted as a neutral molecule because its charge has another spelling, or only its atoms' have."""
    spelt = {str(key).lower(): value for key, value in atoms.info.items()}
    stated = next((spelt[key] for key in ("total_charge", "charge", "net_charge") if key in spelt), None)
    if stated is not None:
        atoms.info.setdefault("total_charge", stated)
    elif charges is not None and (whole := round(charges.sum())) and abs(charges.sum() - whole) < WHOLE_CHARGE:
        atoms.info["total_charge"] = whole
