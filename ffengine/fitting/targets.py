"""What a fit compares with reference values, and the batches it does so on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch, chunks
from ffengine.core.derivatives import Prediction
from ffengine.fitting.config import Weights
from ffengine.fitting.dataset import Dataset, Frame
from ffengine.parsers.errors import FFEngineError

ATOMS_PER_CHUNK = 2400  # bounds memory, and is the mini-batch of Adam
PERIODIC_COST = 3  # an atom in a solid or liquid counts as this many, for its many neighbours


@dataclass(frozen=True)
class Target:
    """A quantity of a prediction, [atoms, k] or [structures, k], that a label of the same name is the reference of."""

    unit: str
    observe: Callable[[Prediction], Tensor]
    per_atom: bool = False
    needs_derivatives: bool = False


def _present(value: Tensor | None, what: str) -> Tensor:
    if value is None:
        raise FFEngineError(f"this model predicts no {what}; set that label's weight to 0")
    return value


def _stress(prediction: Prediction) -> Tensor:
    """Structures without a volume carry no stress label, so any finite value will do for them."""
    return prediction.strain_gradient() / torch.linalg.det(prediction.batch.cells).abs().clamp(min=1e-9)[:, None]


TARGETS = {
    "energy": Target("eV", lambda p: p.energy.per_structure(p.batch)[:, None]),
    "forces": Target("eV/Å", lambda p: _present(p.forces, "forces"), per_atom=True, needs_derivatives=True),
    "stress": Target("eV/Å³", _stress, needs_derivatives=True),
    "charges": Target("e", lambda p: _present(p.energy.charges, "charges")[:, None], per_atom=True),
    "dipole": Target("e Å", lambda p: _present(p.energy.dipole(p.batch), "charges")),
}


@dataclass(frozen=True)
class Reference:
    """One label over a chunk, flattened. The loss is Σ (weight × error)²; missing values have no weight."""

    values: Tensor
    weights: Tensor
    frame: np.ndarray  # the place in the data set of each value's frame
    labelled: np.ndarray


@dataclass(frozen=True)
class Chunk:
    batch: Batch
    frames: np.ndarray  # places in the data set
    references: dict[str, Reference]

    @property
    def needs_derivatives(self) -> bool:
        return any(TARGETS[name].needs_derivatives for name in self.references)

    def errors(self, prediction: Prediction) -> dict[str, Tensor]:
        return {name: TARGETS[name].observe(prediction).flatten() - ref.values for name, ref in self.references.items()}


def make_chunks(
    dataset: Dataset, order: np.ndarray, weights: Weights, device: torch.device, size: float | None = None
) -> list[Chunk]:
    """The frames at ``order`` as batches, weighted so that each label's part of the loss is a mean over them."""
    frames = [dataset.frames[index] for index in order]
    counts: Counter[str] = Counter()
    for frame in frames:
        counts.update({name: values.size * frame.weight for name, values in frame.labels.items()})
    factors = {
        name: getattr(weights, name) / count for name, count in counts.items() if count and getattr(weights, name)
    }
    costs = [len(frame.atoms) * (PERIODIC_COST if frame.atoms.pbc.any() else 1) for frame in frames]
    size = size or ATOMS_PER_CHUNK
    even_size = sum(costs) / np.ceil(sum(costs) / size) + max(costs) - 1
    return [_chunk(frames[part], order[part], factors, device) for part in chunks(costs, even_size)]


def _chunk(frames: list[Frame], places: np.ndarray, factors: dict[str, float], device: torch.device) -> Chunk:
    batch = Batch.from_atoms([frame.atoms for frame in frames], [frame.name for frame in frames], device)
    sizes, references = np.diff(batch.starts), {}
    for name, target in TARGETS.items():
        labelled = np.array([name in frame.labels for frame in frames])
        if name not in factors or not labelled.any():
            continue
        width = frames[labelled.argmax()].labels[name].shape[1]
        counts = (sizes if target.per_atom else np.ones_like(sizes)) * width
        values = [frame.labels.get(name, np.zeros(count)).ravel() for frame, count in zip(frames, counts, strict=True)]
        squared = factors[name] * labelled * np.array([frame.weight for frame in frames])
        weights = np.sqrt(squared / sizes if name == "energy" else squared).repeat(counts)
        tensors = (torch.as_tensor(array, device=device) for array in (np.concatenate(values), weights))
        references[name] = Reference(next(tensors), next(tensors), places.repeat(counts), labelled.repeat(counts))
    return Chunk(batch, places, references)
