"""Two-body DFT-D3 dispersion with Becke-Johnson damping. The formulas work in atomic units."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.fusion import fused
from ffengine.core.geometry import add_at, separations, share_among, take
from xnn_ml.layers.d3_tables import tables
from xnn_ml.layers.electrostatics import all_pairs
from xnn_ml.layers.graph import sites_within
from xnn_ml.layers.radial import smooth_step

CUTOFF, COORDINATION_CUTOFF = 60.0, 40.0  # bohr, as in s-dftd3


class Sites(NamedTuple):
    """Atoms and their images, and each pair of them once."""

    atom: Tensor  # [sites]
    points: Tensor  # [3, sites], bohr
    pairs: Tensor  # [2, pairs], sites


@dataclass(frozen=True)
class Dispersion:
    """E = −Σᵢ<ⱼ s₆C₆/(r⁶ + d⁶) + s₈C₈/(r⁸ + d⁸), with d = a₁√(C₈/C₆) + a₂ and C₆ a function of coordination."""

    bohr: float  # Å
    cutoff: float = CUTOFF
    coordination_cutoff: float = COORDINATION_CUTOFF
    shifted: bool = False  # energy and force go to zero at the cutoff, and coordination fades over its last bohr
    whole_molecules: bool = False  # structures without periodicity ignore the cutoffs
    rounded_tables: bool = False

    def energies(self, batch: Batch, damping: Tensor) -> Tensor:
        """Per atom, in hartree. ``damping`` holds s₆, s₈, a₁ and a₂."""
        towards, weights, kind = self.references(batch, self.coordination(batch))
        atom, points, pairs = self._sites(batch, self.cutoff)
        slots = (atom * (towards.shape[1] // batch.n_atoms))[pairs[0]] + kind[atom][pairs[1]]
        moments = to_tensor(tables(self.rounded_tables).moments[batch.numbers], points)[atom]
        constants = torch.cat([moments[None], damping.double()[:, None].expand(-1, len(atom))])
        shift = self.cutoff if self.shifted else None
        by_site = _energies(points, pairs, slots, towards, take(weights, atom), constants, shift)
        return by_site.new_zeros(batch.n_atoms).index_add(0, atom, by_site)

    def coordination(self, batch: Batch) -> Tensor:
        """nᵢ = Σⱼ 1/(1 + exp(−16((Rᵢ + Rⱼ)/r − 1)))"""
        atom, points, pairs = self._sites(batch, self.coordination_cutoff)
        radii = to_tensor(tables(self.rounded_tables).radii[batch.numbers], points)[atom]
        by_site = _coordination(points, pairs, radii, self.coordination_cutoff if self.shifted else None)
        return by_site.new_zeros(batch.n_atoms).index_add(0, atom, by_site)

    def references(self, batch: Batch, coordination: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """C₆ᵢⱼ = Σ_b towards[b, i·kinds + kind[j]] · weights[b, j], over the reference states b of atom j.

        The weights are exp(−4(n − n_b)²), normalised for each atom, so they never all underflow.
        """
        table, (present, places) = tables(self.rounded_tables), np.unique(batch.numbers, return_inverse=True)
        count = max(5, (table.coordination[present] >= 0).sum(axis=1).max())
        states = to_tensor(table.coordination[batch.numbers, :count], coordination)
        weights = (-4 * (coordination[:, None] - states).square()).masked_fill(states < 0, -math.inf).softmax(1)
        c6 = to_tensor(table.c6[np.ix_(present, present)][..., :count, :count], weights)
        kind = to_tensor(places, weights)
        return torch.einsum("ia,ikab->bik", weights, c6[kind]).flatten(1), weights.T, kind

    def _sites(self, batch: Batch, cutoff: float) -> Sites:
        is_whole = ~batch.pbc.any(axis=1) & self.whole_molecules
        atom, points, pairs = np.zeros(0, np.int64), batch.positions[:0], np.zeros((2, 0), np.int64)
        if not is_whole.all():
            atom, points, pairs = sites_within(batch, cutoff * self.bohr)
        if is_whole.any():
            pairs = pairs[:, ~np.repeat(is_whole, np.diff(batch.starts))[atom[pairs[0]]]]
            pairs = np.concatenate([pairs, all_pairs(batch, np.flatnonzero(is_whole)) + len(atom)], axis=1)
            atom, points = np.concatenate([atom, np.arange(batch.n_atoms)]), torch.cat([points, batch.positions])
        return Sites(to_tensor(atom, points), points.T / self.bohr, to_tensor(pairs, points))


@fused
def _coordination(points: Tensor, pairs: Tensor, radii: Tensor, fade_at: float | None) -> Tensor:
    lengths = separations(points, pairs, torch.float64)[1]
    counts = (16 * (take(radii, pairs).sum(0) / lengths - 1)).sigmoid()
    return add_at(counts if fade_at is None else counts * smooth_step(fade_at - lengths), pairs, radii)


@fused
def _energies(
    points: Tensor, pairs: Tensor, slots: Tensor, towards: Tensor, weights: Tensor, constants: Tensor, end: float | None
) -> Tensor:
    """``constants`` has each site's moment, then the damping parameters."""
    lengths, (s6, s8, a1, a2) = separations(points, pairs, torch.float64)[1], take(constants[1:], pairs[0]).unbind()
    first, second = take(constants[0], pairs).unbind()
    c6, ratio = (take(towards, slots) * take(weights, pairs[1])).sum(0), 3 * first * second
    radius = a1 * ratio.sqrt() + a2

    def damped(power: int) -> Tensor:
        value = 1 / (lengths**power + radius**power)
        if end is None:
            return value
        last = 1 / (end**power + radius**power)
        return value - last + power * end**power * (lengths / end - 1) * last**2

    return share_among(-c6 * (s6 * damped(6) + s8 * ratio * damped(8)), pairs, constants)
