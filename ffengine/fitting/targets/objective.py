"""The sum of targets that a fit minimises."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from ffengine.core.potential import Potential
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.targets.target import Linearisation, MiniBatch, Target

MOST_INDEPENDENT = 2000  # a force field's errors are systematic, so past this, more residuals are not more evidence
REMEMBERED_POINTS = 100


class Objective:
    """Σ ln(loss of a target) + the anchor's loss, as a function of the parameters' variables.

    With logarithms, 1% of one target's loss counts as much as 1% of another's, whatever their units and sizes, and
    data that the model can reproduce exactly overrules the anchor. Optimisers see the exponential of the sum as the
    loss, which for one target and no anchor is that target's own.
    """

    def __init__(self, parameters: Parameters, targets: Sequence[Target], anchor: Target | None = None):
        self.parameters, self.targets, self.anchor = parameters, targets, anchor
        self._all = list(targets) if anchor is None else [*targets, anchor]
        self._floors = np.array([target.negligible_loss if len(self._all) > 1 else 0.0 for target in targets])
        self.n_parts = targets[0].n_parts
        self.most_smoothing = max(target.most_smoothing for target in targets)
        self.n_independent = min(sum(target.n_residuals for target in targets), MOST_INDEPENDENT)
        self._data_losses: dict[float, float] = {}

    def forget(self, smoothing: int = 0) -> None:
        for target in self._all:
            target.forget(min(smoothing, target.most_smoothing))

    def loss(self, x: np.ndarray) -> float:
        return self._combined([target.loss(self.parameters, x) for target in self._all])[0]

    def data_loss(self, loss: float, x: np.ndarray) -> float:
        """The sum of the targets' own losses at a point whose ``loss`` is known."""
        if len(self._all) == 1:
            return loss
        if loss not in self._data_losses:
            self._data_losses[loss] = sum(target.loss(self.parameters, x) for target in self.targets)
        return self._data_losses[loss]

    def loss_and_gradient(self, x: np.ndarray, part: int | None = None) -> tuple[float, np.ndarray]:
        """``part`` is one of the first target's."""
        first, *others = self._all
        found = [first.loss_and_gradient(self.parameters, x, part)]
        found += [target.loss_and_gradient(self.parameters, x) for target in others]
        loss, factors = self._combined([loss for loss, _ in found])
        return loss, factors @ np.array([gradient for _, gradient in found])

    def linearise(self, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        found = [target.linearise(self.parameters, x, rng) for target in self._all]
        loss, factors = self._combined([each.loss for each in found])
        gradient = factors @ np.array([each.gradient for each in found])
        curvature = np.tensordot(factors, [each.curvature for each in found], 1)
        slopes = [each.slope_at for each in found if each.slope_at is not None]

        def slope_at(point: np.ndarray) -> np.ndarray:
            return factors @ np.array([slope(point) for slope in slopes])

        return Linearisation(loss, gradient, curvature, slope_at if len(slopes) == len(found) else None)

    def mini_batches(
        self, x: np.ndarray, monitored: Objective, n_atoms: int, rng: np.random.Generator
    ) -> Iterator[MiniBatch]:
        """One round, on the scale of the first target. ``monitored`` has a sample of it, to take its loss from."""
        first, *others = self._all
        if not others:
            yield from first.mini_batches(self.parameters, x, n_atoms, rng)
            return
        losses = [monitored.targets[0].loss(monitored.parameters, x)]
        losses += [target.loss(self.parameters, x) for target in self.targets[1:]]
        if self.anchor is not None:
            losses.append(0.0)  # its factor does not depend on it
        factors = self._combined(losses)[1]
        streams = [target.mini_batches(self.parameters, x, n_atoms, rng) for target in self._all]
        for batches in zip(*streams, strict=False):
            yield partial(_weighted_sum, batches, factors / factors[0])

    def _combined(self, losses: Sequence[float]) -> tuple[float, np.ndarray]:
        """The loss that optimisers see, and its derivative by each of these."""
        if len(losses) == 1:
            return losses[0], np.ones(1)
        own = np.maximum(self._floors + losses[: len(self.targets)], 1e-100)
        loss = float(own.prod() * np.exp(min(sum(losses[len(own) :]), 300)))
        if len(self._data_losses) >= REMEMBERED_POINTS:
            del self._data_losses[next(iter(self._data_losses))]
        self._data_losses[loss] = sum(losses[: len(own)])
        return loss, loss * np.concatenate([1 / own, np.ones(len(losses) - len(own))])


def _weighted_sum(batches: Sequence[MiniBatch], factors: np.ndarray, model: Potential) -> Iterator[tuple[str, Tensor]]:
    for batch, factor in zip(batches, factors.tolist(), strict=True):
        for name, loss in batch(model):
            yield name, factor * loss
