"""Electrostatic embedding: the environment feels the network's charges in place of the classical ones."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.ewald import COULOMB, Ewald
from ffengine.core.geometry import separations
from ffengine.core.neighbours import Neighbours
from ffengine.opls.layout import Layout
from ffengine.opls.system import SCALE_14, Nonbonded


class Coupling:
    """E = Σ Δq_i q_j / r_ij over atoms i inside and j outside, with OPLS's exclusions and its Ewald sum."""

    def __init__(self, batch: Batch, inside: np.ndarray, layout: Layout, settings: Nonbonded):
        self._ewald, self._kinds = Ewald(settings.cutoff, settings.ewald_tolerance), inside.astype(np.int64)
        self._outside = to_tensor(~inside, batch.positions)
        close = np.hstack([layout.excluded, layout.scaled])
        removed = np.repeat([1.0, 1 - SCALE_14], [layout.excluded.shape[1], layout.scaled.shape[1]])
        crossing = inside[close].sum(axis=0) == 1
        self._close, self._removed = (to_tensor(x[..., crossing].copy(), batch.positions) for x in (close, removed))
        pairs = [np.zeros((2, 0), int)]
        for index in np.flatnonzero(~batch.pbc.any(axis=1)):
            own = np.arange(*batch.starts[index : index + 2])
            pairs.append(np.reshape(np.meshgrid(own[inside[own]], own[~inside[own]]), (2, -1)))
        self._uncut, self._layout = to_tensor(np.hstack(pairs), batch.positions), layout
        self._periodic = np.repeat(batch.pbc.any(axis=1), np.diff(batch.starts))

    def energies(self, batch: Batch, change: Tensor, classical: Tensor) -> Tensor:
        """Per atom, eV. ``change`` is zero outside the region."""
        environment = classical.double() * self._outside
        charges, total = change + environment, torch.zeros_like(change)

        def add(pairs: Tensor, values: Tensor) -> Tensor:
            return total.index_add(0, pairs[0], charges[pairs].prod(0) * values)

        if self._uncut.shape[1]:
            total = add(self._uncut, COULOMB / separations(batch.positions.T, self._uncut, torch.float64)[1])
        if self._close.shape[1]:
            lengths = separations(self._layout.whole_positions(batch).T, self._close, torch.float64)[1]
            total = add(self._close, -COULOMB * self._removed / lengths)
        if batch.pbc.any():
            neighbours, reach = Neighbours.of(batch, self._ewald.cutoff), self._ewald.cutoff * (1 - np.eye(2))
            sites = neighbours.sites(batch)
            near = neighbours.select(batch, sites, self._kinds, reach, reach)
            near = np.ascontiguousarray(near[:, self._periodic[neighbours.atom[near[0]]]])
            lengths = separations(sites.T, to_tensor(near, sites), torch.float64)[1]
            total = add(to_tensor(neighbours.atom[near], sites), self._ewald.screened(lengths))
            # The cross term of a quadratic form L is [L(a + b) − L(a − b)] / 2.
            far = self._ewald.long_range(batch, charges) - self._ewald.long_range(batch, environment - change)
            total = total + far / 2
        return total
