"""A model's errors on a data set."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from ase.data import atomic_numbers

from ffengine.core.compiled import to_array
from ffengine.core.derivatives import predict
from ffengine.core.potential import Potential, check_finite
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, Source, read_dataset
from ffengine.fitting.targets import Chunk, make_chunks
from ffengine.parsers.errors import FFEngineWarning

_METRIC_NAMES = {"forces": "force", "charges": "charge"}


class Compared(NamedTuple):
    """The labelled values of one kind, flattened."""

    reference: np.ndarray
    error: np.ndarray  # model minus reference
    weight: np.ndarray
    frame: np.ndarray


@dataclass
class Errors:
    dataset: Dataset
    frames: np.ndarray  # the places in it that were compared
    labels: dict[str, Compared]

    @classmethod
    def of(cls, model: Potential, dataset: Dataset, chunks: Sequence[Chunk]) -> Errors:
        parts: dict[str, list[list[np.ndarray]]] = {}
        for chunk in chunks:
            prediction = predict(model, chunk.batch, derivatives=chunk.needs_derivatives)
            with torch.no_grad():
                check_finite(chunk.batch, prediction.energy.per_atom_terms(chunk.batch), prediction.forces)
                errors = chunk.errors(prediction)
            for name, ref in chunk.references.items():
                columns = (to_array(ref.values), to_array(errors[name]), to_array(ref.weights), ref.frame)
                parts.setdefault(name, []).append([column[ref.labelled] for column in columns])
        labels = {name: Compared(*map(np.concatenate, zip(*each, strict=True))) for name, each in parts.items()}
        return cls(dataset, np.concatenate([chunk.frames for chunk in chunks]), labels)

    def best_shifts(self, baseline: Baseline) -> np.ndarray:
        if "energy" not in self.labels:
            return np.zeros(baseline.basis.shape[1])
        _, error, weight, frame = self.labels["energy"]
        return baseline.solve(frame, weight, weight * error)

    def shift(self, baseline: Baseline, unknowns: np.ndarray) -> None:
        if "energy" in self.labels:
            energy = self.labels["energy"]
            self.labels["energy"] = energy._replace(error=energy.error - baseline.basis[energy.frame] @ unknowns)

    def loss_by_frame(self) -> np.ndarray:
        squares = (np.bincount(x.frame, (x.weight * x.error) ** 2, len(self.dataset)) for x in self.labels.values())
        return sum(squares, np.zeros(len(self.dataset)))

    def metrics(self) -> dict[str, float]:
        """In eV, Å and e; forces and stress by component."""
        metrics = {"loss": float(self.loss_by_frame().sum())}
        for label, compared in self.labels.items():
            name = _METRIC_NAMES.get(label, label)
            metrics[f"{name}_rmse"] = float(np.sqrt(np.mean(compared.error**2)))
            metrics[f"{name}_mae"] = float(np.mean(np.abs(compared.error)))
            if label == "energy":
                sizes = np.array([len(frame.atoms) for frame in self.dataset])[compared.frame]
                metrics["energy_rmse_per_atom"] = float(np.sqrt(np.mean((compared.error / sizes) ** 2)))
        return metrics

    def warn_of_wrong_units(self) -> None:
        """Even a poor model's forces point the right way, and are of about the right size."""
        if "forces" not in self.labels:
            return
        reference, error = self.labels["forces"][:2]
        predicted = reference + error
        sizes = np.linalg.norm(reference), np.linalg.norm(predicted)
        if reference @ predicted < -0.3 * sizes[0] * sizes[1]:
            doubt = "point against the model's. If they are gradients, name their key 'gradient' or change their sign"
        elif reference @ predicted > 0.3 * sizes[0] * sizes[1] and not 1 / 15 < sizes[0] / sizes[1] < 8:
            doubt = f"are {sizes[0] / sizes[1]:.2g} times the model's. If they are not in eV/Å, set forces_unit"
        else:
            return
        warnings.warn(f"The reference forces {doubt}.", FFEngineWarning, stacklevel=3)


def score(
    model: Potential, data: Source | Dataset, config: FitConfig | None = None, *, refit_offsets: bool = False
) -> dict[str, Any]:
    """The loss, and the RMSE and MAE of each label, such as ``energy_rmse`` and ``force_rmse``.

    Energies are compared using the model's offsets. Those it lacks, or all with ``refit_offsets``, are fitted to this
    data first, and listed under ``fitted_offsets``.
    """
    config = config or FitConfig()
    dataset = read_dataset(data, **config.data.model_dump())
    held = [symbol for symbol in dataset.elements if model.offsets[atomic_numbers[symbol]] and not refit_offsets]
    with torch.inference_mode(False):
        errors = Errors.of(model, dataset, make_chunks(dataset, np.arange(len(dataset)), config.weights, model.device))
    baseline = Baseline(model, dataset, held)
    shifts = errors.best_shifts(baseline)
    errors.shift(baseline, shifts)
    errors.warn_of_wrong_units()
    fitted = {
        symbol: float(model.offsets[atomic_numbers[symbol]] - shift)
        for symbol, shift in zip(baseline.elements, shifts, strict=False)
        if "energy" in errors.labels
    }
    return {"frames": len(dataset), **errors.metrics(), "fitted_offsets": fitted}
