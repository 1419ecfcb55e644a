"""A few numbers for each frame, by which the frames of a data set can be judged against each other."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ffengine.core.batch import Batch, chunks, total_charge
from ffengine.core.compiled import to_array
from ffengine.core.derivatives import predict
from ffengine.core.potential import Potential, check_finite
from ffengine.fitting.data.chunks import ATOMS_PER_CHUNK
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.frames import Frame
from ffengine.fitting.data.pair_model import DIMENSIONS, PairModel, Pairs

SAMPLED_ATOMS = 4000  # that the pair model is fitted to
FEWEST_FRAMES = 8  # with forces, for a pair model


class Witness:
    """What a rough model says of each frame. NaN stands for a label that the frame lacks."""

    def __init__(self, n_frames: int):
        self.energy = np.full(n_frames, np.nan)
        self.stress = np.full((n_frames, 6), np.nan)
        # The mean of reference², of reference × model, and of model², over the force components.
        self.forces = np.full((n_frames, 3), np.nan)
        # The same for the change since the frame before, which no error in a bond's length biases.
        self.force_changes = np.full((n_frames, 3), np.nan)
        self._previous: tuple[bytes, np.ndarray] | None = None

    def record(
        self, first: int, frames: list[Frame], energy: np.ndarray, forces: np.ndarray, virial: np.ndarray
    ) -> None:
        self.energy[first : first + len(frames)] = energy
        by_frame = np.split(forces.ravel(), 3 * np.cumsum([len(frame.atoms) for frame in frames])[:-1])
        for index, frame in enumerate(frames):
            if "stress" in frame.labels:
                self.stress[first + index] = virial[index] / frame.atoms.cell.volume
            if "forces" in frame.outline.labels:
                both = np.array([frame.labels["forces"].ravel(), by_frame[index]])
                order, earlier = frame.atoms.numbers.tobytes(), self._previous
                change = both - earlier[1] if earlier is not None and earlier[0] == order else both
                self.forces[first + index] = _products(both)
                self.force_changes[first + index] = _products(change)
                self._previous = order, both


def _products(both: np.ndarray) -> np.ndarray:
    return (both @ both.T).ravel()[[0, 1, 3]] / both.shape[1]


@dataclass
class Evidence:
    dataset: Dataset
    energy: np.ndarray  # the references, NaN where there is none
    stress: np.ndarray
    force_size: np.ndarray  # root mean square
    charge: np.ndarray
    descriptions: np.ndarray  # the same for a geometry however it is turned or numbered
    places: np.ndarray  # a projection of the coordinates as they are
    model: Witness | None  # the starting model, if it knows anything yet
    pairs: Witness | None  # a pair model of the data's own forces

    @classmethod
    def of(cls, dataset: Dataset, model: Potential | None, with_pairs: bool = True) -> Evidence:
        count = len(dataset)
        pair_model = _pair_model(dataset) if with_pairs else None
        found = cls(
            dataset,
            energy=np.full(count, np.nan),
            stress=np.full((count, 6), np.nan),
            force_size=np.full(count, np.nan),
            charge=np.zeros(count),
            descriptions=np.zeros((count, DIMENSIONS)),
            places=np.zeros((count, DIMENSIONS)),
            model=None if model is None else Witness(count),
            pairs=None if pair_model is None else Witness(count),
        )
        size = ATOMS_PER_CHUNK if model is None else min(ATOMS_PER_CHUNK, model.atoms_per_batch)
        for part in chunks(dataset.sizes, size):
            frames = dataset.take(range(part.start, part.stop))
            pairs = Pairs.of(frames)
            found._note(part, frames, pairs)
            if found.pairs is not None and pair_model is not None:
                found.pairs.record(part.start, frames, *pair_model.predict(pairs))
            if found.model is not None and model is not None:
                found.model.record(part.start, frames, *_predictions(model, frames))
        return found

    @property
    def witnesses(self) -> list[Witness]:
        return [each for each in (self.model, self.pairs) if each is not None]

    def alike(self, places: Iterable[int]) -> list[np.ndarray]:
        """These frames, in groups of one formula, charge and zero of energy."""
        outlines = self.dataset.outlines
        places = list(places)
        return list(grouped(places, [(outlines[x].formula, self.charge[x], outlines[x].zero) for x in places]).values())

    def _note(self, part: slice, frames: list[Frame], pairs: Pairs) -> None:
        self.descriptions[part] = pairs.descriptions()
        for place, frame in enumerate(frames, part.start):
            self.places[place] = frame.atoms.positions.ravel() @ _projection(len(frame.atoms))
            self.charge[place] = total_charge(frame.atoms, frame.name)
            labels = frame.outline.labels
            if "energy" in labels:
                self.energy[place] = frame.labels["energy"].item()
            if "stress" in labels:
                self.stress[place] = frame.labels["stress"]
            if "forces" in labels:
                forces = frame.labels["forces"].ravel()
                self.force_size[place] = np.sqrt(forces @ forces / len(forces))


def grouped(places: Iterable[int], keys: Iterable[Hashable]) -> dict[Hashable, np.ndarray]:
    groups: dict[Hashable, list[int]] = {}
    for place, key in zip(places, keys, strict=True):
        groups.setdefault(key, []).append(place)
    return {key: np.array(members) for key, members in groups.items()}


def spread(values: np.ndarray) -> float:
    """A standard deviation that up to half of the values cannot move: Rousseeuw and Croux's Qn, on a sample."""
    sample = values[:: 1 + len(values) // 300]
    differences = np.abs(np.subtract.outer(sample, sample))[np.triu_indices(len(sample), 1)]
    return 2.22 * float(np.quantile(differences, 0.25))


@cache
def _projection(n_atoms: int) -> np.ndarray:
    return np.random.default_rng(n_atoms).normal(size=(3 * n_atoms, DIMENSIONS))


def _pair_model(dataset: Dataset) -> PairModel | None:
    usable = np.flatnonzero(["forces" in outline.labels and outline.n_atoms > 1 for outline in dataset.outlines])
    if len(usable) < FEWEST_FRAMES:
        return None
    shuffled = np.random.default_rng(0).permutation(usable)
    count = max(FEWEST_FRAMES, int(np.searchsorted(np.cumsum(dataset.sizes[shuffled]), SAMPLED_ATOMS)))
    return PairModel.fitted(dataset.take(np.sort(shuffled[:count])))


def _predictions(model: Potential, frames: list[Frame]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    batch = Batch.from_atoms([frame.atoms for frame in frames], [frame.name for frame in frames], model.device)
    prediction = predict(model, batch)
    assert prediction.forces is not None
    check_finite(batch, prediction.energy.per_atom_terms(batch), prediction.forces)
    energy, virial = prediction.energy.per_structure(batch), prediction.strain_gradient()
    return to_array(energy), to_array(prediction.forces), to_array(virial)
