"""A model's errors, by label, on the items of some reference data: its frames, or its lines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

_METRIC_NAMES = {"forces": "force", "charges": "charge"}


class Compared(NamedTuple):
    """The reference values of one label, flattened."""

    reference: np.ndarray
    error: np.ndarray  # model minus reference
    weight: np.ndarray
    frame: np.ndarray  # the item that each belongs to


@dataclass
class Residuals:
    frames: np.ndarray  # the items that were compared
    labels: dict[str, Compared]

    item: ClassVar[str] = "frame"

    def unit(self, label: str) -> str:
        raise NotImplementedError

    def identify(self, item: int) -> tuple[str, str]:
        """An item's name, and a short detail."""
        raise NotImplementedError

    def for_plot(self, label: str) -> tuple[np.ndarray, str]:
        """A label's reference values as they are best plotted, and what they then are."""
        return self.labels[label].reference, label.replace("_", " ")

    def remarks(self) -> list[str]:
        return []

    def rmse(self) -> dict[str, float]:
        return {label: float(np.sqrt(np.mean(compared.error**2))) for label, compared in self.labels.items()}

    def describe(self) -> str:
        return ", ".join(f"{label} RMSE {value:.4g} {self.unit(label)}" for label, value in self.rmse().items())

    def loss_by_frame(self) -> np.ndarray:
        size = self.frames.max() + 1
        return sum(
            (np.bincount(x.frame, (x.weight * x.error) ** 2, size) for x in self.labels.values()), np.zeros(size)
        )

    def metrics(self) -> dict[str, float]:
        """In eV, Å and e; forces and stress by component."""
        metrics = {"loss": float(self.loss_by_frame().sum())}
        for label, rmse in self.rmse().items():
            name = _METRIC_NAMES.get(label, label)
            metrics |= {f"{name}_rmse": rmse, f"{name}_mae": float(np.mean(np.abs(self.labels[label].error)))}
        return metrics
