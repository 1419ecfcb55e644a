"""A model's errors on labelled frames."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array
from ffengine.core.derivatives import predict
from ffengine.core.potential import Potential, check_finite
from ffengine.fitting.config import Weights
from ffengine.fitting.data.chunks import LABELS, Chunk, Chunks
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.evidence import grouped
from ffengine.fitting.targets.baseline import Baseline
from ffengine.fitting.targets.residuals import Compared, Line, Residuals, Sums
from ffengine.parsers.errors import FFEngineWarning
from ffengine.runs import ranks

SAMPLED_ATOMS = 30_000
CHARGE_LABELS = ("charges", "dipole")


@dataclass
class FrameErrors(Residuals):
    """Its items are the frames of a data set. Of a large set's per-atom labels, ``labels`` holds an even sample."""

    dataset: Dataset
    per_atom: dict[str, Sums]  # over all the values

    @classmethod
    def of(cls, model: Potential, chunks: Chunks) -> FrameErrors:
        stride = 1 + 3 * (chunks.dataset.sizes[chunks.order].sum() // (3 * SAMPLED_ATOMS))  # takes x, y and z in turn
        found = ranks.joined(lambda: [each for chunk in chunks for each in _compare(model, chunk, stride)])
        labels, per_atom = {}, {}
        for name, label in LABELS.items():
            if parts := [(compared, sums) for own, compared, sums in found if own == name]:
                labels[name] = Compared(*map(np.concatenate, zip(*(x for x, _ in parts), strict=True)))
                if label.per_atom:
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
        return LABELS[label].unit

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

    def by_config_type(self) -> dict[str, dict[str, float]]:
        frames = np.sort(self.frames)
        groups = grouped(frames, (self.dataset.outlines[frame].config_type or "none" for frame in frames))
        if len(groups) < 2:
            return {}
        return {
            str(name): {"frames": len(places), **self._of_frames(places).metrics()} for name, places in groups.items()
        }

    def lines(self) -> list[Line]:
        """A frame's energy is beside its reference; its other labels show the RMS error beside zero."""
        found = []
        for label, sums in self.sums().items():
            references = self.labels[label].reference if label == "energy" else np.zeros(len(sums.item))
            errors = self.labels[label].error if label == "energy" else np.sqrt(sums.squares / sums.n_values)
            kind = label
            if label == "energy":
                order = np.argsort(self.labels[label].frame)
                references, errors = references[order], errors[order]
            else:
                kind = f"{label} RMSE"
            tolerances = np.abs(errors) / np.sqrt(np.maximum(sums.loss, 1e-300))
            columns = (references + errors, references, tolerances, sums.loss)
            for frame, row in zip(sums.item, np.column_stack(columns).tolist(), strict=True):
                found.append((frame, Line(self.dataset[frame].name, kind, self.unit(label), *row)))
        return [line for _, line in sorted(found, key=lambda pair: pair[0])]

    def _of_frames(self, frames: np.ndarray) -> FrameErrors:
        labels, per_atom = {}, {}
        for label, sums in self.sums().items():
            if (own := np.isin(sums.item, frames)).any():
                compared = self.labels[label]
                labels[label] = Compared(*(column[np.isin(compared.frame, frames)] for column in compared))
                per_atom[label] = Sums(*(column[own] for column in sums))
        return FrameErrors(frames, labels, self.dataset, per_atom)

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


def with_best_offsets(model: Potential, errors: Mapping[str, FrameErrors], baseline: Baseline) -> None:
    """Set the model's offsets to those that suit the training frames best, and shift all the errors to match."""
    shifts = errors["training"].best_shifts(baseline)
    baseline.store(model, shifts)
    for each in errors.values():
        each.shift(baseline, shifts)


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
            stride if LABELS[name].per_atom else 1,
        )
        yield name, Compared(*(column[::step].copy() for column in compared)), Sums.of(compared)
