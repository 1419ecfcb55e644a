"""The fit of a network that predicts a property of whole structures, such as Crystalformer."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import numpy as np
import torch

from ffengine.core.batch import Batch
from ffengine.core.potential import Potential
from ffengine.fitting.config import DataOptions, FitConfig
from ffengine.fitting.data import scalars
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.data.references import Data, References
from ffengine.fitting.optimize.network_adam import NetworkAdam
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.parameters.selection import Place
from ffengine.fitting.parameters.weights import Weights
from ffengine.fitting.strategies.network_setup import learning_rates, new_network
from ffengine.fitting.strategies.setup import MakeAnchor, Setup
from ffengine.fitting.targets.objective import Objective
from ffengine.fitting.targets.residuals import Residuals
from ffengine.fitting.targets.scalars import ScalarTarget
from ffengine.parsers.errors import FFEngineError
from xnn_ml.models.crystalformer import Crystalformer

BATCH_ATOMS = 400  # unless the settings say otherwise
TRAINING_TOLERANCE = 1e-3  # of the lattice sums during updates; the reported errors use converged ones
MONITORED_FRAMES = 1000  # evaluated after each step
CALIBRATION_ATOMS = 2000  # a new model standardises its decay rates on the first batch that it sees


def read_scalars(model: Potential, data: Data, validation: Data | None, config: FitConfig) -> FitData:
    """The frames that have ``config.target``, or the model's own targets."""
    if config.offsets or config.weights.model_fields_set or config.data.model_dump() != DataOptions().model_dump():
        raise FFEngineError("a property is learnt as given, from structures in Å; leave out offsets, weights and units")
    network = new_network(model, config)
    assert isinstance(network, Crystalformer)
    targets = config.target.split(",") if config.target else None
    if not targets and network.config.targets != type(network.config).model_fields["targets"].default:
        targets = network.config.targets
    training, unlabelled = scalars.read_property(data, targets)
    if validation is None:
        training, aside = scalars.split(training, config.validation_fraction, config.seed)
    else:
        aside, more = scalars.read_property(validation, targets)
        unlabelled += more
    remarks = [f"{unlabelled} frames lack the target, and are left out."] if unlabelled else []
    return FitData(References(training), References(aside), remarks, as_read=training + aside)


class ScalarSetup(Setup):
    start: Crystalformer

    def __init__(self, model: Potential, config: FitConfig, data: FitData, beneath: Potential | None = None):
        self.data, self.config = data, config.model_copy(update={"optimizer": "adam"})
        self.remarks, self.extra_files = [], {}
        self.start = _started(new_network(model, config), data)
        n_training, trial = len(data.training.frames), self._working_copy(self.start, TRAINING_TOLERANCE)
        parts = {"training": np.arange(n_training), "validation": np.arange(n_training, len(data.frames))}
        parts = {part: frames for part, frames in parts.items() if len(frames)}
        self.targets = {part: ScalarTarget(trial, data.frames, frames) for part, frames in parts.items()}
        part, frames = list(parts.items())[-1]
        self._sample = (
            f"{part} sample",
            ScalarTarget(trial, data.frames, frames[:: -(-len(frames) // MONITORED_FRAMES)]),
        )

    def errors(self, model: Potential) -> dict[str, Residuals]:
        model = self._working_copy(model, None)
        return {name: target.errors(model) for name, target in self.targets.items()}

    def parameters(self, as_format_1: bool = False) -> Parameters:
        return Weights(self.start)

    def optimizer(self, make_anchor: MakeAnchor | None, moved: Mapping[Place, float]) -> Optimizer:
        """The rate falls to zero towards a step limit as it does towards a time limit."""
        config, parameters = self.config, Weights(self.start)
        return NetworkAdam(
            Objective(parameters, [self.targets["training"]]),
            Objective(parameters, [self._sample[1]]),
            self._working_copy(self.start, TRAINING_TOLERANCE),
            learning_rates(self.start, parameters.shapes, config),
            config.neural.batch_atoms if "batch_atoms" in config.neural.model_fields_set else BATCH_ATOMS,
            config.max_time,
            config.max_steps,
        )

    def watched(self, model: Potential) -> dict[str, Residuals]:
        name, target = self._sample
        return {name: target.errors(self._working_copy(model, TRAINING_TOLERANCE))}

    def check_start(self, errors: Residuals) -> None:
        pass

    def _working_copy(self, model: Potential, tolerance: float | None) -> Crystalformer:
        assert isinstance(model, Crystalformer)
        model = copy.deepcopy(model).to(getattr(torch, self.config.neural.precision))
        model.tolerance = tolerance
        return model


def _started(model: Potential, data: FitData) -> Crystalformer:
    """The model to start from. Unless it is trained on these very targets, it takes their mean and spread."""
    assert isinstance(model, Crystalformer)
    frames = data.training.frames
    targets, values = list(frames[0].labels), np.array([[x.item() for x in frame.labels.values()] for frame in frames])
    is_same = model.is_trained and model.config.targets == targets
    if model.elements and len(targets) != len(model.config.targets):
        raise FFEngineError(f"this network has {len(model.config.targets)} outputs; name that many targets")
    start = copy.deepcopy(model).double().requires_grad_(False)
    start.config = start.config.model_copy(update={"targets": targets})
    start = start.prepared(frames.structures)
    sample = frames.frames[:: 1 + frames.sizes.sum() // CALIBRATION_ATOMS]
    start.predict(Batch.from_atoms([x.atoms for x in sample], [x.name for x in sample], start.device))
    if not is_same:
        start.target_mean.copy_(torch.from_numpy(values.mean(axis=0)))
        start.target_std.copy_(torch.from_numpy(np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)))
    return start
