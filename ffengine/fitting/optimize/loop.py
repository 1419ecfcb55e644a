"""The one loop of a fit: it runs any optimiser to its end, with stopping, progress and checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ffengine.fitting.config import FitConfig
from ffengine.fitting.optimize.checkpoint import State
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.parsers.errors import FFEngineError
from ffengine.runs import ranks

SECONDS_BETWEEN_REPORTS, MOST_SECONDS_UNSAVED = 2.0, 60.0


class Record(NamedTuple):
    seconds: float
    loss: float  # of the targets
    objective: float  # with the anchor and the prior


class Loop:
    """``history`` starts with the state before the first step. Whatever the caller puts in ``kept`` is saved too."""

    def __init__(self, optimizer: Optimizer, config: FitConfig, history: Sequence[tuple[float, ...]], kept: State):
        """A resumed fit has a history. ``kept["since"]`` is the first of its steps that had this objective."""
        self.optimizer, self._config, self.kept = optimizer, config, kept
        self.history = [Record(*row) for row in history]
        if not self.history:
            self._record(0.0, optimizer.problem.loss(optimizer.x))

    @property
    def n_steps(self) -> int:
        return len(self.history) - 1

    def run(self, save: Callable[[], None], report: Callable[[], None], after_step: Callable[[], None]) -> str:
        """Step until done, and say why it stopped. The time limit is this call's own, so a resumed fit gets more."""
        save()
        optimizer, began, earlier = self.optimizer, time.perf_counter(), self.history[-1].seconds
        optimizer.deadline = time.time() + (self._config.max_time or np.inf)
        elapsed = reported = step_time = 0.0
        while not (reason := self._reason_to_stop(elapsed + optimizer.seconds_needed(step_time))):
            optimizer.n_steps = self.n_steps
            try:
                loss = optimizer.step(np.random.default_rng([self._config.seed, self.n_steps]))
            except FFEngineError as error:
                reason = f"kept the last good parameters, because {error}"
                break
            now = ranks.from_leader(lambda: time.perf_counter() - began)  # one clock, so that all stop together
            step_time, elapsed = now - elapsed, now
            self._record(earlier + elapsed, loss)
            after_step()
            if elapsed - reported > max(SECONDS_BETWEEN_REPORTS, min(elapsed / 10, MOST_SECONDS_UNSAVED)):
                reported = elapsed
                save()
                report()
        save()
        return reason

    def _record(self, seconds: float, loss: float) -> None:
        optimizer = self.optimizer
        data_loss = optimizer.problem.data_loss(loss, optimizer.x)
        self.history.append(Record(seconds, data_loss, optimizer.objective(loss, optimizer.x)))

    def _reason_to_stop(self, expected_seconds: float) -> str:
        config = self._config
        if self.optimizer.finished([record.objective for record in self.history[int(self.kept.get("since", 0)) :]]):
            return "converged"
        if config.max_steps is not None and self.n_steps >= config.max_steps:
            return "reached the step limit"
        return "reached the time limit" if config.max_time is not None and expected_seconds > config.max_time else ""
