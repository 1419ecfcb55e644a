"""Run an optimiser to its end: stopping, progress and checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffengine.fitting import checkpoint
from ffengine.fitting.config import FitConfig
from ffengine.fitting.optimizers import Optimizer
from ffengine.parsers.errors import FFEngineError

SECONDS_BETWEEN_REPORTS = 2.0


class Record(NamedTuple):
    seconds: float
    loss: float
    objective: float


class Training:
    """``history`` starts with the state before the first step. With a ``folder``, it continues a checkpoint there."""

    def __init__(self, optimizer: Optimizer, config: FitConfig, folder: Path | None, fingerprint: str, resume: bool):
        self._optimizer, self._config, self._folder, self._fingerprint = optimizer, config, folder, fingerprint
        if folder is not None and resume:
            history, optimizer.state = checkpoint.load(folder, fingerprint)
            self.history = [Record(*row) for row in history]
        else:
            loss = optimizer.problem.loss(optimizer.x)
            self.history = [Record(0.0, loss, optimizer.objective(loss, optimizer.x))]
        self._save()

    @property
    def n_steps(self) -> int:
        return len(self.history) - 1

    def run(self, report: Callable[[], None]) -> str:
        """Step until done, and say why it stopped. The time limit is this call's own, so a resumed fit gets more."""
        optimizer, began, earlier = self._optimizer, time.perf_counter(), self.history[-1].seconds
        optimizer.deadline = time.time() + (self._config.max_time or np.inf)
        elapsed = reported = step_time = 0.0
        while not (reason := self._reason_to_stop(elapsed + optimizer.seconds_needed(step_time))):
            try:
                loss = optimizer.step(np.random.default_rng([self._config.seed, self.n_steps]))
            except FFEngineError as error:
                reason = f"kept the last good parameters, because {error}"
                break
            step_time, elapsed = time.perf_counter() - began - elapsed, time.perf_counter() - began
            self.history.append(Record(earlier + elapsed, loss, optimizer.objective(loss, optimizer.x)))
            if elapsed - reported > max(SECONDS_BETWEEN_REPORTS, elapsed / 10):
                reported = elapsed
                self._save()
                report()
        self._save()
        return reason

    def _reason_to_stop(self, expected_seconds: float) -> str:
        config = self._config
        if self._optimizer.finished([record.objective for record in self.history]):
            return "converged"
        if config.max_steps is not None and self.n_steps >= config.max_steps:
            return "reached the step limit"
        return "reached the time limit" if config.max_time is not None and expected_seconds > config.max_time else ""

    def _save(self) -> None:
        if self._folder is not None:
            checkpoint.save(self._folder, self._fingerprint, list(self.history), self._optimizer.state)
