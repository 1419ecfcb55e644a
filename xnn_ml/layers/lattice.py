"""The pairs of atoms in crystals, and the lattice images of each pair within a reach of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from ase.geometry import minkowski_reduce

from ffengine.core.batch import Batch, chunks
from ffengine.core.compiled import kernel, to_array
from ffengine.core.neighbours import COINCIDENT, MAX_DENSITY
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.graph import sites_within

SHORTEST_PERIOD = 0.5  # Å
LARGE_CELL = 500  # atoms; above this, a neighbour list finds the pairs that matter
PAIRS_AT_ONCE = 30_000
_SKEWED = 2.0  # a cell vector's length over the spacing of its planes
_UNLIMITED = 2.0**40


@dataclass
class Pairs:
    """Ordered pairs of atoms of one cell, for a run of centres. Each centre's pairs are together."""

    centres: slice
    centre: np.ndarray  # [pairs], counted from the start of the run
    neighbour: np.ndarray
    offsets: np.ndarray  # [pairs, 3], in cells
    structure: np.ndarray  # [pairs]
    lattice: Lattice

    @cached_property
    def nearest(self) -> np.ndarray:
        """The squared distance of each pair's nearest image, Å²."""
        arguments = self.offsets, self.structure, self.lattice.triangles, self.lattice.limit
        pair, squares = self.images(_rounded_images(*arguments))
        return np.minimum.reduceat(squares, np.searchsorted(pair, np.arange(len(self.centre))))

    def images(self, reach_squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pair and the squared distance of every image within its pair's reach."""
        padded = reach_squared * (1 + 1e-9) + 1e-9
        return _images(self.offsets, self.structure, self.lattice.triangles, self.lattice.limit, padded)


class Lattice:
    """With a ``limit``, only images that many cells away along each given axis exist, from the atoms as given."""

    def __init__(self, batch: Batch, limit: int | None):
        self.batch, self.limit, self.sizes = batch, _UNLIMITED if limit is None else float(limit), np.diff(batch.starts)
        self.structure = np.repeat(np.arange(batch.n_structures), self.sizes)
        given = to_array(batch.cells)
        self.volumes = np.abs(np.linalg.det(given))
        compact = self._compact(given)
        self.cells = compact if limit is None else given
        self.fractions = np.einsum("na,nab->nb", to_array(batch.positions), np.linalg.inv(self.cells)[self.structure])
        upper = np.asarray(np.linalg.qr(self.cells.mT, mode="r"))
        # The cells turned so that they are lower triangular, with a positive diagonal.
        self.triangles = np.ascontiguousarray(upper.mT * np.sign(np.diagonal(upper, 0, 1, 2))[:, None])

    def _compact(self, cells: np.ndarray) -> np.ndarray:
        names, cells = self.batch.names, cells.copy()
        if (is_open := ~self.batch.pbc.all(axis=1)).any():
            raise FFEngineError(
                f"{names[int(is_open.argmax())]} is not periodic along all three axes, and this model is for crystals. "
                "Give it a cell, and set pbc to True."
            )
        if not (is_tiny := self.volumes * MAX_DENSITY < self.sizes).any():
            skew = np.linalg.norm(cells, axis=2) * np.linalg.norm(np.linalg.inv(cells), axis=1)
            for index in np.flatnonzero((skew > _SKEWED).any(axis=1)):
                cells[index] = minkowski_reduce(cells[index])[0]
            is_tiny = np.linalg.norm(cells, axis=2).min(axis=1) < SHORTEST_PERIOD
        if is_tiny.any():
            raise FFEngineError(
                f"{names[int(is_tiny.argmax())]}: the cell is flat or too small to be real. Is it in Å?"
            )
        return cells

    def pairs(self, reach: Callable[[], float]) -> Iterator[Pairs]:
        """At least those with an image within ``reach()`` Å, which only large cells ask for."""
        if self.sizes.max() <= LARGE_CELL:
            return iter(self.all_pairs)
        radius = reach()
        if not radius < (1.5 / math.pi * self.volumes.max()) ** (1 / 3):  # the sphere would hold two cells
            return self._every_pair()
        atom_of_site, _, pairs = sites_within(self.batch, 2.0 * math.ceil(radius / 2))
        ends, size = tuple(atom_of_site.astype(np.int32)[pairs]), self.batch.n_atoms
        half = scipy.sparse.csr_array((np.ones(pairs.shape[1], bool), ends), (size, size))
        near = (half + half.T + scipy.sparse.eye_array(size, dtype=bool)).tocsr()
        return self._runs(np.diff(near.indptr), lambda run, _: near[run].indices.astype(np.int64))

    @cached_property
    def all_pairs(self) -> list[Pairs]:
        return list(self._every_pair())

    def _every_pair(self) -> Iterator[Pairs]:
        counts = self.sizes[self.structure]

        def neighbours(run: slice, centre: np.ndarray) -> np.ndarray:
            first_pair = np.cumsum(counts[run]) - counts[run]
            return np.arange(len(centre)) + (self.batch.starts[self.structure[run]] - first_pair)[centre]

        return self._runs(counts, neighbours)

    def _runs(self, counts: np.ndarray, neighbours: Callable[[slice, np.ndarray], np.ndarray]) -> Iterator[Pairs]:
        for run in chunks(counts.tolist(), PAIRS_AT_ONCE):
            centre = np.repeat(np.arange(run.stop - run.start), counts[run])
            first, second = centre + run.start, neighbours(run, centre)
            offsets = self.fractions.take(second, 0) - self.fractions.take(first, 0)
            pairs = Pairs(run, centre, second, offsets, self.structure[first], self)
            if (same := (pairs.nearest < COINCIDENT**2) & (first != second)).any():
                where = self.batch.locate(first[same][0], second[same][0])
                raise FFEngineError(f"{where} are at the same place; remove one or move them apart")
            yield pairs


@kernel
def _rounded_images(offsets: np.ndarray, structure: np.ndarray, cells: np.ndarray, limit: float) -> np.ndarray:
    """The squared distance of one near image of each pair, found by rounding along one axis after another."""
    squares = np.empty(len(offsets))
    for pair in range(len(offsets)):
        s = structure[pair]
        c = offsets[pair, 2] - min(max(np.rint(offsets[pair, 2]), -limit), limit)
        b = offsets[pair, 1] + c * cells[s, 2, 1] / cells[s, 1, 1]
        shift = min(max(np.rint(b), -limit), limit)
        a = offsets[pair, 0] + (c * cells[s, 2, 0] + (offsets[pair, 1] - shift) * cells[s, 1, 0]) / cells[s, 0, 0]
        a -= min(max(np.rint(a), -limit), limit)
        squares[pair] = (a * cells[s, 0, 0]) ** 2 + ((b - shift) * cells[s, 1, 1]) ** 2 + (c * cells[s, 2, 2]) ** 2
    return squares


@kernel
def _span(start: float, inverse_step: float, room: float, limit: float) -> tuple[int, int]:
    """The range of whole n with (start + n·step)² ≤ room and |n| ≤ limit."""
    half = math.sqrt(max(room, 0.0))
    low, high = max((-half - start) * inverse_step, -limit), min((half - start) * inverse_step, limit)
    return math.ceil(low), math.floor(high) + 1


@kernel
def _images(
    offsets: np.ndarray, structure: np.ndarray, cells: np.ndarray, limit: float, reach_squared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Walks the lattice points inside each sphere, plane by plane and row by row: once to count, once to fill."""
    owner, squares = np.empty(0, np.int64), np.empty(0)
    for filling in range(2):
        count = 0
        for pair in range(len(offsets)):
            s, room = structure[pair], reach_squared[pair]
            ax, by, cz = cells[s, 0, 0], cells[s, 1, 1], cells[s, 2, 2]
            per_x, per_y = 1 / ax, 1 / by
            first_plane, last_plane = _span(offsets[pair, 2] * cz, 1 / cz, room, limit)
            for plane in range(first_plane, last_plane):
                c = offsets[pair, 2] + plane
                z_squared, y = (c * cz) ** 2, c * cells[s, 2, 1] + offsets[pair, 1] * by
                first_row, last_row = _span(y, per_y, room - z_squared, limit)
                for row in range(first_row, last_row):
                    across = z_squared + (y + row * by) ** 2
                    x = c * cells[s, 2, 0] + (offsets[pair, 1] + row) * cells[s, 1, 0] + offsets[pair, 0] * ax
                    first, last = _span(x, per_x, room - across, limit)
                    if filling:
                        for n in range(first, last):
                            owner[count], squares[count] = pair, across + (x + n * ax) ** 2
                            count += 1
                    else:
                        count += max(last - first, 0)
        if not filling:
            owner, squares = np.empty(count + 64, np.int64), np.empty(count + 64)
    return owner[:count], squares[:count]
