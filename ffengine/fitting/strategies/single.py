"""The fit of one model, on which the other strategies are built."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import numpy as np

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.optimize.loop import Loop
from ffengine.fitting.results.result import FitResult
from ffengine.fitting.strategies import resuming
from ffengine.fitting.strategies.job import Job
from ffengine.fitting.strategies.network_setup import NetworkSetup
from ffengine.fitting.strategies.scalar_setup import ScalarSetup
from ffengine.fitting.strategies.setup import MakeAnchor, Setup
from ffengine.fitting.targets.residuals import Residuals
from ffengine.hybrid.composite import Composite
from xnn_ml.potential import NeuralPotential

FEWEST_FRAMES_TO_JUDGE = 50  # validation frames
OVERFITTED = 1.03  # times the lowest validation loss seen
VALIDATED_STEPS = {round(1.35**power) for power in range(60)}  # not chosen by the clock, so that a fit repeats exactly
MOST_FOR_GAUSS_NEWTON = 300  # parameters that are no library's entries


def kind_of(model: object) -> str:
    """ "classical" or "network"; empty for what cannot be fitted: a model without parameters, or one made of others."""
    if isinstance(model, TablePotential):
        return "classical"
    if not isinstance(model, Potential) or isinstance(model, Composite):
        return ""
    parameters = list(model.parameters())
    if isinstance(model, NeuralPotential):
        return "network" if parameters or not model.elements else ""
    count = sum(x.numel() for x in parameters if x.requires_grad) or sum(x.numel() for x in parameters)
    if not count:
        return ""
    return "classical" if count <= MOST_FOR_GAUSS_NEWTON else "network"


def is_new(model: Potential) -> bool:
    """A network with no weights yet, or random ones."""
    return isinstance(model, NeuralPotential) and not model.is_trained and kind_of(model) == "network"


def fit_single(
    model: Potential, job: Job, make_anchor: MakeAnchor | None, beneath: Potential | None = None
) -> FitResult:
    """The result's model has the dtype and device of ``model``. ``beneath`` is the rest of a sum."""
    setup_class = ScalarSetup if model.predicts_property else NetworkSetup if kind_of(model) == "network" else Setup
    setup = setup_class(model, job.config, job.data, beneath)
    before = setup.errors(setup.start)
    setup.check_start(before["training"])
    watch = _Watch(setup, job, make_anchor)
    loop, objective = watch.loop, watch.loop.optimizer.problem
    line = f"{len(objective.parameters)} free parameters"
    if objective.anchor is not None:
        line += f"; the anchor holds {objective.anchor.n_residuals} properties"
    if job.store.stored is not None:
        line += f"; resuming after step {loop.n_steps}"
    job.say(*setup.remarks, line)
    stop_reason = loop.run(watch.save, lambda: job.say(watch.line()), watch.validate)
    stop_reason += watch.go_back()
    fitted = watch.model()
    after = setup.finish(fitted)
    job.say(f"Stopped after {loop.n_steps} steps: {stop_reason}")
    result = FitResult(
        model=fitted.to(model.device, model.dtype),
        start=None if is_new(model) else model,
        config=setup.config,
        data=job.data,
        optimizer=loop.optimizer,
        n_parameters=len(objective.parameters),
        history=loop.history,
        stop_reason=stop_reason,
        before=before,
        after=after,
        notes=setup.remarks,
        extra_files=setup.extra_files,
    )
    fitted.provenance = result.provenance()
    result.model = fitted.settled()
    return result


class _Watch:
    """Keeps the checkpoint, the model at the optimiser's best point, and the step that validated best."""

    def __init__(self, setup: Setup, job: Job, make_anchor: MakeAnchor | None):
        self._setup, self._store = setup, job.store
        stored, earlier = job.store.stored, resuming.stored_model(setup, job.store)
        optimizer = setup.optimizer(make_anchor, resuming.moved_entries(setup.start, earlier))
        self._fixed = {"fit:objective": np.array(resuming.objective_digest(optimizer)), "fit:aside": job.data.aside}
        if stored is None or earlier is None:
            self.loop = Loop(optimizer, setup.config, [], {})
        else:
            kept = resuming.restore(optimizer, stored, earlier, str(self._fixed["fit:objective"]))
            self.loop = Loop(optimizer, setup.config, stored.history, kept)
        self._model = copy.deepcopy(setup.start)
        self._last: tuple[np.ndarray, Mapping[str, Residuals]] | None = None
        self._judges = setup.keeps_batches and len(job.data.validation.frames) >= FEWEST_FRAMES_TO_JUDGE
        self._judges &= bool(job.data.training.frames) and not job.data.training.sets

    def model(self) -> Potential:
        optimizer = self.loop.optimizer
        optimizer.problem.parameters.assign(self._model, optimizer.x)
        self._model.offsets.copy_(self._setup.start.offsets)
        return self._model

    def save(self) -> None:
        if self._store.folder is not None:
            kept = {f"kept:{name}": value for name, value in self.loop.kept.items()}
            values = resuming.changed_values(self._setup.start, self.model())
            self._store.save(self.loop.history, self.loop.optimizer.state | kept | values | self._fixed)

    def line(self) -> str:
        seconds, loss, _ = self.loop.history[-1]
        line = f"step {self.loop.n_steps:4d} {seconds:7.1f} s  loss {loss:.5g}"
        if errors := self._errors():
            part = list(errors)[-1]
            line += f"  {part}: {errors[part].describe()}"
        return line

    def validate(self) -> None:
        kept, step = self.loop.kept, self.loop.n_steps
        if self._judges and step in VALIDATED_STEPS and (score := self._validation_score()) < kept.get("score", np.inf):
            kept.update(score=np.array(score), step=np.array(step), x=self.loop.optimizer.x)

    def go_back(self) -> str:
        """If the fit has ended well above its best validation loss. Gives the rest of the reason for stopping."""
        kept = self.loop.kept
        if "score" not in kept or self._validation_score() <= OVERFITTED * kept["score"]:
            return ""
        self.loop.optimizer.state["x"] = kept["x"]
        return f", and went back to step {kept['step']}, which validated best"

    def _errors(self) -> Mapping[str, Residuals]:
        x = self.loop.optimizer.x
        if self._last is None or not np.array_equal(self._last[0], x):
            self._last = x, self._setup.watched(self.model())
        return self._last[1]

    def _validation_score(self) -> float:
        """The validation loss, times the anchor's factor: a step that validates well by letting go is no better."""
        optimizer, record = self.loop.optimizer, self.loop.history[-1]
        loss = self._errors()["validation"].metrics()["loss"]
        if optimizer.problem.anchor is None:
            return loss
        return loss * float(np.exp(record.objective - optimizer.objective(record.loss, optimizer.x)))
