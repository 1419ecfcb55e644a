"""Sums of a pair function of charges that tends to 1/r: over all pairs of a molecule, or by Ewald's method."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.energy import Term
from ffengine.core.ewald import COULOMB, Ewald
from ffengine.core.fusion import fused
from ffengine.core.geometry import dot, separations, share_among, take
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.graph import pairs_within

MAX_UNCUT_ATOMS = 6000  # in a structure without periodicity, whose pairs are all summed
DILUTE = 0.005  # atoms/Å³
DENSE_CUTOFF, DILUTE_CUTOFF = 9.0, 18.0  # Å


def coulomb_sum(batch: Batch, charges: Tensor, inverse: Callable[[Tensor], Tensor], ewald: Ewald) -> Tensor:
    """Σᵢ<ⱼ qᵢ qⱼ inverse(r) in e²/Å, per atom. ``inverse`` must equal 1/r beyond the cutoff of ``ewald``."""
    is_periodic, total = np.asarray(batch.pbc.any(axis=1)), torch.zeros_like(charges)
    if not is_periodic.all():
        total = molecular_sum(batch, charges[:, None], inverse)
    if is_periodic.any():
        atoms, _, lengths = pairs_within(batch, ewald.cutoff)
        pairs, values = to_tensor(atoms, charges), inverse(lengths) - ewald.smooth(lengths) / COULOMB
        if not is_periodic.all():
            values = values * to_tensor(is_periodic, charges)[batch.structure[pairs[0]]]
        near = Term(torch.mul(*take(charges, pairs)) * values, pairs).per_atom(batch.n_atoms)
        total = total + near + ewald.long_range(batch, charges) / COULOMB
    return total


def molecular_sum(batch: Batch, charges: Tensor, inverse: Callable[[Tensor], Tensor]) -> Tensor:
    """Σᵢ<ⱼ qᵢ·qⱼ inverse(r) per atom, in the structures without periodicity. Charges are [atoms, channels]."""
    pairs = to_tensor(all_pairs(batch, np.flatnonzero(~batch.pbc.any(axis=1))), charges)
    return _shared_products(charges.T, pairs, inverse(_lengths(batch.positions.T, pairs)))


@fused
def _lengths(points: Tensor, pairs: Tensor) -> Tensor:
    return separations(points, pairs, torch.float64)[1]


@fused
def _shared_products(charges: Tensor, pairs: Tensor, values: Tensor) -> Tensor:
    first, second = take(charges, pairs).unbind(1)
    return share_among(dot(first, second) * values, pairs, charges)


def with_total(batch: Batch, charges: Tensor, totals: np.ndarray) -> Tensor:
    """The charges, each plus an equal share of what its structure lacks from its total."""
    missing = to_tensor(totals, charges) - batch.sum_by_structure(charges)
    return charges + (missing / to_tensor(np.diff(batch.starts), charges)).index_select(0, batch.structure)


def ewald_for(batch: Batch, least_cutoff: float, tolerance: float) -> Ewald:
    """Nearly empty boxes have few pairs and many waves, so their real-space part reaches further."""
    volumes = np.abs(np.linalg.det(to_array(batch.cells)))
    is_dilute = (np.diff(batch.starts) < DILUTE * volumes) | ~batch.pbc.any(axis=1)
    return Ewald(max(least_cutoff, DILUTE_CUTOFF if is_dilute.all() else DENSE_CUTOFF), tolerance)


def all_pairs(batch: Batch, structures: np.ndarray) -> np.ndarray:
    """Each pair of atoms of these structures once, [2, pairs]."""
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
