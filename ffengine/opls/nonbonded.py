"""Lennard-Jones and Coulomb energies of atoms more than three bonds apart, as [2, atoms].

Molecules sum all pairs. Periodic structures sum those within the cutoff and add the long-range parts; there,
exclusions apply to the bonded image of a pair alone.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ffengine.core.batch import Batch, chunks
from ffengine.core.compiled import kernel, to_array, to_tensor
from ffengine.core.ewald import Ewald
from ffengine.core.fusion import compiles_for
from ffengine.core.neighbours import Neighbours
from ffengine.core.pair_blocks import PairBlocks
from ffengine.opls import terms
from ffengine.opls.layout import Layout
from ffengine.opls.lookup import LENNARD_JONES
from ffengine.opls.stages import PairFormula, excluded_energies, pair_energies
from ffengine.opls.system import Nonbonded
from ffengine.parsers.errors import FFEngineError

PAIRS_PER_BLOCK = 2_000_000  # more pairs than this are listed block by block, and not kept
MAX_UNCUT_ATOMS = 50_000


class AllPairs:
    """The pairs of the structures that are not periodic."""

    def __init__(self, layout: Layout, batch: Batch):
        structure, sizes = batch.structure.numpy(force=True), np.diff(batch.starts) * ~batch.pbc.any(axis=1)
        if sizes.max() > MAX_UNCUT_ATOMS:
            raise FFEngineError(
                f"{batch.names[int(sizes.argmax())]} has {sizes.max():,} atoms and no periodic cell; the limit for "
                f"summing all pairs is {MAX_UNCUT_ATOMS:,}. Give it a cell and set pbc=True."
            )
        self._counts = (batch.starts[structure + 1] - np.arange(batch.n_atoms) - 1) * (sizes[structure] > 0)
        self._offsets = np.concatenate([[0], np.cumsum(self._counts)])
        first, second = np.sort(np.hstack([layout.excluded, layout.scaled]), axis=0)
        self._left_out = np.sort((self._offsets[first] + second - first - 1)[sizes[structure[first]] > 0])
        self._blocks = list(chunks(self._counts, PAIRS_PER_BLOCK)) if self._offsets[-1] > PAIRS_PER_BLOCK else []
        self._kept = None if self._blocks else to_tensor(self._pairs(slice(0, batch.n_atoms)), batch.positions)

    def _pairs(self, rows: slice) -> np.ndarray:
        start, stop = self._offsets[[rows.start, rows.stop]]
        first = np.repeat(np.arange(rows.start, rows.stop), self._counts[rows])
        second = np.arange(start + 1, stop + 1) - self._offsets[first] + first
        left_out = self._left_out[slice(*np.searchsorted(self._left_out, [start, stop]))]
        return np.stack([np.delete(atoms, left_out - start) for atoms in (first, second)])

    def energies(self, points: Tensor, atoms: Tensor, geometric: bool, summed: bool) -> Tensor:
        formula = PairFormula(geometric)
        if self._kept is not None:
            return pair_energies(points, self._kept, atoms, self._kept, formula, summed=summed)

        def of_block(rows: slice, points: Tensor, atoms: Tensor) -> Tensor:
            pairs = to_tensor(self._pairs(rows), points)
            return pair_energies(points, pairs, atoms, pairs, formula)

        return sum(
            (checkpoint(partial(of_block, rows), points, atoms, use_reentrant=False) for rows in self._blocks),
            atoms.new_zeros(()),
        )


class PeriodicPairs:
    """The pairs of the periodic structures. Their neighbour list is kept while its skin lasts."""

    def __init__(self, layout: Layout, batch: Batch, settings: Nonbonded):
        self._settings, self._ewald = settings, Ewald(settings.cutoff, settings.ewald_tolerance)
        self._periodic = np.repeat(batch.pbc.any(axis=1), np.diff(batch.starts))
        close = np.hstack([layout.excluded, layout.scaled])
        close = close[:, self._periodic[close[0]]]
        self._close, self._molecule = to_tensor(np.ascontiguousarray(close), batch.positions), layout.molecule
        first, second = np.hstack([close, close[::-1]])
        order = np.argsort(first)
        self._partners_of = np.searchsorted(first[order], np.arange(batch.n_atoms + 1)), second[order]
        self._type, self._typical, self._counts, self._type_pairs = (
            to_tensor(x, batch.positions) for x in _types(layout, batch)
        )
        self._tails: tuple[Tensor, Tensor] | None = None
        self._neighbours: Neighbours | None = None

    def energies(self, batch: Batch, points: Tensor, atoms: Tensor) -> Tensor:
        neighbours, formula = self._list_for(batch, points), PairFormula(self._settings.geometric, self._ewald)
        sites = neighbours.sites(batch)
        if batch.first_order and compiles_for(sites.device):
            if PairBlocks not in neighbours.cache:
                neighbours.cache[PairBlocks] = PairBlocks(neighbours)
            near = neighbours.cache[PairBlocks].energies(formula, sites, atoms)
        else:
            site_pairs = neighbours.within_cutoff(batch, sites)
            pairs = to_tensor(neighbours.atom[site_pairs], sites)
            near = pair_energies(sites.T, to_tensor(site_pairs, sites), atoms, pairs, formula)
        excluded = excluded_energies(points, atoms[2], self._close, self._ewald, summed=batch.first_order)
        return near + torch.stack([self._tail(batch, atoms), self._ewald.long_range(batch, atoms[2]) + excluded])

    def _list_for(self, batch: Batch, points: Tensor) -> Neighbours:
        if self._neighbours is None or not self._neighbours.covers(batch):
            self._neighbours = None  # free the old list first
            found = Neighbours(batch, self._settings.cutoff)
            lift = found.built_points - to_array(points.T)[found.atom]  # equal for two sites that are bonded images
            state = (found.atom, np.where(self._periodic, self._molecule, -1)[found.atom], lift)
            found.row_starts, found.partners = _without_close(
                found.row_starts, found.partners, state, self._partners_of
            )
            self._neighbours = found
        return self._neighbours

    def _tail(self, batch: Batch, atoms: Tensor) -> Tensor:
        """The Lennard-Jones energy beyond the cutoff in a uniform fluid; slabs and wires have none."""
        if not self._settings.tail_correction:
            return atoms.new_zeros(batch.n_atoms, dtype=torch.float64)
        if self._tails is None or self._tails[0] is not atoms:
            shares, roots = atoms[:2, self._typical].double()
            sigma = terms.mixed_sigma(
                shares[self._type_pairs[0]], shares[self._type_pairs[1]], self._settings.geometric
            )
            pull = terms.lennard_jones_tail(self._settings.cutoff, sigma, roots[self._type_pairs].prod(0))
            per_type = torch.zeros_like(roots).index_add(
                0, self._type_pairs[0], pull * self._counts[self._type_pairs[1]]
            )
            self._tails = atoms, per_type[self._type] / 2
        bulk = to_tensor(batch.pbc, atoms).all(1)
        volumes = torch.linalg.det(
            torch.where(bulk[:, None, None], batch.cells, torch.eye(3, device=atoms.device))
        ).abs()
        return self._tails[1] * (bulk / volumes)[batch.structure]


def _types(layout: Layout, batch: Batch) -> tuple[np.ndarray, ...]:
    """Lennard-Jones types, counted per structure: each atom's, an atom of each, their counts, and all their pairs."""
    listed, structure = layout.lists[LENNARD_JONES], batch.structure.numpy(force=True)
    codes = structure * len(listed.rows) + listed.which[listed.atoms[0].argsort()]
    _, typical, of_atom, counts = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    bounds = np.searchsorted(structure[typical], np.arange(batch.n_structures + 1))
    pairs = [np.mgrid[start:stop, start:stop].reshape(2, -1) for start, stop in pairwise(bounds)]
    return of_atom, typical, counts, np.hstack(pairs)


@kernel
def _apart(points: np.ndarray, i: int, j: int) -> float:
    return abs(points[j, 0] - points[i, 0]) + abs(points[j, 1] - points[i, 1]) + abs(points[j, 2] - points[i, 2])


@kernel
def _without_close(
    row_starts: np.ndarray, partners: np.ndarray, sites: tuple[Any, ...], close: tuple[Any, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The list without the bonded images of ``close`` pairs, and without the rows of molecule -1."""
    (atom, molecule, lift), (close_starts, close_atoms) = sites, close
    kept_starts, marked_by, count = np.zeros_like(row_starts), np.full(len(row_starts), -1), 0
    for i in range(len(row_starts) - 1):
        for k in range(close_starts[atom[i]], close_starts[atom[i] + 1]):
            marked_by[close_atoms[k]] = i
        own = molecule[i]
        for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1] if own >= 0 else 0)):
            j = partners[k]
            if molecule[j] == own and marked_by[atom[j]] == i and _apart(lift, i, j) < 0.1:
                continue
            partners[np.uint64(count)] = j
            count += 1
        kept_starts[i + 1] = count
    return kept_starts, partners[:count]
