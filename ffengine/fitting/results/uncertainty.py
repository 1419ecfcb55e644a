"""How well the data fixes each free parameter, from the curvature of the loss at the fit's end."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.fitting.targets.objective import Objective

MOST_VARIABLES = 1500
FIXED_BELOW, FREE_ABOVE = 0.25, 0.8  # error bars as fractions of what was known before the data
TRADES_ABOVE = 0.8


class Uncertainty(NamedTuple):
    sigma: float  # one standard deviation, in units of the variable's scale
    verdict: str  # "fixed", "weak" or "not determined"
    partner: int | None  # the variable that it trades against
    correlation: float


def estimate(optimizer: Optimizer) -> list[Uncertainty]:
    """The Laplace approximation: covariance = (n JᵀJ / loss + 1)⁻¹, for n independent residuals whose variance is
    what the fit left, and a prior of one scale. It treats bounds as absent. Empty above ``MOST_VARIABLES``."""
    if len(optimizer.x) > MOST_VARIABLES:
        return []
    objective = Objective(optimizer.problem.parameters, optimizer.problem.targets)  # what the data alone says
    n_independent = objective.n_independent
    loss, _, curvature, _ = objective.linearise(optimizer.x, np.random.default_rng(0))
    information, modes = np.linalg.eigh(n_independent / 2 * curvature / max(loss, 1e-14))
    covariance = (modes / (information.clip(min=0) + 1)) @ modes.T
    sigmas = np.sqrt(np.diag(covariance))
    correlations = covariance / np.outer(sigmas, sigmas) - np.eye(len(sigmas))
    uncertainties = []
    for sigma, row in zip(sigmas, correlations, strict=True):
        partner = int(np.abs(row).argmax())
        verdict = "fixed" if sigma < FIXED_BELOW else "weak" if sigma < FREE_ABOVE else "not determined"
        trades = abs(row[partner]) > TRADES_ABOVE
        uncertainties.append(Uncertainty(float(sigma), verdict, partner if trades else None, float(row[partner])))
    return uncertainties
