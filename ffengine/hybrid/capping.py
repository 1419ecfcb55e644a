"""The capped regions of a batch as a batch of their own, through which forces flow back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from ase.data import covalent_radii
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.rigid import lattice_shifts
from ffengine.hybrid.cutting import Cut

_WRAPPED = 0.8  # Å by which a cut bond must be too long before its atoms are taken to have been wrapped


class Capped:
    """Each of its atoms lies at r_host + g (r_partner − r_host). A real atom is its own host and partner.

    For a link atom, g is the ratio of the covalent lengths host–H and host–partner (Dapprich et al., J. Mol. Struct.
    THEOCHEM 461, 1, 1999). It adds no degree of freedom, and the chain rule shares its force between the two.
    """

    def __init__(self, batch: Batch, cuts: Sequence[Cut]):
        self.mask = np.zeros(batch.n_atoms, bool)
        present = [index for index, cut in enumerate(cuts) if len(cut.inside)]
        self.is_empty = not present
        if self.is_empty:
            return
        ends = [
            np.vstack([cuts[i].inside[:, None].repeat(2, axis=1), cuts[i].links]) + batch.starts[i] for i in present
        ]
        host, partner = self._ends = np.concatenate(ends).T.copy()
        self.mask[host] = True
        radii = covalent_radii[batch.numbers[self._ends]]
        self._lengths, self._links = radii.sum(axis=0), np.flatnonzero(host != partner)
        self._structure = np.repeat(present, list(map(len, ends)))
        self._shifts = np.zeros((len(host), 3))
        self.host, self._partner, self._present, self._ratios = (
            to_tensor(array, batch.positions)
            for array in (host, partner, np.array(present), ((radii[0] + covalent_radii[1]) / self._lengths)[:, None])
        )
        names = [f"{batch.names[index]} (counting within its region)" for index in present]
        self._batch = Batch.from_atoms([cuts[index].capped for index in present], names, batch.positions.device)

    def of(self, batch: Batch) -> Batch:
        positions = batch.positions.index_select(0, self.host)
        if len(self._links):
            bonds = batch.positions.index_select(0, self._partner) - positions
            positions = positions + self._ratios * (self._shortest(batch, bonds) if batch.pbc.any() else bonds)
        cells = batch.cells.index_select(0, self._present)
        return self._batch.with_fields(positions=positions, cells=cells, skin=batch.skin, first_order=batch.first_order)

    def _shortest(self, batch: Batch, bonds: Tensor) -> Tensor:
        links, vectors, cells = self._links, to_array(bonds), to_array(batch.cells)
        shifted = vectors[links] + np.einsum("na,nab->nb", self._shifts[links], cells[self._structure[links]])
        stale = links[np.linalg.norm(shifted, axis=1) > self._lengths[links] + _WRAPPED]
        for index in np.unique(self._structure[stale]):
            own = stale[self._structure[stale] == index]
            self._shifts[own] = lattice_shifts(vectors[own], cells[index], batch.pbc[index])
        own_cells = batch.cells.index_select(0, batch.structure[self.host])
        return bonds + torch.einsum("na,nab->nb", to_tensor(self._shifts.copy(), bonds), own_cells)

    def onto_hosts(self, values: Tensor) -> Tensor:
        """Values of the capped atoms as values of the batch's."""
        return values.new_zeros(len(self.mask)).index_add(0, self.host, values)
