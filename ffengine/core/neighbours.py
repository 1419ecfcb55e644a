"""Half neighbour lists over *sites*: the atoms wrapped into their cell, followed by their periodic images.

A pair is two site indices, so kernels never see a cell or a shift. Site positions are a torch function of
the atoms and cells, which carries forces back to the atoms and yields the stress.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from ase.geometry import minkowski_reduce
from torch import Tensor

from ffengine.core import neighbour_search
from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array
from ffengine.core.images import Images
from ffengine.parsers.errors import FFEngineError

COINCIDENT = 1e-3  # Å; points closer than this are one point
MAX_DENSITY = 2.0  # atoms/Å³ within the cutoff: over ten times that of diamond
MAX_IMAGES_PER_ATOM, MAX_SPARE_IMAGES = 200, 100_000

Buffers = tuple[np.ndarray, ...]


class Neighbours:
    """All pairs within ``cutoff + batch.skin``, each once. Row ``i`` lists the partners of site ``i < n_atoms``."""

    def __init__(self, batch: Batch, cutoff: float):
        self.cutoff, self.skin = cutoff, batch.skin
        self._positions, self._cells = to_array(batch.positions).copy(), to_array(batch.cells).copy()
        reach = cutoff + self.skin
        periodic_cells = self._cells * batch.pbc[:, :, None]
        reduced, reduction, self._duals = _reduce(periodic_cells, batch)
        duals = self._duals @ np.linalg.inv(reduction)
        atom, shift, points = _sites(batch, self._positions, reduced, duals, reach)
        structure = batch.structure.numpy(force=True)[atom]
        order, self.row_starts, self.partners = _search(batch, points, structure, reach)
        self.atom = atom[order]  # [sites]
        self.row_of_atom = np.argsort(self.atom[: batch.n_atoms])
        self.row = self.row_of_atom[self.atom].astype(np.uint32)  # the row of each site's atom
        self.cache: dict[Hashable, Any] = {}  # for what stays valid as long as this list does
        shift = np.einsum("sa,sab->sb", shift, reduction[structure])[order]
        self.built_points = points[order]
        self._spare: list[Buffers] = []
        self._images = Images(batch, self.atom, shift)

    @classmethod
    def of(cls, batch: Batch, cutoff: float) -> Neighbours:
        """The batch's list for this cutoff, rebuilt only if the atoms or cells have outrun its skin."""
        key = (cls, cutoff)
        if key not in batch.cache or not batch.cache[key].covers(batch):
            batch.cache.pop(key, None)  # free the old list first
            batch.cache[key] = cls(batch, cutoff)
        return batch.cache[key]

    def covers(self, batch: Batch) -> bool:
        """A pair at distance r is now at least s·r − 2d apart: s is the least stretch, d the most non-affine move."""
        cells, expected, stretch = to_array(batch.cells), self._positions, 1.0
        if cells.tobytes() != self._cells.tobytes():
            deformation = np.eye(3) + self._duals @ ((cells - self._cells) * batch.pbc[:, :, None])
            expected = np.einsum("na,nab->nb", expected, deformation[batch.structure.numpy(force=True)])
            stretch = min(1.0, np.linalg.svd(deformation, compute_uv=False).min())
        longest_move = neighbour_search.longest_move(expected, to_array(batch.positions))
        return bool(stretch * (self.cutoff + self.skin) - 2 * longest_move >= self.cutoff)

    def sites(self, batch: Batch) -> Tensor:
        """Site positions, [sites, 3], differentiable in the batch's positions and cells."""
        return self._images.positions(batch)

    def borrow(self, owner: object, allocate: Callable[[], Buffers]) -> Buffers:
        """Arrays that return to this list when ``owner`` is gone: fresh memory of this size is slow to touch."""
        buffers = self._spare.pop() if self._spare else allocate()
        weakref.finalize(owner, self._spare.append, buffers)
        return buffers

    def within_cutoff(self, batch: Batch, sites: Tensor) -> np.ndarray:
        """The pairs of sites, [2, pairs], without those that are only in the skin."""
        return self.select(batch, sites, np.zeros_like(batch.numbers), np.full((1, 1), self.cutoff))

    def select(
        self, batch: Batch, sites: Tensor, kinds: np.ndarray, cutoffs: np.ndarray, limits: np.ndarray | None = None
    ) -> np.ndarray:
        """The pairs of sites, [2, pairs], no further apart than ``cutoffs[kind, kind]``; ``kinds`` is per atom.

        Given ``limits``, a fixed bound on ``cutoffs``, only the pairs that can come within it are kept and rescanned.
        """
        if (cutoffs if limits is None else limits).max() > self.cutoff:
            raise FFEngineError(f"the neighbour list reaches {self.cutoff} Å, less than the range asked of it")
        site_kinds, rows = kinds[self.atom], (self.row_starts, self.partners)
        if limits is not None:
            key = (limits.tobytes(), kinds.tobytes())
            if key not in self.cache:
                reach = np.where(limits > 0, limits + self.skin, 0.0)
                self.cache[key] = neighbour_search.narrow(*rows, self.built_points, site_kinds, reach)[:2]
            rows = self.cache[key]
        row_starts, partners, closest = neighbour_search.narrow(*rows, to_array(sites), site_kinds, cutoffs)
        if closest[0] < COINCIDENT:
            atoms = self.atom[list(closest[1:])]
            raise FFEngineError(f"{batch.locate(*atoms)} are at the same place; remove one or move them apart")
        return neighbour_search.as_pairs(row_starts, partners)


