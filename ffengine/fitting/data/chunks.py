"""The labels that frames can have, and the batches on which a model is compared with them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch, chunks
from ffengine.core.derivatives import Prediction
from ffengine.core.potential import Potential
from ffengine.fitting.config import Weights
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.frames import Frame
from ffengine.parsers.errors import FFEngineError
from ffengine.runs import ranks

ATOMS_PER_CHUNK = 2400  # bounds memory, and is the mini-batch of Adam
KEPT_ATOMS = 200_000  # whose batches and neighbour lists stay in memory between steps
PINNED_WEIGHT = 1e7  # per eV²
PERIODIC_COST = 3  # an atom in a solid or liquid counts as this many, for its many neighbours


@dataclass(frozen=True)
class Label:
    """A quantity of a prediction, [atoms or structures, width], whose reference is the label of the same name."""

    unit: str
    width: int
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


LABELS = {
    "energy": Label("eV", 1, lambda p: p.energy.per_structure(p.batch)[:, None]),
    "forces": Label("eV/Å", 3, lambda p: _present(p.forces, "forces"), per_atom=True, needs_derivatives=True),
    "stress": Label("eV/Å³", 6, _stress, needs_derivatives=True),
    "charges": Label("e", 1, lambda p: _present(p.energy.charges, "charges")[:, None], per_atom=True),
    "dipole": Label("e Å", 3, lambda p: _present(p.energy.dipole(p.batch), "charges")),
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
        return any(LABELS[name].needs_derivatives for name in self.references)

    def errors(self, prediction: Prediction) -> dict[str, Tensor]:
        return {name: LABELS[name].observe(prediction).flatten() - ref.values for name, ref in self.references.items()}


class Chunks:
    """The frames at ``order`` as batches, weighted so that each label's part of the loss is a mean over them.

    Iterating gives this rank's share. A batch is made when it is needed, and at most ``KEPT_ATOMS`` are kept.
    """

    def __init__(
        self,
        dataset: Dataset,
        order: np.ndarray,
        weights: Weights,
        model: Potential,
        size: int | None = None,
        *,
        keep: bool = True,
        pinned: Collection[str] = (),
    ):
        """The lone atoms of the ``pinned`` elements get such a weight that they alone decide their offsets."""
        self._pinned, self._weights, self._model = pinned, weights, model
        self.dataset, self.order, self._device = dataset, order, model.device
        self._size = size or min(ATOMS_PER_CHUNK, model.atoms_per_batch)
        outlines = [dataset.outlines[place] for place in order]
        weighted: dict[str, float] = defaultdict(float)
        self.n_residuals = 0
        for outline, copies in Counter(outlines).items():
            for name in (name for name in outline.labels if getattr(weights, name)):
                count = copies * LABELS[name].width * (outline.n_atoms if LABELS[name].per_atom else 1)
                weighted[name] += count * outline.weight(name)
                self.n_residuals += count
        self._factors = {name: getattr(weights, name) / count for name, count in weighted.items() if count}
        self.labels = set(self._factors)
        self._costs = np.array([x.n_atoms * (PERIODIC_COST if x.periodic else 1) for x in outlines])
        self.all_kept = bool(self._costs.sum() <= KEPT_ATOMS)
        self.parts = self._pieces(0, len(order))  # mini-batches, the same for any number of ranks
        self._kept: dict[tuple[int, int], Chunk] = {}
        self._room = KEPT_ATOMS * keep

    def __iter__(self) -> Iterator[Chunk]:
        return self.share_of((0, len(self.order)))

    def reordered(self, order: np.ndarray, size: int) -> Chunks:
        """Other frames of the data set, in batches of this many atoms that are not kept."""
        return Chunks(self.dataset, order, self._weights, self._model, size, keep=False)

    def share_of(self, part: tuple[int, int]) -> Iterator[Chunk]:
        """This rank's batches of a run of the frames."""
        own = ranks.share(self._costs[slice(*part)])
        return (self.chunk(*piece) for piece in self._pieces(part[0] + own.start, part[0] + own.stop))

    def chunk(self, start: int, stop: int) -> Chunk:
        if (start, stop) in self._kept:
            return self._kept[start, stop]
        places = self.order[start:stop]
        chunk = _chunk(self.dataset.take(places), places, self._factors, self._pinned, self._device)
        if (cost := self._costs[start:stop].sum()) <= self._room:
            self._kept[start, stop], self._room = chunk, self._room - cost
        return chunk

    def _pieces(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Runs of about equal cost."""
        if not len(costs := self._costs[start:stop]):
            return []
        if costs.sum() < self._size + costs.max():
            return [(start, stop)]
        even_size = costs.sum() / np.ceil(costs.sum() / self._size) + costs.max() - 1
        return [(start + part.start, start + part.stop) for part in chunks(costs.tolist(), even_size)]


def _chunk(
    frames: list[Frame], places: np.ndarray, factors: dict[str, float], pinned: Collection[str], device: torch.device
) -> Chunk:
    batch = Batch.from_atoms([frame.atoms for frame in frames], [frame.name for frame in frames], device)
    sizes, references = np.diff(batch.starts), {}
    for name, label in LABELS.items():
        labelled = np.array([name in frame.outline.labels for frame in frames])
        if name not in factors or not labelled.any():
            continue
        counts = (sizes if label.per_atom else np.ones_like(sizes)) * label.width
        values = [frame.labels.get(name, np.zeros(count)).ravel() for frame, count in zip(frames, counts, strict=True)]
        squared = factors[name] * np.array([frame.outline.weight(name) for frame in frames])
        if name == "energy":
            is_pinned = [frame.outline.is_lone_atom and frame.atoms.symbols[0] in pinned for frame in frames]
            squared[(squared > 0) & is_pinned] = PINNED_WEIGHT
        weights = np.sqrt(squared / sizes if name == "energy" else squared).repeat(counts)
        tensors = (torch.as_tensor(array, device=device) for array in (np.concatenate(values), weights))
        references[name] = Reference(next(tensors), next(tensors), places.repeat(counts), labelled.repeat(counts))
    return Chunk(batch, places, references)
