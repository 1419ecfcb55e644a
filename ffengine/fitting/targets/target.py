"""What a fit compares a model with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ffengine.core.potential import Potential
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.targets.residuals import Residuals

DIFFERENCE_STEP = 1e-5  # in units of a variable's scale

# Gives this rank's parts of a loss, each with a name for error messages and a graph to the model's own parameters.
MiniBatch = Callable[[Potential], Iterable[tuple[str, Tensor]]]


class Linearisation(NamedTuple):
    loss: float  # Σ r²
    gradient: np.ndarray  # 2 Jᵀr, exact
    curvature: np.ndarray  # 2 JᵀJ, which may be an estimate
    slope_at: Callable[[np.ndarray], np.ndarray] | None = None  # 2 Jᵀr with this J and r at another x, if that is cheap


class Target:
    """Anything that gives weighted residuals of a model. It holds the model at the start of the fit.

    A subclass implements what the optimisers that it serves call: ``linearise`` for force fields, and ``mini_batches``
    for networks. Each method raises ``FFEngineError`` where the model cannot be evaluated.
    """

    n_residuals: int
    n_parts = 1  # among which ``loss_and_gradient`` can choose
    most_smoothing = 0
    negligible_loss = 0.0  # beside other targets, a loss below this is as good as none

    def errors(self, model: Potential) -> Residuals:
        """For reports, and owing nothing to earlier calls."""
        raise NotImplementedError

    def influence(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """About how fast the residuals' norm changes with each entry of each table; exactly zero for unused entries."""
        raise NotImplementedError

    def forget(self, smoothing: int = 0) -> None:
        """Drop what earlier evaluations left to speed up later ones, and become the true loss or a smoother one."""

    def loss(self, parameters: Parameters, x: np.ndarray) -> float:
        raise NotImplementedError

    def linearise(self, parameters: Parameters, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        raise NotImplementedError

    def loss_and_gradient(
        self, parameters: Parameters, x: np.ndarray, part: int | None = None
    ) -> tuple[float, np.ndarray]:
        """Of all the data, or an estimate of both from one part."""
        return self.linearise(parameters, x, np.random.default_rng(0))[:2]

    def mini_batches(
        self, parameters: Parameters, x: np.ndarray, n_atoms: int, rng: np.random.Generator
    ) -> Iterator[MiniBatch]:
        """Estimates of the loss near x, each from about this many atoms. Those of the first target make one round,
        and so must end; the others go on for as long as they are asked."""
        raise NotImplementedError


def by_differences(parameters: Parameters, x: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The Jacobian of a function of x, [values, variables]."""
    steps = np.where(x + DIFFERENCE_STEP < parameters.upper, DIFFERENCE_STEP, -DIFFERENCE_STEP)
    here = function(x)
    return np.column_stack([function(x + step) - here for step in np.diag(steps)]) / steps
