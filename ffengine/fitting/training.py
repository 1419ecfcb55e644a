"""Run an optimiser to its end: stopping, progress and checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffengine.fitting import checkpoint, ranks
from ffengine.fitting.config import FitConfig
from ffengine.fitting.optimizers import Optimizer
from ffengine.parsers.errors import FFEngineError

SECONDS_BETWEEN_REPORTS, MOST_SECONDS_UNSAVED = 2.0, 60.0
_KEPT = "kept:"


class Record(NamedTuple):
    seconds: float
    loss: float
    objective: float


class Training:
    """``history`` starts with the state before the first step. With a ``folder``, it continues a checkpoint there.

    Whatever the caller puts in ``kept`` is saved and restored with the optimiser's state.
    """

    def __init__(self, optimizer: Optimizer, config: FitConfig, folder: Path | None, fingerprint: str, resume: bool):
        self._optimizer, self._config, self._folder, self._fingerprint = optimizer, config, folder, fingerprint
        self.kept: dict[str, np.ndarray] = {}
        if folder is not None and resume:
            history, state = ranks.from_leader(lambda: checkpoint.load(folder, fingerprint))
            self.kept = {name.removeprefix(_KEPT): state.pop(name) for name in list(state) if name.startswith(_KEPT)}
            self.history, optimizer.state = [Record(*row) for row in history], state
        else:
            loss = optimizer.problem.loss(optimizer.x)
            self.history = [Record(0.0, loss, optimizer.objective(loss, optimizer.x))]
        self._save()

    @property
    def n_steps(self) -> int:
        return len(self.history) - 1

    def run(self, report: Callable[[], None], after_step: Callable[[], None] = lambda: None) -> str:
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
            now = ranks.from_leader(lambda: time.perf_counter() - began)  # one clock, so that all stop together
            step_time, elapsed = now - elapsed, now
            self.history.append(Record(earlier + elapsed, loss, optimizer.objective(loss, optimizer.x)))
            after_step()
            if elapsed - reported > max(SECONDS_BETWEEN_REPORTS, min(elapsed / 10, MOST_SECONDS_UNSAVED)):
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
        if (folder := self._folder) is not None:
            state = self._optimizer.state | {_KEPT + name: value for name, value in self.kept.items()}
            ranks.from_leader(lambda: checkpoint.save(folder, self._fingerprint, list(self.history), state))
