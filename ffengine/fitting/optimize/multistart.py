"""Several descents side by side, for a loss with many minima."""

from __future__ import annotations

import time
from typing import NamedTuple

import joblib
import numpy as np

from ffengine.fitting.optimize.checkpoint import State
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.parsers.errors import FFEngineError
from ffengine.runs import ranks

WORTHWHILE_GAIN = 4e-3  # of the objective over a leg; a descent that gains less is over
SLOW_GAIN = 0.02  # of the loss over three steps
_OWN_KEYS = ("x", "loss", "started")


class _Leg(NamedTuple):
    state: State
    loss: float  # evaluated afresh
    settled_at: float  # the smoothed loss, if the descent slowed down on it; else zero
    refusals: list[str]


class MultiStart(Optimizer):
    """A step advances one descent on each core, or rank, by a *leg* of a few steps; ``x`` is the best point of any.

    The first descent starts from the given values. Later ones start in turn near them, near the best point so far,
    and further from that point. Each leg ends with an evaluation that owes nothing to earlier relaxations, so the
    loss that ranks the descents is the one that ``score`` gives.
    """

    def __init__(self, local: Optimizer, n_starts: int, n_workers: int):
        super().__init__(local.problem, local.prior_weight)
        self._local, self._n_starts, self._n_workers = local, n_starts, min(n_workers, n_starts)

    def finished(self, objectives: list[float]) -> bool:
        return int(self.state.get("started", 0)) >= self._n_starts and not self._descents()

    def seconds_needed(self, last_step: float) -> float:
        return last_step / self._local.patience  # a leg stops at the deadline by itself

    def step(self, rng: np.random.Generator) -> float:
        best = float(self.state["loss"]) if "loss" in self.state else self._try(self.x)
        descents, started = self._descents(), int(self.state.get("started", 0))
        while len(descents) < self._n_workers and started < self._n_starts:
            descents.append({"x": self._starting_point(started, rng), "reached": np.array(np.inf)})
            started += 1
        legs = self._run_legs(list(zip(descents, rng.spawn(len(descents)), strict=True)))
        x, going_on, late = self.x, [], _is_past(self.deadline)
        for state, loss, settled_at, refusals in legs:
            self.refusals += refusals
            objective = self.objective(loss, state["x"])
            if objective < self.objective(best, x):
                x, best = state["x"], loss
            gain, lag = state["reached"] - objective, objective - self.objective(best, x)
            # A rougher form of the loss rarely goes lower than a smoother one did.
            promising = (
                settled_at < (1 + SLOW_GAIN) * best
                if settled_at or state["smoothing"]
                else gain > max(WORTHWHILE_GAIN, lag / 4)
            )
            if np.isfinite(loss) and (promising or late):
                going_on.append(state | {"reached": np.array(objective)})
        self.state = {f"{place}.{name}": value for place, state in enumerate(going_on) for name, value in state.items()}
        self.state |= dict(zip(_OWN_KEYS, (x, np.array(best), np.array(started)), strict=True))
        return best

    def _run_legs(self, jobs: list[tuple[State, np.random.Generator]]) -> list[_Leg]:
        """Ranks take whole legs. If there is only ever one, they share its structures."""
        if len(jobs) == 1 and (self._n_workers == 1 or ranks.size() == 1):
            return [_run_leg(self._local, *jobs[0], self.deadline)]
        if ranks.size() == 1:
            leg = joblib.delayed(_run_leg)
            return joblib.Parallel(self._n_workers)(leg(self._local, *job, self.deadline) for job in jobs)
        own = jobs[ranks.share(np.ones(len(jobs)))]
        with ranks.alone():
            legs = [_run_leg(self._local, *job, self.deadline) for job in own]
        return ranks.joined(lambda: legs)

    def _descents(self) -> list[State]:
        descents: dict[str, State] = {}
        for key, value in self.state.items():
            if key not in _OWN_KEYS:
                place, _, name = key.partition(".")
                descents.setdefault(place, {})[name] = value
        return list(descents.values())

    def _starting_point(self, number: int, rng: np.random.Generator) -> np.ndarray:
        centre, width = [(self.x, 1.5), (np.zeros_like(self.x), 1.0), (self.x, 0.7)][number % 3]
        return np.clip(centre + (number > 0) * width * rng.normal(size=len(self.x)), self.lower, self.upper)


def _is_past(deadline: float) -> bool:
    return ranks.from_leader(lambda: time.time() > deadline)


def _run_leg(local: Optimizer, state: State, rng: np.random.Generator, deadline: float) -> _Leg:
    """A descent begins on the smoothest form of the loss, and moves to a rougher one when it slows down."""
    problem, smoothing = local.problem, int(state.get("smoothing", local.problem.most_smoothing))
    local.state = {name: value for name, value in state.items() if name not in ("loss", "walker")}
    local.refusals, settled_at = [], 0.0
    losses: list[float] = []
    problem.forget(smoothing)
    try:
        while len(losses) < local.patience and not (losses and _is_past(deadline)):
            losses.append(local.step(rng))
            gain = 1 - losses[-1] / losses[-4] if len(losses) > 3 and losses[-4] else 1.0
            if smoothing and gain < SLOW_GAIN:
                local.state, smoothing = {"x": local.x, "reached": np.array(np.inf)}, smoothing - 1
                settled_at = losses[-1]
                break
            if gain < WORTHWHILE_GAIN / 10 and len(losses) > local.patience // 2:
                break
    except FFEngineError as error:
        local.refusals.append(str(error))
        smoothing = 0
    problem.forget()
    loss = local._try(local.x)
    if settled_at and abs(loss - settled_at) < SLOW_GAIN * loss:  # smoothing makes no difference here
        smoothing = 0
    return _Leg(local.state | {"smoothing": np.array(smoothing)}, loss, settled_at, local.refusals)
