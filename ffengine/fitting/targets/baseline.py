"""The zero of energy, which differs between a model and its reference data."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np
import scipy.sparse
from ase.data import atomic_numbers, chemical_symbols

from ffengine.core.potential import Potential
from ffengine.fitting.data.dataset import Dataset

FRAMES_AT_ONCE = 2000


def energy_groups(model: Potential, dataset: Dataset) -> list[Hashable] | None:
    """The model's group of each frame, if it has groups."""
    structures, groups = dataset.structures, []
    known: dict[Hashable, Hashable] = {}
    for start in range(0, len(dataset), FRAMES_AT_ONCE):
        if (found := model.energy_groups(structures[start : start + FRAMES_AT_ONCE])) is None:
            return None
        groups += [known.setdefault(group, group) for group in found]
    return groups


class Baseline:
    """Shifts of each frame's energy that are linear in a few unknowns, and so are solved for rather than optimised:
    one per element that is not ``held``, or one per group of frames for a model that has groups. Frames on another
    zero of energy have unknowns of their own, which come last."""

    def __init__(self, model: Potential, dataset: Dataset, held: Collection[str] = ()):
        groups = energy_groups(model, dataset)
        self._grouped = groups is not None
        self.elements = [symbol for symbol in dataset.elements if symbol not in held] if groups is None else []
        keys: list = [outline.formula for outline in dataset.outlines] if groups is None else groups
        kinds = [(key, outline.zero) for key, outline in zip(keys, dataset.outlines, strict=True)]
        row = {kind: place for place, kind in enumerate(dict.fromkeys(kinds))}
        if groups is None:
            columns = [(symbol, "") for symbol in self.elements]
            for formula, zero in row:
                if zero:
                    columns += [(chemical_symbols[number], zero) for number in sorted(set(formula))]
            counts = [
                [formula.count(atomic_numbers[symbol]) * (zero == own) for symbol, own in dict.fromkeys(columns)]
                for formula, zero in row
            ]
            rows = scipy.sparse.csr_array(np.array(counts, float))
        else:
            rows = scipy.sparse.eye_array(len(row), format="csr")
        self.basis = rows[[row[kind] for kind in kinds]]

    def design(self, frames: np.ndarray, weights: np.ndarray) -> scipy.sparse.csr_array:
        """How the weighted energy residuals of these frames change with the unknowns."""
        return self.basis[frames].multiply(weights[:, None]).tocsr()

    def solve(self, design: scipy.sparse.csr_array, residuals: np.ndarray) -> np.ndarray:
        """The least unknowns that best explain weighted energy ``residuals``, a vector or columns."""
        normal = design.T @ design
        if self._grouped:  # a frame is in one group, so the normal matrix is diagonal
            squares = normal.diagonal()
            inverse = scipy.sparse.diags_array(np.divide(1, squares, np.zeros_like(squares), where=squares > 0))
        else:
            inverse = np.linalg.pinv(normal.toarray(), rcond=1e-13, hermitian=True)
        unknowns = inverse @ (design.T @ residuals)
        return unknowns + inverse @ (design.T @ (residuals - design @ unknowns))  # totals of 1e5 eV need a second pass

    def separate(
        self, design: scipy.sparse.csr_array, rows: np.ndarray
    ) -> tuple[np.ndarray, scipy.sparse.csr_array, np.ndarray]:
        """Split some frames' rows of a Jacobian into what no shifts can explain, and an equivalent design and rows
        for the rest, with one row for each unknown that these frames have. Those of many batches can be stacked."""
        used = np.unique(design.indices)
        columns = design[:, used].toarray()
        if self._grouped:
            lengths = np.linalg.norm(columns, axis=0)
            axes = columns / np.where(lengths > 0, lengths, 1)
        else:
            axes = np.linalg.qr(columns)[0]
        along = axes.T @ rows
        return rows - axes @ along, scipy.sparse.csr_array(axes.T) @ design, along

    def store(self, model: Potential, unknowns: np.ndarray) -> None:
        """Take per-element shifts, which explain model minus reference, out of the model's offsets."""
        for symbol, shift in zip(self.elements, unknowns, strict=False):
            model.offsets[atomic_numbers[symbol]] -= shift
