"""A model's errors on a data set."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers

from ffengine.core.compiled import to_array
from ffengine.core.derivatives import predict
from ffengine.core.potential import Potential, check_finite
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, read_dataset
from ffengine.fitting.residuals import Compared, Residuals
from ffengine.fitting.targets import ATOMS_PER_CHUNK, TARGETS, Chunk, make_chunks
from ffengine.fitting.trainset.data import as_trainset, is_trainset
from ffengine.fitting.trainset.problem import Evaluator
from ffengine.fitting.trainset.study import TrainsetErrors, prepared
from ffengine.parsers.errors import FFEngineWarning


@dataclass
class Errors(Residuals):
    """Its items are the frames of a data set."""

    dataset: Dataset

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
        return cls(np.concatenate([chunk.frames for chunk in chunks]), labels, dataset)

    def best_shifts(self, baseline: Baseline) -> np.ndarray:
        if "energy" not in self.labels:
            return np.zeros(baseline.basis.shape[1])
        _, error, weight, frame = self.labels["energy"]
        return baseline.solve(frame, weight, weight * error)

    def shift(self, baseline: Baseline, unknowns: np.ndarray) -> None:
        if "energy" in self.labels:
            energy = self.labels["energy"]
            self.labels["energy"] = energy._replace(error=energy.error - baseline.basis[energy.frame] @ unknowns)

    def unit(self, label: str) -> str:
        return TARGETS[label].unit

    def identify(self, item: int) -> tuple[str, str]:
        return self.dataset[item].name, self.dataset[item].atoms.get_chemical_formula()

    def for_plot(self, label: str) -> tuple[np.ndarray, str]:
        if label != "energy":
            return super().for_plot(label)
        formulas = [np.sort(frame.atoms.numbers).tobytes() for frame in self.dataset]
        lowest: dict[bytes, float] = {}
        for formula, frame in zip(formulas, self.dataset, strict=True):
            if "energy" in frame.labels:
                lowest[formula] = min(lowest.get(formula, np.inf), frame.labels["energy"].item())
        energy = self.labels["energy"]
        return energy.reference - [lowest[formulas[i]] for i in energy.frame], "energy above the lowest of its formula"

    def errors_per_atom(self) -> np.ndarray:
        energy = self.labels["energy"]
        return energy.error / [len(self.dataset[frame].atoms) for frame in energy.frame]

    def metrics(self) -> dict[str, float]:
        if "energy" not in self.labels:
            return super().metrics()
        return super().metrics() | {"energy_rmse_per_atom": float(np.sqrt(np.mean(self.errors_per_atom() ** 2)))}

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
    model: Potential, data: Any, config: FitConfig | None = None, *, refit_offsets: bool = False
) -> dict[str, Any]:
    """The loss, and the RMSE and MAE of each label, such as ``energy_rmse`` and ``force_rmse``.

    Energies are compared using the model's offsets. Those it lacks, or all with ``refit_offsets``, are fitted to this
    data first, and listed under ``fitted_offsets``. A ``trainset.in`` gives its own loss, and ``unconverged``.
    """
    if is_trainset(data):
        return _score_trainset(model, data)
    config = config or FitConfig()
    dataset = read_dataset(data, **config.data.model_dump())
    held = [symbol for symbol in dataset.elements if model.offsets[atomic_numbers[symbol]] and not refit_offsets]
    size = min(ATOMS_PER_CHUNK, model.atoms_per_batch)
    with torch.inference_mode(False):
        errors = Errors.of(
            model, dataset, make_chunks(dataset, np.arange(len(dataset)), config.weights, model.device, size)
        )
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


def _score_trainset(model: Any, data: Any) -> dict[str, Any]:
    trainset = as_trainset(data)
    with torch.inference_mode(False), torch.enable_grad():
        errors = TrainsetErrors.of(prepared(model, trainset), Evaluator(trainset))
    counts = {"lines": len(trainset.lines), "lines_left_out": len(trainset.left_out)}
    return counts | errors.metrics() | {"unconverged": errors.unconverged}
