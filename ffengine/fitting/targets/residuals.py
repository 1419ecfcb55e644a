"""A model's errors, by label, on the items of some reference data: its frames, or its lines."""

from __future__ import annotations

from collections.abc import Mapping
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


class Line(NamedTuple):
    """One reference value beside the model's. For a label of many values, both are root mean squares."""

    name: str
    kind: str
    unit: str
    value: float
    reference: float
    tolerance: float  # the error that adds 1 to the loss
    loss: float


class Sums(NamedTuple):
    """Over the errors of one label, for each of some items."""

    item: np.ndarray
    n_values: np.ndarray
    absolute: np.ndarray
    squares: np.ndarray
    loss: np.ndarray

    @classmethod
    def of(cls, compared: Compared) -> Sums:
        items, places = np.unique(compared.frame, return_inverse=True)
        terms = None, np.abs(compared.error), compared.error**2, (compared.weight * compared.error) ** 2
        return cls(items, *(np.bincount(places, term) for term in terms))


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

    def lines(self) -> list[Line]:
        raise NotImplementedError

    def by_config_type(self) -> dict[str, dict[str, float]]:
        """The metrics of each group of items, if there are several."""
        return {}

    def describe_config_types(self) -> list[str]:
        return describe_config_types(self.by_config_type())

    def sums(self) -> dict[str, Sums]:
        return {label: Sums.of(compared) for label, compared in self.labels.items()}

    def rmse(self) -> dict[str, float]:
        return {label: float(np.sqrt(x.squares.sum() / x.n_values.sum())) for label, x in self.sums().items()}

    def describe(self) -> str:
        return ", ".join(f"{label} RMSE {value:.4g} {self.unit(label)}" for label, value in self.rmse().items())

    def table(self) -> dict[str, float]:
        """What a fit shows before and after."""
        rmse = {f"{label} RMSE ({self.unit(label)})": value for label, value in self.rmse().items()}
        return rmse | {"loss": self.metrics()["loss"]}

    def loss_by_frame(self) -> np.ndarray:
        size = self.frames.max() + 1
        return sum((np.bincount(x.item, x.loss, size) for x in self.sums().values()), np.zeros(size))

    def metrics(self) -> dict[str, float]:
        """In eV, Å and e; forces and stress by component."""
        metrics = {"loss": float(self.loss_by_frame().sum())}
        for (label, rmse), sums in zip(self.rmse().items(), self.sums().values(), strict=True):
            name = _METRIC_NAMES.get(label, label)
            metrics |= {f"{name}_rmse": rmse, f"{name}_mae": float(sums.absolute.sum() / sums.n_values.sum())}
        return metrics


def describe_config_types(types: Mapping[str, Mapping[str, float]]) -> list[str]:
    """A line for each, with its RMSEs in eV, Å and e."""
    width = max(map(len, types), default=0) + 2
    return [
        f"  {name:<{width}}{metrics['frames']:>6} frames  "
        + "  ".join(f"{key} {value:<9.4g}" for key, value in metrics.items() if key.endswith("_rmse")).rstrip()
        for name, metrics in types.items()
    ]
