"""Optimisers within bounds. Each minimises ln(loss) + w·|x|², and keeps all its state in arrays, for checkpoints.

The logarithm makes the pull towards the start independent of the loss's units, and lets it vanish where the model
can reproduce the data exactly.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg

from ffengine.fitting.problem import Problem
from ffengine.parsers.errors import FFEngineError

_LOSS_FLOOR = 1e-14  # below this, residuals are round-off


class Optimizer:
    patience = 10  # steps over which convergence is judged

    def __init__(self, problem: Problem, lower: np.ndarray, upper: np.ndarray, prior_weight: float):
        self.problem, self.lower, self.upper, self.prior_weight = problem, lower, upper, prior_weight
        self.state: dict[str, np.ndarray] = {"x": np.clip(0.0, lower, upper)}
        self.refusals: list[str] = []  # why trial steps could not be evaluated

    @property
    def x(self) -> np.ndarray:
        return self.state["x"]

    def step(self, rng: np.random.Generator) -> float:
        """Improve ``x`` if possible, and return the loss there."""
        raise NotImplementedError

    def objective(self, loss: float, x: np.ndarray) -> float:
        return float(np.log(loss + _LOSS_FLOOR) + self.prior_weight * x @ x)

    def _objective_gradient(self, loss: float, gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
        return gradient / (loss + _LOSS_FLOOR) + 2 * self.prior_weight * x

    def _try(self, x: np.ndarray) -> float:
        try:
            return self.problem.loss(x)
        except FFEngineError as error:
            self.refusals.append(str(error))
            return np.inf

    def _movable(self, gradient: np.ndarray) -> np.ndarray:
        return ~(((self.x <= self.lower) & (gradient > 0)) | ((self.x >= self.upper) & (gradient < 0)))


class LevenbergMarquardt(Optimizer):
    """Damped Gauss-Newton steps, with the damping rule of Nielsen (1999)."""

    def step(self, rng: np.random.Generator) -> float:
        x = self.x
        loss, gradient, curvature = self.problem.linearise(x, rng)
        objective, gradient = self.objective(loss, x), self._objective_gradient(loss, gradient, x)
        curvature = curvature / (loss + _LOSS_FLOOR) + 2 * self.prior_weight * np.eye(len(x))
        damping = float(self.state.get("damping", 0.1))
        for _ in range(8):
            trial = self._bounded_minimum(gradient, curvature + damping * np.eye(len(x)))
            move, trial_loss = trial - x, self._try(trial)
            expected = -(gradient @ move + move @ curvature @ move / 2)
            gained = -np.expm1(self.objective(trial_loss, trial) - objective) if trial_loss < 2 * loss + 1 else -1.0
            if gained > 0:
                agreement = min(gained / max(expected, 1e-300), 1.0)
                self.state.update(x=trial, damping=np.array(damping * max(1 / 4, 1 - (2 * agreement - 1) ** 3)))
                return trial_loss
            damping = max(4 * damping, 1e-5)
        self.state["damping"] = np.array(0.1)
        return loss

    def _bounded_minimum(self, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """Minimise the quadratic model, pinning variables that leave their bounds and solving again for the rest."""
        trial, free = self.x.copy(), self._movable(gradient)
        while free.any():
            pinned_move = np.where(free, 0.0, trial - self.x)
            factor = scipy.linalg.cho_factor(curvature[np.ix_(free, free)], check_finite=False)
            trial[free] = self.x[free] - scipy.linalg.cho_solve(factor, (gradient + curvature @ pinned_move)[free])
            outside = (trial < self.lower) | (trial > self.upper)
            trial, free = trial.clip(self.lower, self.upper), free & ~outside
            if not outside.any():
                break
        return trial


class LBFGS(Optimizer):
    """Projected limited-memory BFGS with a backtracking line search (Nocedal and Wright, 2006, algorithm 7.4)."""

    patience = 30
    MEMORY = 30

    def step(self, rng: np.random.Generator) -> float:
        x, state = self.x, self.state
        loss, gradient = self.problem.loss_and_gradient(x)
        objective, gradient = self.objective(loss, x), self._objective_gradient(loss, gradient, x)
        pairs = state.get("pairs", np.zeros((0, 2, len(x))))
        if "previous" in state and np.prod(pair := np.array([x, gradient]) - state["previous"], axis=0).sum() > 1e-14:
            pairs = np.concatenate([pairs[1 - self.MEMORY :], [pair]])
        state.update(pairs=pairs, previous=np.array([x, gradient]))
        movable = self._movable(gradient)
        direction = -_inverse_hessian(pairs)(gradient * movable) * movable
        direction /= max(1.0, np.abs(direction).max())
        for length in 0.4 ** np.arange(12):
            trial = (x + length * direction).clip(self.lower, self.upper)
            if self.objective(trial_loss := self._try(trial), trial) < objective + 1e-4 * min(
                gradient @ (trial - x), 0
            ):
                state["x"] = trial
                return trial_loss
        state["pairs"] = pairs[:0]
        return loss


def _inverse_hessian(pairs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def multiply(vector: np.ndarray) -> np.ndarray:
        shares = []
        for move, change in pairs[::-1]:
            shares.append(move @ vector / (move @ change))
            vector = vector - shares[-1] * change
        vector = vector * (pairs[-1, 0] @ pairs[-1, 1] / (pairs[-1, 1] @ pairs[-1, 1]) if len(pairs) else 0.1)
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            vector = vector + (share - change @ vector / (move @ change)) * move
        return vector

    return multiply


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015) on mini-batches. A step is a round of updates, kept only if it lowers the objective
    or stays near its best; the rate falls when rounds stop paying."""

    patience = 30
    UPDATES = 12

    def step(self, rng: np.random.Generator) -> float:
        state, zeros = self.state, np.zeros_like(self.x)
        x, mean, square = (state.get(name, zeros) for name in ("walker", "mean", "square"))
        x = x if "walker" in state else self.x
        rate, count = float(state.get("rate", 0.05)), int(state.get("count", 0))
        best = float(state["loss"]) if "loss" in state else self.problem.loss(self.x)
        parts = np.resize(rng.permutation(self.problem.n_parts), max(self.UPDATES, self.problem.n_parts))
        try:
            for count, part in enumerate(parts, start=count + 1):  # noqa: B020
                gradient = self._objective_gradient(*self.problem.loss_and_gradient(x, part), x)
                mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
                direction = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.99**count)) + 1e-12)
                x = (x - rate * direction).clip(self.lower, self.upper)
            loss = self.problem.loss(x)
        except FFEngineError as error:
            self.refusals.append(str(error))
            state.update(walker=self.x, mean=zeros, rate=np.array(rate / 2))
            return best
        if self.objective(loss, x) < self.objective(best, self.x):
            state["x"], best = x, loss
        else:
            rate *= 0.8
        state.update(
            walker=x, mean=mean, square=square, rate=np.array(rate), count=np.array(count), loss=np.array(best)
        )
        return best


OPTIMIZERS: dict[str, type[Optimizer]] = {"lm": LevenbergMarquardt, "lbfgs": LBFGS, "adam": Adam}
