"""A property: one number that follows from quantities of relaxed structures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from ase import units

from ffengine.core.units import KCAL_PER_MOL
from ffengine.properties.structure import Quantity, Structure


class Formula(Protocol):
    @property
    def quantities(self) -> Sequence[Quantity]: ...

    def __call__(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The result for these values of the quantities, and its derivative by each."""


class Combination:
    """Σ factor × quantity, divided by the quantity ``per`` if there is one."""

    def __init__(self, terms: Iterable[tuple[float, Quantity]], per: Quantity | None = None):
        self.terms = list(terms)
        self.per = per
        self.quantities = [quantity for _, quantity in self.terms]
        if per is not None:
            self.quantities.append(per)
        self._factors = np.array([factor for factor, _ in self.terms], float)

    @classmethod
    def of(cls, quantity: Quantity) -> Combination:
        return cls([(1.0, quantity)])

    @classmethod
    def of_energies(cls, terms: Iterable[tuple[float, Structure]], per: Quantity | None = None) -> Combination:
        return cls([(factor, Quantity(structure)) for factor, structure in terms], per)

    def __call__(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        if self.per is None:
            return self._factors @ values, self._factors
        ratio = self._factors @ values[:-1] / values[-1]
        return ratio, np.append(self._factors, -ratio) / values[-1]


class Kind(NamedTuple):
    unit: str  # of the values
    shown: str  # the unit that people read it in
    size: float  # of that unit
    tolerance: float  # the error that is as good as none, in ``unit``


_REACTION = Kind("eV", "kcal/mol", KCAL_PER_MOL, KCAL_PER_MOL)
_PER_ATOM = Kind("eV/atom", "eV/atom", 1.0, 0.02)
_LENGTH = Kind("Å", "Å", 1.0, 0.01)
_ANGLE = Kind("degree", "degree", 1.0, 1.0)
_FORCE = Kind("eV/Å", "kcal/mol/Å", KCAL_PER_MOL, 0.05)
KINDS = {
    "energy": _REACTION,
    "heat_of_formation": _REACTION,
    "atomisation": _REACTION,
    "reaction": _REACTION,
    "barrier": _REACTION,
    "relative": _REACTION._replace(tolerance=0.5 * KCAL_PER_MOL),
    "interaction": _REACTION._replace(tolerance=0.25 * KCAL_PER_MOL),
    "force": _FORCE,
    "rms_force": _FORCE,
    "charge": Kind("e", "e", 1.0, 0.02),
    "distance": _LENGTH,
    "angle": _ANGLE,
    "torsion": _ANGLE._replace(tolerance=3.0),
    "cell_length": _LENGTH,
    "cell_angle": _ANGLE,
    "cohesive": _PER_ATOM,
    "formation": _PER_ATOM,
    "phase": _PER_ATOM,
    "vacancy": Kind("eV", "eV", 1.0, 0.05),
    "surface": Kind("eV/Å²", "J/m²", units.J / units.m**2, 0.05 * units.J / units.m**2),
    "elastic": Kind("eV/Å³", "GPa", units.GPa, 5 * units.GPa),
    "frequency": Kind("eV", "cm⁻¹", units.invcm, 20 * units.invcm),
    "hessian": Kind("eV/Å²", "eV/Å²", 1.0, 0.5),
}


@dataclass(frozen=True, eq=False)
class Property:
    """As a target, it adds ((value − reference) / tolerance)² to the loss. Values are in the unit of its kind."""

    name: str
    kind: str  # a key of KINDS
    formula: Formula
    reference: float | None = None
    tolerance: float | None = None  # by default that of its kind
    source: str = ""  # of the reference

    @property
    def sigma(self) -> float:
        return self.tolerance or KINDS[self.kind].tolerance

    @property
    def structures(self) -> list[Structure]:
        return list(dict.fromkeys(quantity.structure for quantity in self.formula.quantities))
