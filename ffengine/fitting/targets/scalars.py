"""A property of whole structures as a target, such as a band gap, for a network that predicts it directly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from ffengine.core.batch import Batch, chunks
from ffengine.core.compiled import to_tensor
from ffengine.core.potential import Potential
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.targets.frames import LEAST_UPDATES
from ffengine.fitting.targets.residuals import Compared, Residuals
from ffengine.fitting.targets.target import MiniBatch, Target
from xnn_ml.models.crystalformer import Crystalformer

FRAMES_PER_STEP = 5000  # at most


class ScalarTarget(Target):
    """The weighted mean absolute error, in units of each output's spread."""

    def __init__(self, model: Crystalformer, dataset: Dataset, frames: np.ndarray):
        """``model`` is a copy to work on."""
        self._model, self._dataset, self._frames = model, dataset, frames
        self.n_residuals = len(frames)

    def errors(self, model: Potential) -> ScalarErrors:
        return ScalarErrors.of(model, self._dataset, self._frames)

    def loss(self, parameters: Parameters, x: np.ndarray) -> float:
        parameters.assign(self._model, x)
        return float(self.errors(self._model).loss_by_frame().sum())

    def mini_batches(
        self, parameters: Parameters, x: np.ndarray, n_atoms: int, rng: np.random.Generator
    ) -> Iterator[MiniBatch]:
        """One pass over the frames; more for a small set, and less for a large one."""
        sizes = self._dataset.sizes
        total = sizes[self._frames].sum()
        n_atoms = min(n_atoms, total)
        passes = [rng.permutation(self._frames)[:FRAMES_PER_STEP] for _ in range(-(-LEAST_UPDATES * n_atoms // total))]
        order = np.concatenate(passes)
        return (partial(self._batch, order[part]) for part in chunks(sizes[order].tolist(), n_atoms))

    def _batch(self, places: np.ndarray, model: Potential) -> Iterator[tuple[str, Tensor]]:
        assert isinstance(model, Crystalformer)
        frames = self._dataset.take(places)
        output = model.predict(Batch.from_atoms([x.atoms for x in frames], [x.name for x in frames], model.device))
        references = np.array([[values.item() for values in frame.labels.values()] for frame in frames])
        errors = (output - to_tensor(references, output)).abs() / model.target_std
        yield f"{frames[0].name} or its batch", errors.mean(1) @ errors.new_tensor([frame.weight for frame in frames])


@dataclass
class ScalarErrors(Residuals):
    """The loss is the weighted mean absolute error, in units of each target's spread."""

    dataset: Dataset

    @classmethod
    def of(cls, model: Potential, dataset: Dataset, frames: np.ndarray) -> ScalarErrors:
        assert isinstance(model, Crystalformer)
        part, labels = dataset[frames], {}
        output = model.predict_frames(part.structures, [frame.name for frame in part]).double().numpy(force=True)
        weights = np.array([frame.weight for frame in part])
        weights /= (weights.sum() or 1.0) * output.shape[1]
        for key, predicted, spread in zip(model.config.targets, output.T, model.target_std.tolist(), strict=True):
            reference = np.array([frame.labels[key].item() for frame in part])
            labels[key] = Compared(reference, predicted - reference, weights / spread, frames)
        return cls(frames, labels, dataset)

    def unit(self, label: str) -> str:
        return "as given"

    def identify(self, item: int) -> tuple[str, str]:
        return self.dataset[item].name, self.dataset[item].atoms.get_chemical_formula()

    def mae(self) -> dict[str, float]:
        return {label: float(np.abs(compared.error).mean()) for label, compared in self.labels.items()}

    def describe(self) -> str:
        return ", ".join(f"{label} MAE {value:.4g}" for label, value in self.mae().items())

    def table(self) -> dict[str, float]:
        kinds = {"MAE": self.mae(), "RMSE": self.rmse()}
        return {f"{label} {kind}": values[label] for label in self.labels for kind, values in kinds.items()}

    def loss_by_frame(self) -> np.ndarray:
        size = self.frames.max() + 1
        return sum(
            (np.bincount(x.frame, x.weight * np.abs(x.error), size) for x in self.labels.values()), np.zeros(size)
        )

    def metrics(self) -> dict[str, float]:
        """``mae`` and ``rmse`` are means over the targets."""
        means = {"mae": self.mae(), "rmse": self.rmse()}
        return super().metrics() | {name: float(np.mean(list(values.values()))) for name, values in means.items()}
