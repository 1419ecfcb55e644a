"""The fit of one model: from its study to a result."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from ffengine.core.potential import Potential
from ffengine.fitting import checkpoint, ranks
from ffengine.fitting.direct import Direct
from ffengine.fitting.multistart import MultiStart
from ffengine.fitting.neural import NeuralResult, NeuralStudy
from ffengine.fitting.neural_training import NeuralAdam
from ffengine.fitting.optimizers import OPTIMIZERS, Optimizer
from ffengine.fitting.problem import Problem, independent_residuals
from ffengine.fitting.residuals import Residuals
from ffengine.fitting.result import FitResult
from ffengine.fitting.selection import Selection
from ffengine.fitting.study import Study
from ffengine.fitting.training import Training
from ffengine.fitting.trainset.study import TrainsetStudy

Say = Callable[..., None]  # prints lines of progress

FEWEST_FRAMES_TO_JUDGE = 50  # validation frames
OVERFITTED = 1.03  # times the lowest validation loss seen
VALIDATED_STEPS = {round(1.35**power) for power in range(60)}  # not chosen by the clock, so that a fit repeats exactly
# A fit may be continued with other values of these.
FREE_SETTINGS = {"max_time", "max_steps", "starts", "workers", "data", "target", "train", "active"}


def descend(model: Potential, study: Study | TrainsetStudy, folder: Path | None, resume: bool, say: Say) -> FitResult:
    """Optimise, with a checkpoint in ``folder``. The result's model has the dtype and device of ``model``."""
    before = study.errors(study.start)
    study.check(before["training"])
    selection, problem = study.problem()
    optimizer = _optimizer(study, selection, problem)
    training = Training(
        optimizer, study.config, folder, "" if folder is None else fingerprint(study, optimizer), resume
    )
    say(*study.remarks, f"{len(selection)} free parameters" + f"; resuming after step {training.n_steps}" * resume)
    watch = _Watch(study, selection, optimizer, training)
    stop_reason = training.run(lambda: say(watch.line()), watch.validate)
    stop_reason += watch.go_back()
    after = watch.errors()
    say(f"Stopped after {training.n_steps} steps: {stop_reason}")
    fitted = watch.model.to(model.device, model.dtype)
    result_class = NeuralResult if isinstance(study, NeuralStudy) else FitResult
    result = result_class(fitted, study, selection, optimizer, training.history, stop_reason, before, after)
    fitted.provenance = result.provenance()
    result.model = fitted.settled()
    return result


class _Watch:
    """The model at the optimiser's best point, and the step that validated best."""

    def __init__(self, study: Study | TrainsetStudy, selection: Selection, optimizer: Optimizer, training: Training):
        self._study, self._selection, self._optimizer, self._training = study, selection, optimizer, training
        self.model: Any = copy.deepcopy(study.start)
        self._last: tuple[np.ndarray, Mapping[str, Residuals]] | None = None
        orders = getattr(study, "orders", {})
        self._judges = study.cheap_errors and len(orders.get("validation", ())) >= FEWEST_FRAMES_TO_JUDGE

    def errors(self) -> Mapping[str, Residuals]:
        if self._last is None or not np.array_equal(self._last[0], self._optimizer.x):
            self._selection.assign(self.model, self._optimizer.x)
            self.model.offsets.copy_(self._study.start.offsets)
            self._last = self._optimizer.x, self._study.errors(self.model)
        return self._last[1]

    def line(self) -> str:
        seconds, loss, _ = self._training.history[-1]
        shown = getattr(self._study, "latest", "")
        if self._study.cheap_errors:
            part, errors = list(self.errors().items())[-1]
            shown = f"  {part}: {errors.describe()}"
        return f"step {self._training.n_steps:4d} {seconds:7.1f} s  loss {loss:.5g}{shown}"

    def validate(self) -> None:
        kept, step = self._training.kept, self._training.n_steps
        if self._judges and step in VALIDATED_STEPS and (loss := self._validation_loss()) < kept.get("loss", np.inf):
            kept.update(loss=np.array(loss), step=np.array(step), x=self._optimizer.x)

    def go_back(self) -> str:
        """If the fit has ended well above its best validation loss. Gives the rest of the reason for stopping."""
        kept = self._training.kept
        if not kept or self._validation_loss() <= OVERFITTED * kept["loss"]:
            return ""
        self._optimizer.state["x"] = kept["x"]
        return f", and went back to step {kept['step']}, which validated best"

    def _validation_loss(self) -> float:
        return self.errors()["validation"].metrics()["loss"]


def _optimizer(study: Study | TrainsetStudy, selection: Selection, problem: Problem) -> Optimizer:
    if isinstance(study, NeuralStudy):
        return NeuralAdam(study)
    config = study.config
    linear = study.labels == {"energy"} and all(entry.range.linear for entry in selection.entries)
    method = Direct if linear and config.optimizer == "lm" else OPTIMIZERS[config.optimizer]
    local = method(problem, selection.lower, selection.upper, config.prior / independent_residuals(problem))
    if config.starts == 1 and isinstance(study, Study):
        return local
    return MultiStart(
        local, config.starts, config.workers or (ranks.size() if ranks.size() > 1 else joblib.cpu_count())
    )


def fingerprint(study: Study | TrainsetStudy, optimizer: Optimizer) -> str:
    """Equal for two fits if one can continue the other."""
    settings = study.config.model_dump_json(exclude=FREE_SETTINGS)
    return checkpoint.digest_of(f"{settings} {type(optimizer).__name__} {study.digest()}", study.start)
