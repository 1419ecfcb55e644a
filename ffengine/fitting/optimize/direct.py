"""The direct solution of a fit whose energies are linear in every free entry, as those of a torsion scan are."""

from __future__ import annotations

import numpy as np

from ffengine.fitting.optimize.optimizers import LevenbergMarquardt

_ROUNDS = 100


class Direct(LevenbergMarquardt):
    """One linearisation gives the loss exactly, as a quadratic. The minimum of ln(loss) + w·|x|² is then a ridge
    solution whose strength is w times its own loss, which a scalar iteration finds without calling the model."""

    patience = 1

    def step(self, rng: np.random.Generator) -> float:
        x = self.x
        loss, gradient, curvature = self.problem.linearise(x, rng)[:3]
        floor = 1e-12 * np.trace(curvature) + 1e-14

        def solution_from(expected: float) -> tuple[float, np.ndarray]:
            for _ in range(_ROUNDS):
                ridge = 2 * self.prior_weight * expected
                best = self._bounded_minimum(x, gradient + ridge * x, curvature + (ridge + floor) * np.eye(len(x)))
                move, before = best - x, expected
                expected = max(loss + gradient @ move + move @ curvature @ move / 2, 0.0)
                if abs(before - expected) <= 1e-6 * before:
                    break
            return self.objective(expected, best), best

        # There can be a minimum near the start and another near the plain least-squares solution.
        best = min(map(solution_from, (loss, 1e-4 * loss)), key=lambda found: found[0])[1]
        if self.objective(reached := self._try(best), best) < self.objective(loss, x):
            self.state["x"] = best
            return reached
        return loss
