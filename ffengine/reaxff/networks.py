"""Small sigmoid networks, one for each element or pair, evaluated on many items at once.

A layer is linear in each of its inputs x, its weights W and the gradient g of its outputs: all its derivatives, of any
order, are the sum Σ x_i W_io g_o with one of the three left out. So three short kernels serve every architecture.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import kernel, to_array, to_tensor
from ffengine.core.fusion import compiles_for
from ffengine.parsers.nn_networks import Shape

_OUTPUTS = 2  # its place among inputs, weights and outputs


class Networks:
    def __init__(self, weights: Tensor, shape: Shape):
        """``weights`` is a table, [rows, columns], or a copy of it for each structure."""
        self._rows_per_copy = weights.shape[1] if weights.dim() == 3 and len(weights) > 1 else 0
        sizes = [(inputs + 1, outputs) for inputs, outputs in pairwise(shape.widths)]  # the biases are a last row
        parts = weights.flatten(0, -2).split([inputs * outputs for inputs, outputs in sizes], dim=1)
        self._layers = [part.unflatten(1, size).contiguous() for part, size in zip(parts, sizes, strict=True)]

    def __call__(self, inputs: Tensor, rows: np.ndarray, structures: np.ndarray | int = 0) -> Tensor:
        """[inputs, items] to [outputs, items], by each item's row of weights. Every layer is x ← sigmoid(x W + b)."""
        x, rows = inputs.T, rows + self._rows_per_copy * structures
        for layer in self._layers:
            x, layer = torch.cat([x, x.new_ones(len(x), 1)], dim=1), layer.to(x)
            if compiles_for(x.device):
                x = _Contraction.apply(_OUTPUTS, rows, len(layer), x, layer).sigmoid()
            else:
                x = torch.einsum("ni,nio->no", x, layer[to_tensor(rows, x)]).sigmoid()
        return x.T


class _Contraction(torch.autograd.Function):
    """The ``missing`` one of inputs, weights and outputs, from the other two in that order."""

    @staticmethod
    def forward(ctx: Any, missing: int, rows: np.ndarray, n_rows: int, first: Tensor, second: Tensor) -> Tensor:
        ctx.settings = missing, rows, n_rows
        ctx.save_for_backward(first, second)
        return torch.from_numpy(_KERNELS[missing](rows, n_rows, to_array(first), to_array(second)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (missing, rows, n_rows), three = ctx.settings, list(ctx.saved_tensors)
        three.insert(missing, gradient)
        given = [place for place in range(3) if place != missing]
        gradients = (
            _Contraction.apply(place, rows, n_rows, *three[:place], *three[place + 1 :]) if needed else None
            for place, needed in zip(given, ctx.needs_input_grad[3:], strict=True)
        )
        return None, None, None, *gradients


@kernel
def _to_inputs(rows: np.ndarray, n_rows: int, weights: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    inputs = np.empty((len(rows), weights.shape[1]))
    for item in range(len(rows)):
        row = np.uint64(rows[item])
        for i in range(weights.shape[1]):
            total = 0.0
            for o in range(weights.shape[2]):
                total += weights[row, i, o] * outputs[item, o]
            inputs[item, i] = total
    return inputs


@kernel
def _to_weights(rows: np.ndarray, n_rows: int, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    weights = np.zeros((n_rows, inputs.shape[1], outputs.shape[1]))
    for item in range(len(rows)):
        row = np.uint64(rows[item])
        for i in range(inputs.shape[1]):
            x = inputs[item, i]
            for o in range(outputs.shape[1]):
                weights[row, i, o] += x * outputs[item, o]
    return weights


@kernel
def _to_outputs(rows: np.ndarray, n_rows: int, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    outputs = np.empty((len(rows), weights.shape[2]))
    for item in range(len(rows)):
        row = np.uint64(rows[item])
        for o in range(weights.shape[2]):
            total = 0.0
            for i in range(weights.shape[1]):
                total += inputs[item, i] * weights[row, i, o]
            outputs[item, o] = total
    return outputs


_KERNELS = (_to_inputs, _to_weights, _to_outputs)
