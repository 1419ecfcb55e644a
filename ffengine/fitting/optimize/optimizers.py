"""Optimisers within bounds. Each minimises ln(loss) + w·|x|², and keeps all its state in arrays, for checkpoints.

The logarithm makes the pull towards the start independent of the loss's units, and lets it vanish where the model
can reproduce the data exactly.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg

from ffengine.fitting.targets.objective import Objective
from ffengine.parsers.errors import FFEngineError

CONVERGED_GAIN = 2e-3  # of the objective over an optimiser's patience: 0.1% of the errors
MOVE_BITS = 14
_LOSS_FLOOR = 1e-14  # below this, residuals are round-off


class Optimizer:
    patience = 10  # steps over which convergence is judged

    def __init__(self, problem: Objective, prior_weight: float):
        self.problem, self.prior_weight = problem, prior_weight
        self.lower, self.upper = problem.parameters.lower, problem.parameters.upper
        self.state: dict[str, np.ndarray] = {"x": problem.parameters.start}
        self.refusals: list[str] = []  # why trial steps could not be evaluated
        self.deadline = np.inf  # in seconds since the epoch
        self.n_steps = 0  # before this one

    @property
    def x(self) -> np.ndarray:
        return self.state["x"]

    def step(self, rng: np.random.Generator) -> float:
        """Improve ``x`` if possible, and return the loss there."""
        raise NotImplementedError

    def finished(self, objectives: list[float]) -> bool:
        """Whether to stop, given the objective at the start and after each step."""
        return len(objectives) > self.patience and objectives[-1 - self.patience] - objectives[-1] < CONVERGED_GAIN

    def seconds_needed(self, last_step: float) -> float:
        """How much time must be left to begin another step."""
        return last_step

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

    def _rounded(self, x: np.ndarray, trial: np.ndarray) -> np.ndarray:
        """The move from x to ``trial``, cut to ``MOVE_BITS`` of its largest part. On a rough loss, round-off would grow
        tenfold with each step, and the answer would depend on the number of ranks and on where a fit was resumed."""
        unit = np.ldexp(1.0, np.frexp(np.abs(trial - x).max())[1] - MOVE_BITS)
        inside = (trial > self.lower) & (trial < self.upper)
        return np.where(inside, x + unit * np.round((trial - x) / unit), trial).clip(self.lower, self.upper)

    def _movable(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return ~(((x <= self.lower) & (gradient > 0)) | ((x >= self.upper) & (gradient < 0)))


class LevenbergMarquardt(Optimizer):
    """Damped Gauss-Newton steps that tolerate a rough loss.

    The loss jumps wherever a term of one structure crosses a threshold, and plain steps stall at the first such ledge.
    So a walker may climb by a tolerance, which shrinks when it stops finding better points; ``x`` is the best so far.
    """

    FIRST_DAMPING = 0.1
    FIRST_TOLERANCE = 0.05  # relative to the loss
    BLOCKED_DAMPING, LEAP_TOLERANCE = 1.0, 0.2
    IDLE_STEPS = 4
    CORRECTIONS = 3

    def step(self, rng: np.random.Generator) -> float:
        state, here = self.state, self.state.get("walker", self.x)
        loss, gradient, curvature, slope_at = self.problem.linearise(here, rng)
        objective, gradient = self.objective(loss, here), self._objective_gradient(loss, gradient, here)
        curvature = curvature / (loss + _LOSS_FLOOR) + 2 * self.prior_weight * np.eye(len(here))
        damping, tolerance, idle = state.get("scalars", (self.FIRST_DAMPING, self.FIRST_TOLERANCE, 0))
        best = float(state.get("loss", loss))
        idle += 1
        for _ in range(8):
            damping = max(damping, 1e-13 * curvature.trace())  # or round-off could leave no minimum
            damped = curvature + damping * np.eye(len(here))
            trial = self._rounded(here, self._bounded_minimum(here, gradient, damped))
            expected = -(trial - here) @ (gradient + curvature @ (trial - here) / 2)
            trial_objective = self.objective(trial_loss := self._try(trial), trial)
            for _ in range(self.CORRECTIONS if slope_at and objective - expected / 2 < trial_objective < np.inf else 0):
                # Back to the floor of a curved valley, without a new Jacobian.
                slope = self._objective_gradient(loss, slope_at(trial), trial) + damping * (trial - here)  # type: ignore[misc]
                corrected = self._rounded(trial, self._bounded_minimum(trial, slope, damped))
                if (
                    reached := self.objective(corrected_loss := self._try(corrected), corrected)
                ) > trial_objective - expected / 20:
                    break
                trial, trial_loss, trial_objective = corrected, corrected_loss, reached
            gained = -np.expm1(min(trial_objective - objective, 50))
            agreement = (gained + tolerance) / (max(expected, 0) + tolerance)
            if agreement > 0.1:
                state["walker"] = trial
                damping *= 1 / 3 if agreement > 0.7 else 1 if agreement > 0.4 else 2
                if (record := self.objective(best, self.x) - trial_objective) > 0:
                    state["x"], best, idle = trial, trial_loss, 0 if record > tolerance / 20 else idle
                break
            damping = max(4 * damping, 1e-5)
        is_blocked = damping > self.BLOCKED_DAMPING and tolerance == self.FIRST_TOLERANCE
        if is_blocked and self.problem.anchor is not None:
            # A held molecule that falls into another minimum makes a higher ledge than a frame does.
            damping, tolerance, idle = self.FIRST_DAMPING, self.LEAP_TOLERANCE, 0
        if idle >= self.IDLE_STEPS:
            state["walker"], tolerance, idle = self.x, tolerance / 4, 0
        state.update(scalars=np.array([np.clip(damping, 1e-9, 1e3), tolerance, idle]), loss=np.array(best))
        return best

    def _bounded_minimum(self, x: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """Minimise the quadratic model, pinning variables that leave their bounds and solving again for the rest."""
        trial, free = x.copy(), self._movable(x, gradient)
        while free.any():
            pinned_move = np.where(free, 0.0, trial - x)
            factor = scipy.linalg.cho_factor(curvature[np.ix_(free, free)], check_finite=False)
            trial[free] = x[free] - scipy.linalg.cho_solve(factor, (gradient + curvature @ pinned_move)[free])
            outside = (trial < self.lower) | (trial > self.upper)
            trial, free = trial.clip(self.lower, self.upper), free & ~outside
            if not outside.any():
                break
        return trial


class LBFGS(Optimizer):
    """Projected limited-memory BFGS with a backtracking line search."""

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
        movable = self._movable(x, gradient)
        direction = -_inverse_hessian(pairs)(gradient * movable) * movable
        direction /= max(1.0, np.abs(direction).max())
        for length in 0.4 ** np.arange(12):
            trial = self._rounded(x, (x + length * direction).clip(self.lower, self.upper))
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
    """Adam on mini-batches. A step is a round of updates by a walker, and ``x`` is its best point so far.
    The rate falls after each round that finds no better one."""

    patience = 30
    UPDATES = 12

    def step(self, rng: np.random.Generator) -> float:
        state, zeros = self.state, np.zeros_like(self.x)
        x, mean, square = state.get("walker", self.x), state.get("mean", zeros), state.get("square", zeros)
        rate, count = float(state.get("rate", 0.05)), int(state.get("count", 0))
        best = float(state["loss"]) if "loss" in state else self.problem.loss(self.x)
        parts = np.resize(rng.permutation(self.problem.n_parts), max(self.UPDATES, self.problem.n_parts))
        try:
            for count, part in enumerate(parts, start=count + 1):  # noqa: B020
                gradient = self._objective_gradient(*self.problem.loss_and_gradient(x, int(part)), x)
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
