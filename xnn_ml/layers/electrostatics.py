"""Sums of a pair function of charges that tends to 1/r: over all pairs of a molecule, or by Ewald's method."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.energy import Term
from ffengine.core.ewald import COULOMB, Ewald
from ffengine.core.geometry import take
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.graph import directions_and_lengths, pairs_within

MAX_UNCUT_ATOMS = 6000  # in a structure without periodicity, whose pairs are all summed


def coulomb_sum(batch: Batch, charges: Tensor, inverse: Callable[[Tensor], Tensor], ewald: Ewald) -> Tensor:
    """Σᵢ<ⱼ qᵢ qⱼ inverse(r) in e²/Å, per atom. ``inverse`` must equal 1/r beyond the cutoff of ``ewald``."""
    is_periodic, total = np.asarray(batch.pbc.any(axis=1)), torch.zeros_like(charges)
    if not is_periodic.all():
        pairs = to_tensor(_all_pairs(batch, np.flatnonzero(~is_periodic)), charges)
        values = inverse(directions_and_lengths(batch.positions.T, pairs)[1])
        total = Term(torch.mul(*take(charges, pairs)) * values, pairs).per_atom(batch.n_atoms)
    if is_periodic.any():
        atoms, _, lengths = pairs_within(batch, ewald.cutoff)
        pairs, values = to_tensor(atoms, charges), inverse(lengths) - ewald.smooth(lengths) / COULOMB
        if not is_periodic.all():
            values = values * to_tensor(is_periodic, charges)[batch.structure[pairs[0]]]
        near = Term(torch.mul(*take(charges, pairs)) * values, pairs).per_atom(batch.n_atoms)
        total = total + near + ewald.long_range(batch, charges) / COULOMB
    return total


def _all_pairs(batch: Batch, structures: np.ndarray) -> np.ndarray:
    sizes = np.diff(batch.starts)[structures]
    if sizes.max() > MAX_UNCUT_ATOMS:
        raise FFEngineError(
            f"{batch.names[structures[sizes.argmax()]]} has {sizes.max()} atoms and no periodicity; the sum over all "
            f"its pairs is limited to {MAX_UNCUT_ATOMS} atoms. Put it in a periodic cell."
        )
    by_size = (
        (np.array(np.triu_indices(size, 1))[:, None] + batch.starts[structures[sizes == size], None]).reshape(2, -1)
        for size in np.unique(sizes)
    )
    return np.concatenate(list(by_size), axis=1)
