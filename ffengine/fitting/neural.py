"""Fitting a neural potential: where its study and its result differ from a force field's."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ffengine.core.potential import Potential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset
from ffengine.fitting.health import Check
from ffengine.fitting.result import Change, FitResult
from ffengine.fitting.scoring import Errors
from ffengine.fitting.study import Study
from ffengine.fitting.targets import Chunk, Chunks
from ffengine.parsers.errors import FFEngineError
from xnn_ml.potential import NeuralPotential

MONITORED_ATOMS = 3000  # of the validation frames, evaluated after each round
LEAST_UPDATES = 20  # in a round


class AllWeights:
    """The selection of a network: every weight, as one vector."""

    def __init__(self, model: NeuralPotential):
        self._size = sum(parameter.numel() for parameter in model.parameters())

    def __len__(self) -> int:
        return self._size

    def assign(self, model: NeuralPotential, x: np.ndarray) -> None:
        parameters = list(model.parameters())
        for parameter, values in zip(
            parameters, torch.from_numpy(x).split([p.numel() for p in parameters]), strict=True
        ):
            parameter.copy_(values.view_as(parameter))


class NeuralResult(FitResult):
    model: Any

    @property
    def name(self) -> str:
        return type(self.model).__name__

    @cached_property
    def health(self) -> list[Check]:
        return []

    @cached_property
    def changes(self) -> list[Change]:
        return []

    def _save_model(self, folder: Path) -> None:
        self.model.save(folder / "fitted.safetensors")


class NeuralStudy(Study):
    cheap_errors = False
    start: Any

    def __init__(
        self, model: Any, config: FitConfig, training: Dataset, validation: Dataset, beneath: Potential | None = None
    ):
        other_optimizer = config.optimizer != "adam" and "optimizer" in config.model_fields_set
        if config.free or config.fixed or config.starts > 1 or other_optimizer:
            raise FFEngineError(
                "a network trains all its weights with adam; leave out optimizer, starts, free and fixed"
            )
        if config.neural.architecture and model.elements:
            raise FFEngineError("this network already has its architecture; leave out neural.architecture")
        if not model.elements:
            model = model.rebuilt(**{"seed": model.seed + config.seed, **config.neural.architecture})
        if model.energy_weight is not None and "energy" not in (given := config.weights.model_fields_set):
            weights = config.weights.model_construct(given, **dict(config.weights) | {"energy": model.energy_weight})
            config = config.model_copy(update={"weights": weights})
        super().__init__(model, config.model_copy(update={"optimizer": "adam"}), training, validation, beneath)
        self._part, order = list(self.orders.items())[-1]
        order = self._rng.permutation(order)
        sizes = self.dataset.sizes[order]
        monitored = order[np.cumsum(sizes) - sizes < MONITORED_ATOMS]
        self._monitored = Chunks(self.dataset, monitored, self.config.weights, model)
        self._round = max(4 * len(monitored), int(LEAST_UPDATES * max(1, config.neural.batch_atoms / sizes.mean())))
        self._trial = copy.deepcopy(self.start).to(getattr(torch, config.neural.precision))

    def check(self, errors: Errors) -> None:
        """Random weights say nothing about the data's units or offsets."""
        if self.start.is_trained:
            super().check(errors)

    def problem(self) -> tuple[Any, Any]:
        return AllWeights(self.start), self

    def loss(self, x: np.ndarray) -> float:
        """On some of the validation frames, without what other offsets would remove."""
        AllWeights(self._trial).assign(self._trial, x)
        errors = Errors.of(self._trial, self._monitored)
        errors.shift(self.baseline, errors.best_shifts(self.baseline))
        self.latest = f"  {self._part}: {errors.describe()}"
        return float(errors.loss_by_frame().sum())

    def mini_batches(self, rng: np.random.Generator) -> Iterator[Iterator[Chunk]]:
        """Enough training frames that the validation after them costs little."""
        order = np.concatenate([rng.permutation(self.n_training) for _ in range(-(-self._round // self.n_training))])
        size = self.config.neural.batch_atoms
        chunks = Chunks(self.dataset, order[: self._round], self.config.weights, self.start, size, keep=False)
        return map(chunks.share_of, chunks.parts)
