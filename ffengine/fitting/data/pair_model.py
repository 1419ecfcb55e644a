"""A rough model of a data set, made of pair forces alone, and a short description of each frame's geometry."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from ffengine.core.batch import Batch
from ffengine.fitting.data.frames import Frame
from xnn_ml.layers.graph import pairs_within

SPACING, CUTOFF = 0.125, 4.5  # Å
N_KNOTS = round(CUTOFF / SPACING) + 1
MOST_KINDS = 60  # of pairs of elements; with more, a sample says too little about each
DIMENSIONS = 16  # of a description
_SMOOTHING, _RIDGE, _ROUNDS = 0.02, 1e-5, 4
_VOIGT = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]


class Pairs(NamedTuple):
    """Each lies a ``fraction`` of the way from one knot of its kind to the next."""

    batch: Batch
    atoms: np.ndarray  # [2, pairs]
    directions: np.ndarray  # [pairs, 3]
    kinds: np.ndarray  # 128 × the lower atomic number + the higher
    knots: np.ndarray
    fractions: np.ndarray

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> Pairs:
        batch = Batch.from_atoms([frame.atoms for frame in frames], [frame.name for frame in frames])
        atoms, directions, lengths = pairs_within(batch, CUTOFF - 1e-9)
        numbers = np.sort(batch.numbers[atoms], axis=0)
        knots, fractions = np.divmod(lengths.numpy() / SPACING, 1)
        return cls(batch, atoms, directions.numpy().T, 128 * numbers[0] + numbers[1], knots.astype(int), fractions)

    def weights(self, kinds: np.ndarray) -> scipy.sparse.csr_array:
        """[pairs, kinds × knots]: interpolates a table. Pairs of other kinds get zero."""
        places = np.searchsorted(kinds, self.kinds).clip(max=len(kinds) - 1)
        columns = (places * N_KNOTS + self.knots)[:, None] + [0, 1]
        values = np.column_stack([1 - self.fractions, self.fractions]) * (kinds[places] == self.kinds)[:, None]
        entries = values.ravel(), columns.ravel(), 2 * np.arange(len(places) + 1)
        return scipy.sparse.csr_array(entries, (len(places), len(kinds) * N_KNOTS))

    def to_forces(self) -> scipy.sparse.csr_array:
        """[3 × atoms, pairs]: the forces when each pair attracts with unit strength."""
        rows = 3 * self.atoms[:, :, None] + np.arange(3)
        columns = np.broadcast_to(np.arange(len(self.kinds))[:, None], rows.shape)
        values = np.stack([self.directions, -self.directions])
        shape = 3 * self.batch.n_atoms, len(self.kinds)
        return scipy.sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape)

    def to_frames(self) -> scipy.sparse.csr_array:
        """[frames, pairs]: sums over each frame's pairs."""
        count = len(self.kinds)
        places = self.batch.structure.numpy()[self.atoms[0]], np.arange(count)
        return scipy.sparse.csr_array((np.ones(count), places), (self.batch.n_structures, count))

    def descriptions(self) -> np.ndarray:
        """[frames, DIMENSIONS]: sums of fixed random functions of distance, so that like geometries lie close."""
        kinds = np.unique(self.kinds)
        if not len(kinds):
            return np.zeros((self.batch.n_structures, DIMENSIONS))
        return self.to_frames() @ self.weights(kinds) @ np.vstack([_random_functions(int(kind)) for kind in kinds])


@cache
def _random_functions(kind: int) -> np.ndarray:
    knots = np.arange(N_KNOTS)
    peaks = np.exp(-0.5 * np.subtract.outer(knots, knots) ** 2 / 1.2**2)
    fading = np.cos(np.pi / 2 * knots / knots[-1])[:, None] ** 2
    return fading * (peaks @ np.random.default_rng(kind).normal(size=(N_KNOTS, DIMENSIONS)))


class PairModel(NamedTuple):
    """dE/dr is piecewise linear for each kind of pair. It sees forces only, so no zero of energy can mislead it."""

    kinds: np.ndarray
    slopes: np.ndarray  # [kinds, knots], eV/Å

    @classmethod
    def fitted(cls, frames: Sequence[Frame]) -> PairModel | None:
        """By least squares in which the frames that it fits badly count for little."""
        pairs = Pairs.of(frames)
        kinds = np.unique(pairs.kinds)
        if not 0 < len(kinds) <= MOST_KINDS:
            return None
        design = pairs.to_forces() @ pairs.weights(kinds)
        errors = forces = np.concatenate([frame.labels["forces"].ravel() for frame in frames])
        owners = pairs.batch.structure.numpy().repeat(3)
        bends = np.diff(np.eye(N_KNOTS), 2, axis=0)
        penalty = np.kron(np.eye(len(kinds)), _SMOOTHING * bends.T @ bends + _RIDGE * np.eye(N_KNOTS))
        for _ in range(_ROUNDS):
            squares = np.bincount(owners, errors**2) / np.bincount(owners)
            weights = (1 / (1 + squares / (2 * np.median(squares) + 1e-12)) ** 2)[owners]
            weighted = design.multiply(weights[:, None]).T.tocsr()
            slopes = scipy.linalg.solve((weighted @ design).toarray() + penalty, weighted @ forces, assume_a="pos")
            errors = forces - design @ slopes
        return cls(kinds, slopes.reshape(len(kinds), N_KNOTS))

    def predict(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Energies, flat forces, and ∂E/∂ε in Voigt order."""
        weights, to_frames = pairs.weights(self.kinds), pairs.to_frames()
        slopes = weights @ self.slopes.ravel()
        steps = SPACING * (self.slopes[:, 1:] + self.slopes[:, :-1]) / 2
        at_knots = np.pad(steps.cumsum(1), ((0, 0), (1, 0))) - steps.sum(1, keepdims=True)
        stiffness = np.pad(np.diff(self.slopes), ((0, 0), (0, 1)), mode="edge").ravel()
        sag = SPACING / 2 * pairs.fractions * (1 - pairs.fractions) * (weights @ stiffness)
        lengths = SPACING * (pairs.knots + pairs.fractions)
        moments = (slopes * lengths)[:, None] * pairs.directions[:, _VOIGT[0]] * pairs.directions[:, _VOIGT[1]]
        return to_frames @ (weights @ at_knots.ravel() - sag), pairs.to_forces() @ slopes, to_frames @ moments
