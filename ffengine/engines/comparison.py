"""How closely another engine reproduces a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Deviation(NamedTuple):
    largest: float
    tolerance: float
    unit: str

    @property
    def acceptable(self) -> bool:
        return self.largest <= self.tolerance


@dataclass(frozen=True)
class Comparison:
    engine: str
    n_structures: int
    deviations: dict[str, Deviation]  # by energy term or quantity

    @property
    def agrees(self) -> bool:
        return all(deviation.acceptable for deviation in self.deviations.values())
