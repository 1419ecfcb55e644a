"""Training a network on a property of whole structures, such as a band gap."""

from __future__ import annotations

import copy
import sys
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch, chunks
from ffengine.core.compiled import to_tensor
from ffengine.fitting.config import DataOptions, FitConfig
from ffengine.fitting.dataset import Dataset
from ffengine.fitting.descent import fingerprint
from ffengine.fitting.neural import LEAST_UPDATES, AllWeights, NeuralResult
from ffengine.fitting.neural_training import NeuralAdam
from ffengine.fitting.property_data import PropertyErrors, read_property, split
from ffengine.fitting.training import Training
from ffengine.fitting.workflow import holds_checkpoint
from ffengine.parsers.errors import FFEngineError

BATCH_ATOMS = 400  # unless the settings say otherwise
TRAINING_TOLERANCE = 1e-3  # of the lattice sums during updates; the reported errors use converged ones
MONITORED_FRAMES = 1000  # evaluated after each step
FRAMES_PER_STEP = 5000  # at most
CALIBRATION_ATOMS = 2000  # a new model standardises its decay rates on the first batch that it sees


def fit_property(
    model: Any,
    data: Any,
    config: FitConfig,
    *,
    validation: Any = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> PropertyResult:
    """``ffengine.fit`` for a model that predicts a property: Adam on the mean absolute error of ``config.target``."""
    folder = None if out is None else Path(out)
    resume = folder is not None and not overwrite and holds_checkpoint(folder)

    def say(*lines: str) -> None:
        if progress:
            print(*lines, sep="\n", file=sys.stderr, flush=True)

    with torch.inference_mode(False), torch.enable_grad():
        study: Any = PropertyStudy(model, config, data, validation)
        say(f"Read {study.summary}", *study.remarks)
        selection: Any = AllWeights(study.start)
        before, optimizer = study.errors(study.start), PropertyAdam(study)
        training = Training(optimizer, study.config, folder, fingerprint(study, optimizer), resume)
        say(f"{len(selection)} free parameters" + f"; resuming after step {training.n_steps}" * resume)
        optimizer.history = history = training.history
        reason = training.run(lambda: say(f"step {training.n_steps:4d} {history[-1].seconds:7.1f} s  {study.latest}"))
        selection.assign(fitted := copy.deepcopy(study.start), optimizer.x)
        result = PropertyResult(fitted, study, selection, optimizer, history, reason, before, study.errors(fitted))
    say(f"Stopped after {training.n_steps} steps: {reason}")
    fitted.provenance = result.provenance()
    result.model = fitted.to(model.dtype).settled()
    if folder is not None:
        result.save(folder)
    return result


class PropertyStudy:
    """``dataset`` holds the training frames first, then the validation frames."""

    def __init__(self, model: Any, config: FitConfig, data: Any, validation: Any):
        _check_settings(model, config)
        self.config = config.model_copy(update={"optimizer": "adam"})
        if not model.elements:
            model = model.rebuilt(**{"seed": model.seed + config.seed, **config.neural.architecture})
        named = model.config.targets != type(model.config).model_fields["targets"].default
        targets = config.target.split(",") if config.target else model.config.targets if named else None
        training, unlabelled = read_property(data, targets)
        if validation is None:
            training, aside = split(training, config.validation_fraction, config.seed)
        else:
            aside, more = read_property(validation, targets)
            unlabelled += more
        self.dataset, self.structures, self.latest = training + aside, training.structures, ""
        self._values = np.array([[x.item() for x in frame.labels.values()] for frame in self.dataset])
        self.start = self._started(model, list(training[0].labels), self._values[: len(training)])
        parts = {"training": np.arange(len(training)), "validation": np.arange(len(training), len(self.dataset))}
        self._parts = {part: frames for part, frames in parts.items() if len(frames)}
        self._sizes = np.array([len(atoms) for atoms in self.structures])
        self._trial = self.working_copy(self.start, TRAINING_TOLERANCE)
        self.summary = f"{self.dataset}\nTraining on {len(training)} frames, validating on {len(aside)}"
        self.origin = f"{', '.join(self.start.config.targets)} of {len(training)} frames"
        self.remarks = [f"{unlabelled} frames lack the target, and are left out."] * bool(unlabelled)
        self.extra_files: dict[str, str] = {}

    def _started(self, model: Any, targets: list[str], values: np.ndarray) -> Any:
        """The model to start from. Unless it is trained on these very targets, it takes their mean and spread."""
        is_same = model.is_trained and model.config.targets == targets
        if model.elements and len(targets) != len(model.config.targets):
            raise FFEngineError(f"this network has {len(model.config.targets)} outputs; name that many targets")
        start = copy.deepcopy(model).double().requires_grad_(False)
        start.config = start.config.model_copy(update={"targets": targets})
        start, sample = start.prepared(self.structures), self.dataset.frames[: len(values)]
        sample = sample[:: 1 + sum(map(len, self.structures)) // CALIBRATION_ATOMS]
        start.predict(Batch.from_atoms([x.atoms for x in sample], [x.name for x in sample], start.device))
        if not is_same:
            start.target_mean.copy_(torch.from_numpy(values.mean(axis=0)))
            start.target_std.copy_(torch.from_numpy(np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)))
        return start

    def working_copy(self, model: Any, tolerance: float | None) -> Any:
        model = copy.deepcopy(model).to(getattr(torch, self.config.neural.precision))
        model.tolerance = tolerance
        return model

    def errors(self, model: Any) -> dict[str, PropertyErrors]:
        model = self.working_copy(model, None)
        return {part: PropertyErrors.of(model, self.dataset, frames) for part, frames in self._parts.items()}

    def loss(self, x: np.ndarray) -> float:
        """On the validation frames, or an even sample of them."""
        AllWeights(self._trial).assign(self._trial, x)
        part, frames = list(self._parts.items())[-1]
        errors = PropertyErrors.of(self._trial, self.dataset, frames[:: -(-len(frames) // MONITORED_FRAMES)])
        self.latest = f"{part}: {errors.describe()}"
        return float(errors.loss_by_frame().sum())

    def mini_batches(self, rng: np.random.Generator) -> list[np.ndarray]:
        """One pass over the training frames; more for a small set, and less for a large one."""
        options, total = self.config.neural, self._sizes.sum()
        size = min(options.batch_atoms if "batch_atoms" in options.model_fields_set else BATCH_ATOMS, total)
        passes = [rng.permutation(len(self._sizes))[:FRAMES_PER_STEP] for _ in range(-(-LEAST_UPDATES * size // total))]
        order = np.concatenate(passes)
        return [order[part] for part in chunks(self._sizes[order].tolist(), size)]

    def batch_loss(self, model: Any, frames: np.ndarray) -> Tensor:
        part = Dataset(self.dataset[index] for index in frames)
        output = model.predict(Batch.from_atoms(part.structures, [frame.name for frame in part], model.device))
        errors = (output - to_tensor(self._values[frames], output)).abs() / model.target_std
        return errors.mean(1) @ errors.new_tensor([frame.weight for frame in part])

    def digest(self) -> str:
        return f"{self.dataset.digest()} {len(self.structures)} {self.start.config.model_dump_json()}"


def _check_settings(model: Any, config: FitConfig) -> None:
    other_optimizer = config.optimizer != "adam" and "optimizer" in config.model_fields_set
    if config.free or config.fixed or config.starts > 1 or other_optimizer:
        raise FFEngineError("a network trains all its weights with adam; leave out optimizer, starts, free and fixed")
    if config.offsets or config.weights.model_fields_set or config.data.model_dump() != DataOptions().model_dump():
        raise FFEngineError("a property is learnt as given, from structures in Å; leave out offsets, weights and units")
    if config.neural.architecture and model.elements:
        raise FFEngineError("this network already has its architecture; leave out neural.architecture")


class PropertyAdam(NeuralAdam):
    """The rate falls to zero towards a step limit as it does towards a time limit."""

    history: list[Any]

    def __init__(self, study: Any):
        super().__init__(study)
        self._model.tolerance = TRAINING_TOLERANCE

    def _time_left(self) -> float:
        limit = self._study.config.max_steps
        return min(super()._time_left(), 1 - (len(self.history) - 0.5) / limit if limit else 1.0)

    def _gradient(self, chunk: Any) -> Tensor:
        loss = self._study.batch_loss(self._model, chunk)  # type: ignore[attr-defined]
        gradient = torch.cat([x.flatten() for x in torch.autograd.grad(loss, self._parameters, materialize_grads=True)])
        if not gradient.sum().isfinite():
            raise FFEngineError(f"{self._study.dataset[chunk[0]].name} or its batch: the loss's gradient is not finite")
        return gradient


class PropertyResult(NeuralResult):
    @property
    def metrics(self) -> dict[str, Any]:
        return super().metrics | {"offsets": {}, "targets": self.model.config.targets}

    def error_table(self) -> list[tuple[str, str, float, float]]:
        return [
            (f"{target} {kind.upper()}", part, getattr(self.before[part], kind)()[target], getattr(x, kind)()[target])
            for target in self.model.config.targets
            for kind in ("mae", "rmse")
            for part, x in self.after.items()
        ]

    def __str__(self) -> str:
        rows, width = self.error_table(), max(map(len, self.model.config.targets)) + 7
        lines = [f"{quantity:<{width}}{part:<12}{a:>12.4f}{b:>12.4f}" for quantity, part, a, b in rows]
        return "\n".join([f"{'before':>{width + 24}}{'after':>12}", *lines])