def _reduce(cells: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compact cells for the same lattices, the integer matrices that make them, and the given cells' dual vectors."""
    reduction, duals = np.tile(np.eye(3), (len(cells), 1, 1)), np.zeros_like(cells)
    if not batch.pbc.any():
        return cells, reduction, duals
    periodic = np.flatnonzero(batch.pbc.any(axis=1))
    flat = np.linalg.matrix_rank(cells[periodic], tol=1e-6) < batch.pbc[periodic].sum(axis=1)
    if flat.any():
        raise FFEngineError(
            f"{batch.names[periodic[flat.argmax()]]} is marked periodic, but its cell has no independent vector along "
            "each periodic axis. Set the cell, or set pbc to False."
        )
    duals[periodic] = np.linalg.pinv(cells[periodic]) * batch.pbc[periodic, None, :]
    length_over_height = np.linalg.norm(cells, axis=2) * np.linalg.norm(duals, axis=1)
    for index in np.flatnonzero((length_over_height > 1.5).any(axis=1)):
        reduction[index] = minkowski_reduce(cells[index], batch.pbc[index])[1]
    return reduction @ cells, reduction, duals


def _sites(
    batch: Batch, positions: np.ndarray, cells: np.ndarray, duals: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The atom, lattice shift and position of each site: the wrapped atoms, then half of their images."""
    structure, sizes = batch.structure.numpy(force=True), np.diff(batch.starts)
    fractional_reach = reach * np.linalg.norm(duals, axis=1)
    crowded = (1 + 2 * fractional_reach).prod(axis=1) / 2 > MAX_IMAGES_PER_ATOM + MAX_SPARE_IMAGES / sizes
    if crowded.any():
        raise FFEngineError(f"{batch.names[int(crowded.argmax())]}: the cell is too small to be real. Is it in Å?")
    fractions = np.einsum("na,nab->nb", positions, duals[structure])
    wraps = np.floor(fractions)
    atom, shift = neighbour_search.images(fractions - wraps, fractional_reach[structure])
    shift -= wraps[atom]
    return atom, shift, positions[atom] + np.einsum("sa,sab->sb", shift, cells[structure[atom]])


def _search(
    batch: Batch, points: np.ndarray, structure: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order that sorts sites into bins, and the rows of the half list in that order."""
    is_image = np.arange(len(points)) >= batch.n_atoms
    keys, corners = neighbour_search.bin_keys(points - points[batch.starts[structure]], structure, is_image, reach)
    order = np.lexsort((corners, keys))
    most_partners = int(MAX_DENSITY * 4 / 3 * np.pi * reach**3) + 100
    row_starts, partners, crowded = neighbour_search.half_list(
        np.ascontiguousarray(points[order].T), keys[order], batch.n_atoms, reach, most_partners
    )
    if crowded >= 0:
        raise FFEngineError(
            f"{batch.locate(order[crowded])} has over {most_partners} neighbours within {reach:g} Å, far more than in "
            "any material. Are the positions and cell in Å?"
        )
    return order, row_starts, partners
