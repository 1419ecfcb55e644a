"""Which frames are least like a data set."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from scipy.spatial import KDTree

from ffengine.core.batch import Batch
from xnn_ml.layers.graph import pairs_within

CUTOFF, WIDTH = 3.5, 0.15  # Å
CENTRES = np.arange(0.7, CUTOFF, WIDTH)


def surroundings(frames: Sequence[Atoms], numbers: np.ndarray) -> np.ndarray:
    """A row for each atom. For each element in ``numbers``, it holds Σ exp(−(r − c)² / 2w²) cos²(π r / 2 cutoff) over
    the neighbours of that element, at each centre c. The last column keeps atoms of different elements far apart."""
    batch = Batch.from_atoms(frames)
    (first, second), _, lengths = pairs_within(batch, CUTOFF)
    distances, kinds = lengths.numpy()[:, None], np.searchsorted(numbers, batch.numbers)
    peaks = np.exp(-0.5 * ((distances - CENTRES) / WIDTH) ** 2) * np.cos(np.pi * distances / (2 * CUTOFF)) ** 2
    rows = np.zeros((batch.n_atoms, len(numbers), len(CENTRES)))
    np.add.at(rows, (first, kinds[second]), peaks)
    np.add.at(rows, (second, kinds[first]), peaks)
    return np.column_stack([rows.reshape(batch.n_atoms, -1), 100.0 * kinds])


def least_like(known: Sequence[Atoms], candidates: Sequence[Atoms], count: int) -> list[int]:
    """The places of up to ``count`` candidates. A frame is as new as its atom with the least familiar surroundings,
    and each chosen frame becomes familiar before the next is chosen."""
    if not candidates:
        return []
    numbers = np.unique(np.concatenate([atoms.numbers for atoms in (*known, *candidates)]))
    rows, starts = surroundings(candidates, numbers), np.cumsum([0, *map(len, candidates)])
    distances = KDTree(surroundings(known, numbers)).query(rows)[0]
    chosen: list[int] = []
    while len(chosen) < count and distances.max() > 0:
        chosen.append(int(np.searchsorted(starts, distances.argmax(), side="right")) - 1)
        distances = np.minimum(distances, KDTree(rows[starts[chosen[-1]] : starts[chosen[-1] + 1]]).query(rows)[0])
    return chosen
