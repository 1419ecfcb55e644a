"""A model's errors on a data set."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array
from ffengine.core.derivatives import predict
from ffengine.core.potential import Potential, check_finite
from ffengine.fitting import ranks
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.config import FitConfig, Weights
from ffengine.fitting.dataset import Dataset, read_dataset
from ffengine.fitting.residuals import Compared, Residuals, Sums
from ffengine.fitting.targets import TARGETS, Chunk, Chunks
from ffengine.fitting.trainset.data import as_trainset, is_trainset
from ffengine.fitting.trainset.problem import Evaluator
from ffengine.fitting.trainset.study import TrainsetErrors, prepared
from ffengine.parsers.errors import FFEngineError, FFEngineWarning

SAMPLED_ATOMS = 30_000
CHARGE_LABELS = ("charges", "dipole")


@dataclass
class Errors(Residuals):
    """Its items are the frames of a data set. Of a large set's per-atom labels, ``labels`` holds an even sample."""

    dataset: Dataset
    per_atom: dict[str, Sums]  # over all the values

    @classmethod
    def of(cls, model: Potential, chunks: Chunks) -> Errors:
        stride = 1 + 3 * (chunks.dataset.sizes[chunks.order].sum() // (3 * SAMPLED_ATOMS))  # takes x, y and z in turn
        found = ranks.joined(lambda: [each for chunk in chunks for each in _compare(model, chunk, stride)])
        labels, per_atom = {}, {}
        for name, target in TARGETS.items():
            if parts := [(compared, sums) for label, compared, sums in found if label == name]:
                labels[name] = Compared(*map(np.concatenate, zip(*(x for x, _ in parts), strict=True)))
                if target.per_atom:
                    per_atom[name] = Sums(*map(np.concatenate, zip(*(x for _, x in parts), strict=True)))
        return cls(chunks.order, labels, chunks.dataset, per_atom)

    def sums(self) -> dict[str, Sums]:
        return {label: self.per_atom.get(label) or Sums.of(compared) for label, compared in self.labels.items()}

    def best_shifts(self, baseline: Baseline) -> np.ndarray:
        if "energy" not in self.labels:
            return np.zeros(baseline.basis.shape[1])
        _, error, weight, frame = self.labels["energy"]
        return baseline.solve(baseline.design(frame, weight), weight * error)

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
        energy = self.labels["energy"]
        formulas = [self.dataset.outlines[frame].formula for frame in energy.frame]
        lowest: dict[bytes, float] = {}
        for formula, reference in zip(formulas, energy.reference, strict=True):
            lowest[formula] = min(lowest.get(formula, np.inf), reference)
        return energy.reference - [lowest[formula] for formula in formulas], "energy above the lowest of its formula"

    def errors_per_atom(self) -> np.ndarray:
        energy = self.labels["energy"]
        return energy.error / self.dataset.sizes[energy.frame]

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


def predicts_charges(model: Potential, dataset: Dataset) -> bool:
    frame = dataset[int(dataset.sizes.argmin())]
    batch = Batch.from_atoms([frame.atoms], [frame.name], model.device)
    return predict(model, batch, derivatives=False).energy.charges is not None


def usable_weights(model: Potential, dataset: Dataset, weights: Weights) -> tuple[Weights, list[str]]:
    """Programs print charges and dipoles unasked. A model without them ignores those that were given no weight."""
    unasked = sorted(dataset.labels & set(CHARGE_LABELS) - weights.model_fields_set)
    if not unasked or predicts_charges(model, dataset):
        return weights, []
    remark = f"{type(model).__name__} predicts no charges, so the data's {' and '.join(unasked)} are left out."
    return weights.model_copy(update=dict.fromkeys(unasked, 0.0)), [remark]


def _compare(model: Potential, chunk: Chunk, stride: int) -> Iterator[tuple[str, Compared, Sums]]:
    prediction = predict(model, chunk.batch, derivatives=chunk.needs_derivatives)
    with torch.no_grad():
        check_finite(chunk.batch, prediction.energy.per_atom_terms(chunk.batch), prediction.forces)
        errors = chunk.errors(prediction)
    for name, ref in chunk.references.items():
        columns = (to_array(ref.values), to_array(errors[name]), to_array(ref.weights), ref.frame)
        compared, step = (
            Compared(*(column[ref.labelled] for column in columns)),
            stride if TARGETS[name].per_atom else 1,
        )
        yield name, Compared(*(column[::step].copy() for column in compared)), Sums.of(compared)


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
    with torch.inference_mode(False):
        weights = usable_weights(model, dataset, config.weights)[0]
        errors = Errors.of(model, Chunks(dataset, np.arange(len(dataset)), weights, model, keep=False))
    if not errors.labels:
        raise FFEngineError(
            f"none of the data's labels ({', '.join(sorted(dataset.labels))}) can be scored with a weight"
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
