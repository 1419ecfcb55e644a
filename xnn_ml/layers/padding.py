"""Structures of like size as padded arrays, for sums that are dense within each structure."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ffengine.core.batch import Batch


def padded_groups(batch: Batch, structures: np.ndarray, extents: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Groups that agree within a factor of two in their numbers of atoms and in ``extents`` [all structures, k].

    Each is its structures, their atoms [structures, most atoms], and which of those are not padding.
    """
    sizes = np.diff(batch.starts)
    classes = np.unique(np.ceil(np.log2(np.c_[sizes, extents][structures])), axis=0, return_inverse=True)[1].ravel()
    for index in range(classes.max() + 1):
        group = structures[classes == index]
        places = np.arange(sizes[group].max())
        is_atom = places < sizes[group, None]
        yield group, batch.starts[group, None] + places * is_atom, is_atom
