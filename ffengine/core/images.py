"""Positions of atoms moved by whole cell vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ffengine.core.batch import Batch
from ffengine.core.compiled import kernel, to_array, to_tensor


class Images:
    """Each image is of an ``atom``, and ``shift`` [images, 3] cell vectors from it."""

    def __init__(self, batch: Batch, atom: np.ndarray, shift: np.ndarray):
        self.arrays = atom, batch.structure.numpy(force=True)[atom], np.ascontiguousarray(shift, float)
        self._tensors, self._shifted = [to_tensor(array, batch.positions) for array in self.arrays], shift.any()

    def positions(self, batch: Batch) -> Tensor:
        """[images, 3], differentiable in the batch's positions and cells."""
        if batch.first_order and batch.positions.is_cpu:
            return _Compiled.apply(batch.positions, batch.cells, self)
        atom, structure, shift = self._tensors
        positions = batch.positions.index_select(0, atom)
        if not self._shifted:
            return positions
        if batch.n_structures == 1:
            return torch.addmm(positions, shift, batch.cells.squeeze(0))
        return positions + (shift[:, :, None] * batch.cells.index_select(0, structure)).sum(1)


class _Compiled(torch.autograd.Function):
    """Torch would start its threads for this little work, which stalls every step on a busy machine."""

    @staticmethod
    def forward(ctx: Any, positions: Tensor, cells: Tensor, images: Images) -> Tensor:
        ctx.arrays, ctx.sizes = images.arrays, (len(positions), len(cells))
        return torch.from_numpy(_place(*images.arrays, to_array(positions), to_array(cells)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return *map(torch.from_numpy, _collect(*ctx.arrays, to_array(gradient), *ctx.sizes)), None


@kernel
def _place(
    atom: np.ndarray, structure: np.ndarray, shift: np.ndarray, positions: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    points = np.empty((len(atom), 3))
    for i in range(len(atom)):
        own, s = np.uint64(atom[i]), np.uint64(structure[i])
        for k in range(3):
            moved = shift[i, 0] * cells[s, 0, k] + shift[i, 1] * cells[s, 1, k] + shift[i, 2] * cells[s, 2, k]
            points[i, k] = positions[own, k] + moved
    return points


@kernel
def _collect(
    atom: np.ndarray, structure: np.ndarray, shift: np.ndarray, gradient: np.ndarray, n_atoms: int, n_cells: int
) -> tuple[np.ndarray, np.ndarray]:
    by_position, by_cell = np.zeros((n_atoms, 3)), np.zeros((n_cells, 3, 3))
    for i in range(len(atom)):
        own, s = np.uint64(atom[i]), np.uint64(structure[i])
        for k in range(3):
            by_position[own, k] += gradient[i, k]
            for axis in range(3):
                by_cell[s, axis, k] += shift[i, axis] * gradient[i, k]
    return by_position, by_cell
