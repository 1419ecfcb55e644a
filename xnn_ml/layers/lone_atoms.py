"""What sets a free atom apart from a bonded one, in a network that was trained on bonded atoms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from torch import Tensor, nn

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array, to_tensor
from xnn_ml.layers.graph import pairs_within

# In units of the sum of covalent radii: a neighbour counts in full up to the reach, and not at all this much further.
LEAST_REACH, MOST_REACH, FADE = 1.3, 3.0, 1.2


class LoneAtoms(nn.Module):
    """E_i = bonded + (lone − bonded) (1 − s(min(Σ_j [1 − s((r_ij / R_ij − reach) / FADE)], 1))), in eV.

    R is the sum of covalent radii, and s(t) = t³ (10 − 15 t + 6 t²) rises from 0 to 1. An atom with a neighbour within
    the reach has exactly the energy ``bonded`` of its element, and so feels no force.
    """

    bonded: Tensor
    lone: Tensor
    reach: Tensor

    def __init__(self, reach: float = LEAST_REACH):
        super().__init__()
        for name in ("bonded", "lone"):
            self.register_buffer(name, torch.zeros(len(chemical_symbols), dtype=torch.float64))
        self.register_buffer("reach", torch.tensor([reach], dtype=torch.float64))

    def forward(self, batch: Batch) -> Tensor:
        radii, reach = covalent_radii[batch.numbers], float(to_array(self.reach)[0])
        atoms, _, lengths = pairs_within(batch, 2 * radii.max() * (reach + FADE))
        nearness = 1 - _step((lengths / to_tensor(radii[atoms].sum(0), lengths) - reach) / FADE)
        crowd = lengths.new_zeros(batch.n_atoms).index_add(
            0, to_tensor(atoms.ravel(), lengths).long(), nearness.repeat(2)
        )
        numbers = to_tensor(batch.numbers, lengths)
        return torch.lerp(self.lone[numbers], self.bonded[numbers], _step(crowd))


def _step(t: Tensor) -> Tensor:
    t = t.clamp(0, 1)
    return t**3 * (10 + t * (6 * t - 15))


def bonded_reach(frames: Sequence[Atoms]) -> float:
    """The least reach that gives every atom of these frames a neighbour, up to ``MOST_REACH``."""
    reach = LEAST_REACH
    for atoms in frames:
        radii = covalent_radii[atoms.numbers]
        pairs, _, lengths = pairs_within(Batch.from_atoms([atoms]), 2 * radii.max() * MOST_REACH)
        nearest = np.full(len(atoms), MOST_REACH)
        np.minimum.at(nearest, pairs.ravel(), np.tile(lengths.numpy() / radii[pairs].sum(0), 2))
        reach = max(reach, 1.05 * float(nearest.max()))
    return reach
