"""Small sigmoid networks, one for each kind of element or pair, evaluated on many items at once."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_tensor
from ffengine.parsers.nn_networks import Shape

_LONGEST_BLOCK = 256


class Blocks:
    """Items dealt into equal blocks that each use one network, so that a layer is one batched matrix product.

    The blocks are as long as the average group, so padding at most doubles the work.
    """

    def __init__(self, networks: np.ndarray, like: Tensor):
        order = np.argsort(networks, kind="stable")
        used, firsts, counts = np.unique(networks[order], return_index=True, return_counts=True)
        self.length = min(max(len(networks) // max(len(used), 1), 1), _LONGEST_BLOCK)
        n_blocks = -(-counts // self.length)
        slots, items = np.empty(len(networks), np.int64), np.zeros(n_blocks.sum() * self.length, np.int64)
        slots[order] = np.arange(len(networks)) + np.repeat(
            (n_blocks.cumsum() - n_blocks) * self.length - firsts, counts
        )
        items[slots] = np.arange(len(networks))
        self.networks, self.slots, self.items = (to_tensor(x, like) for x in (np.repeat(used, n_blocks), slots, items))


class Networks:
    def __init__(self, weights: Tensor, shape: Shape):
        """``weights`` are [copies, kinds, columns]."""
        self.n_copies, self.n_kinds = weights.shape[:2]
        self._weights, self._shape = weights.flatten(0, 1), shape

    def blocks(self, kinds: np.ndarray, structures: np.ndarray) -> Blocks:
        return Blocks(kinds + self.n_kinds * structures if self.n_copies > 1 else kinds, self._weights)

    def __call__(self, inputs: Tensor, blocks: Blocks) -> Tensor:
        """[inputs, items] to [outputs, items]; every layer is x ← sigmoid(x W + b)."""
        widths, n_blocks = self._shape.widths, len(blocks.networks)
        parts = self._weights.to(inputs).index_select(0, blocks.networks).split(self._shape.sizes, dim=1)
        x = inputs.T.index_select(0, blocks.items).view(n_blocks, blocks.length, widths[0])
        for matrix, bias, size in zip(parts[::2], parts[1::2], pairwise(widths), strict=True):
            x = torch.baddbmm(bias[:, None], x, matrix.unflatten(1, size)).sigmoid()
        return x.flatten(0, 1).index_select(0, blocks.slots).T
