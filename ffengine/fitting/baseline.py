"""The zero of energy, which differs between a model and its reference data."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import scipy.sparse
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.fitting.dataset import Dataset


class Baseline:
    """Shifts of each frame's energy that are linear in a few unknowns, and so are solved for rather than optimised:
    one per element that is not ``held``, or one per group of frames for a model that has groups."""

    def __init__(self, model: Potential, dataset: Dataset, held: Collection[str] = ()):
        groups = model.energy_groups(dataset.structures)
        self.elements = [symbol for symbol in dataset.elements if symbol not in held] if groups is None else []
        if groups is None:
            numbers = np.array([atomic_numbers[symbol] for symbol in self.elements], int)
            counts = [np.bincount(frame.atoms.numbers, minlength=len(atomic_numbers))[numbers] for frame in dataset]
            self.basis = scipy.sparse.csr_array(np.array(counts, float))
        else:
            column = {group: place for place, group in enumerate(dict.fromkeys(groups))}
            self.basis = scipy.sparse.eye_array(len(column), format="csr")[[column[group] for group in groups]]

    def solve(self, frames: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The least unknowns that best explain the weighted energy ``residuals``, a vector or columns, of frames."""
        design = self.basis[frames].multiply(weights[:, None]).tocsr()
        inverse = np.linalg.pinv((design.T @ design).toarray(), rcond=1e-12, hermitian=True)
        unknowns = inverse @ (design.T @ residuals)
        return unknowns + inverse @ (design.T @ (residuals - design @ unknowns))  # totals of 1e5 eV need a second pass

    def remove(self, frames: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """What is left of the residuals after the best shifts."""
        return residuals - (weights * (self.basis[frames] @ self.solve(frames, weights, residuals)).T).T

    def store(self, model: Potential, unknowns: np.ndarray) -> None:
        """Take per-element shifts, which explain model minus reference, out of the model's offsets."""
        for symbol, shift in zip(self.elements, unknowns, strict=False):
            model.offsets[atomic_numbers[symbol]] -= shift
